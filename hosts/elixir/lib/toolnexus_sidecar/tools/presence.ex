defmodule ToolnexusSidecar.Tools.Presence do
  @moduledoc false
  # Whether any process of this node runs an invocation. A tool that traps exits can outlive the
  # client that started it, and the client that takes its place must not look that call up.
  #
  # The mark is a lock of `:global` on this node alone. It needs no process of ours, and it ends
  # with the process that took it. Processes that give the same requester share the lock.

  @doc "Marks the calling process as running the invocation, for as long as it lives."
  @spec mark(String.t()) :: true
  def mark(id), do: :global.set_lock(lock(id, :tool), [node()])

  @spec running?(String.t()) :: boolean()
  def running?(id), do: :global.trans(lock(id, :probe), fn -> :free end, [node()], 0) != :free

  defp lock(id, requester), do: {{__MODULE__, id}, requester}
end
