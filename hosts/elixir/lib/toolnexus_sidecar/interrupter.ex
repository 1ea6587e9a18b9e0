defmodule ToolnexusSidecar.Interrupter do
  @moduledoc false
  # Interrupts a run that its caller abandons. A run with an idempotency key survives the
  # cancelling of its RPC, and a caller that was killed can do nothing, so a process stands by.
  #
  # The Interrupt names the run by its key and never by its task. The sidecar then leaves alone a
  # task that the run only steered.

  require Logger

  alias ToolnexusSidecar.V1
  alias ToolnexusSidecar.Transport.{Backoff, Call}

  # An Interrupt can overtake its Run, and then finds nothing. The Run gets this long to arrive.
  @arrival_ms 10_000
  # How long a caller waits for its own Interrupt. The attempts go on after that.
  @wait_ms 2000

  @spec supervisor(atom()) :: atom()
  def supervisor(client), do: Module.concat(client, Interrupters)

  @spec start(atom(), V1.RunRequest.t()) :: pid() | nil
  def start(_client, %V1.RunRequest{detach: true}), do: nil

  def start(client, %V1.RunRequest{session_id: session_id, idempotency_key: key}) do
    request = %V1.InterruptRequest{session_id: session_id, idempotency_key: key}
    caller = self()

    {:ok, pid} =
      Task.Supervisor.start_child(supervisor(client), fn -> stand_by(client, caller, request) end)

    pid
  end

  @spec release(pid() | nil) :: :ok
  def release(interrupter) do
    if interrupter, do: send(interrupter, :release)
    :ok
  end

  @doc "Does nothing after `release/1`."
  @spec interrupt(pid() | nil, timeout()) :: :ok
  def interrupt(interrupter, wait_ms \\ @wait_ms)
  def interrupt(nil, _wait_ms), do: :ok

  def interrupt(interrupter, wait_ms) do
    ref = Process.monitor(interrupter)
    send(interrupter, :interrupt)

    receive do
      {:DOWN, ^ref, _, _, _} -> :ok
    after
      wait_ms ->
        Process.demonitor(ref, [:flush])
        :ok
    end
  end

  defp stand_by(client, caller, request) do
    # So that an Interrupt which is under way gets the supervisor's shutdown time.
    Process.flag(:trap_exit, true)
    ref = Process.monitor(caller)

    receive do
      :release -> :ok
      :interrupt -> send_interrupt(client, request)
      {:DOWN, ^ref, _, _, _} -> send_interrupt(client, request)
      {:EXIT, _supervisor, _} -> :ok
    end
  end

  defp send_interrupt(client, request) do
    attempt = fn -> Call.unary(client, request, retry_ms: :infinity) end

    with {:error, %{code: code} = error} when code != :not_found <-
           Backoff.retry(@arrival_ms, [:not_found], attempt) do
      Logger.error("an abandoned run was not interrupted: #{error.message}")
    end
  end
end
