defmodule ToolnexusSidecar.Tools.Invocations do
  @moduledoc false
  # The invocations that a host holds. Each is held from its arrival until its result is stored:
  # first by a process that runs the tool, then by one that delivers the result. Neither a held
  # invocation nor a recently finished one runs again.
  #
  # The processes are linked to the caller, which traps exits. It passes each
  # `{:result, pid, result}` that it is sent to `returned/3`, and each exit to `exited/3`.

  alias ToolnexusSidecar.{Settings, Tool, V1}
  alias ToolnexusSidecar.Tools.{Delivery, Presence}

  defstruct [:client, workers: %{}, held: MapSet.new(), finished: []]

  @type t :: %__MODULE__{
          client: atom(),
          workers: %{pid() => {phase(), V1.Invocation.t()}},
          held: MapSet.t(String.t()),
          finished: [String.t()]
        }

  # A tool that is `:stopped` may live on, and then nothing but an output of it is delivered.
  @typep phase :: :running | :stopped | :delivering

  # How many finished ids are kept. A re-sent invocation can cross its own result on the wire.
  @remembered 1024
  # A tool's own timer for the deadline can fire this much too soon, since it is rounded.
  @rounding_ms 5

  @spec new(atom()) :: t()
  def new(client), do: %__MODULE__{client: client}

  @spec held_ids(t()) :: [String.t()]
  def held_ids(invocations), do: MapSet.to_list(invocations.held)

  @spec held?(t(), String.t()) :: boolean()
  def held?(invocations, id), do: id in invocations.held

  @spec empty?(t()) :: boolean()
  def empty?(invocations), do: invocations.workers == %{}

  @doc "Starts an invocation's tool, unless the invocation is held or finished."
  @spec run(t(), V1.Invocation.t()) :: t()
  def run(%__MODULE__{client: client} = invocations, %{id: id} = invocation) do
    if id in invocations.held or id in invocations.finished do
      invocations
    else
      owner = self()

      start(%{invocations | held: MapSet.put(invocations.held, id)}, :running, invocation, fn ->
        tool = Settings.fetch!(client, :tools)[invocation.call.name]
        if tool && tool.lookup, do: Presence.mark(id)
        send(owner, {:result, self(), Tool.invoke(tool, invocation)})
      end)
    end
  end

  @doc "Sends the exit signal `:shutdown` to the tools that run these ids."
  @spec stop(t(), [String.t()]) :: t()
  def stop(invocations, ids) do
    for {pid, {:running, invocation}} <- invocations.workers,
        invocation.id in ids,
        reduce: invocations do
      invocations ->
        Process.exit(pid, :shutdown)
        put_in(invocations.workers[pid], {:stopped, invocation})
    end
  end

  @doc "Takes what a tool returned."
  @spec returned(t(), pid(), V1.ToolResult.t()) :: t()
  def returned(invocations, pid, result) do
    {phase, invocation} = Map.fetch!(invocations.workers, pid)

    if deliverable?(phase, invocation, result),
      do: deliver(forget(invocations, pid), invocation, result),
      else: put_in(invocations.workers[pid], {:stopped, invocation})
  end

  @doc "Takes the exit of a linked process. One that holds no invocation changes nothing."
  @spec exited(t(), pid(), term()) :: t()
  def exited(invocations, pid, reason) do
    case invocations.workers[pid] do
      nil ->
        invocations

      {:running, invocation} ->
        result = Tool.crashed(invocation, Exception.format_exit(reason))

        if deliverable?(:running, invocation, result),
          do: deliver(forget(invocations, pid), invocation, result),
          else: finish(forget(invocations, pid), invocation.id)

      {_stopped_or_delivering, invocation} ->
        finish(forget(invocations, pid), invocation.id)
    end
  end

  @doc "Counts an id as finished, so that an invocation which arrives with it does not run."
  @spec finish(t(), String.t()) :: t()
  def finish(invocations, id) do
    finished = Enum.take([id | List.delete(invocations.finished, id)], @remembered)
    %{invocations | held: MapSet.delete(invocations.held, id), finished: finished}
  end

  # An error says that the call took no effect, which is not known of one that was cut short. A
  # tool that keeps to its deadline can fail before the sidecar's cancel has arrived.
  defp deliverable?(_phase, _invocation, %{outcome: {:output, _}}), do: true
  defp deliverable?(:stopped, _invocation, _result), do: false
  defp deliverable?(:running, invocation, %{outcome: {:error, _}}), do: not overdue?(invocation)
  defp deliverable?(:running, _invocation, %{outcome: {:pending, _}}), do: true

  defp overdue?(%{deadline: nil}), do: false

  defp overdue?(%{deadline: deadline}) do
    left = DateTime.diff(Google.Protobuf.to_datetime(deadline), DateTime.utc_now(), :millisecond)
    left <= @rounding_ms
  end

  defp deliver(%{client: client} = invocations, invocation, result) do
    start(invocations, :delivering, invocation, fn ->
      Delivery.deliver(client, invocation, result)
    end)
  end

  defp start(invocations, phase, invocation, fun),
    do: put_in(invocations.workers[spawn_link(fun)], {phase, invocation})

  defp forget(invocations, pid), do: update_in(invocations.workers, &Map.delete(&1, pid))
end
