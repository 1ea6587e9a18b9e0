defmodule ToolnexusSidecar.Tools.Server do
  @moduledoc false
  # The ServeTools loop. It keeps a stream open, gives what arrives to `Invocations`, and claims
  # the ids that are held on every new stream. A new stream also says how many invocations the
  # last one brought, so that the sidecar sends again those that were still on the wire.
  #
  # When the client stops, the stream goes through these modes, and ends once it is in one of the
  # last two and nothing is held:
  #
  #   :serving   It takes calls.
  #   :draining  DrainTools is sent as soon as the stream is ready. Calls still arrive, and run.
  #   :drained   The sidecar has said that no call follows. Cancels still do.
  #   :claiming  The stream broke, or could not be drained. One without tools takes its place to
  #              claim what is held. Where nothing is held there is no such stream, and a call
  #              that was on the wire is lost.

  use GenServer

  require Logger

  alias ToolnexusSidecar.{Error, Settings, V1}
  alias ToolnexusSidecar.Tools.{Invocations, Registration}
  alias ToolnexusSidecar.Transport.{Attempt, Backoff, Call, Preflight}

  # How long after `drain_ms` outputs are still delivered. The supervisor allows 1000 ms.
  @last_outputs_ms 500

  @spec start_link(atom()) :: GenServer.on_start()
  def start_link(client), do: GenServer.start_link(__MODULE__, client, name: name(client))

  @doc """
  Makes sure that an invocation never starts in this client, even if it is still on its way here.
  It is `:held` where the invocation is running or its result is being delivered.
  """
  @spec retire(atom(), String.t()) :: :ok | :held
  def retire(client, id), do: GenServer.call(name(client), {:retire, id}, :infinity)

  defp name(client), do: Module.concat(client, __MODULE__)

  @impl true
  def init(client) do
    Process.flag(:trap_exit, true)

    state = %{
      client: client,
      mode: :serving,
      reader: nil,
      # It is nil until the stream is ready, and empty where the sidecar has no DrainTools.
      stream_id: nil,
      # These outlast their stream: the id of the last one that was ready, and the invocations
      # that it brought. A count that is too low could run a tool twice.
      last_ready_id: "",
      invocations_read: 0,
      backoff: Backoff.new(:infinity),
      refusal: nil,
      invocations: Invocations.new(client)
    }

    {:ok, connect(state)}
  end

  @impl true
  def handle_call({:retire, id}, _from, state) do
    if Invocations.held?(state.invocations, id),
      do: {:reply, :held, state},
      else: {:reply, :ok, update_in(state.invocations, &Invocations.finish(&1, id))}
  end

  @impl true
  def handle_info(message, state), do: {:noreply, handle(message, state)}

  @impl true
  def terminate(_reason, state) do
    state = request_drain(%{state | mode: :draining})

    with {:timeout, state} <- await_idle(state, Settings.fetch!(state.client, :drain_ms)) do
      state = hang_up(%{state | mode: :claiming})
      ids = Invocations.held_ids(state.invocations)

      if ids != [],
        do: Logger.warning("stopping with unfinished tool calls: #{Enum.join(ids, ", ")}")

      await_idle(update_in(state.invocations, &Invocations.stop(&1, ids)), @last_outputs_ms)
    end
  end

  defp handle(:connect, %{reader: nil} = state), do: connect(state)

  defp handle({:received, {:ready, %{stream_id: id}}}, state) do
    Registration.accepted(state.client)
    state = %{state | stream_id: id, backoff: Backoff.new(:infinity), refusal: nil}
    state = %{state | last_ready_id: id, invocations_read: 0}
    if state.mode == :draining, do: request_drain(state), else: state
  end

  defp handle({:received, {:invoke, invocation}}, state) do
    state = update_in(state.invocations_read, &(&1 + 1))
    update_in(state.invocations, &Invocations.run(&1, invocation))
  end

  defp handle({:received, {:cancel, %{invocation_id: id}}}, state),
    do: update_in(state.invocations, &Invocations.stop(&1, [id]))

  defp handle({:received, {:drained, _}}, %{mode: :draining} = state),
    do: %{state | mode: :drained}

  defp handle(:not_drained, %{mode: :draining} = state), do: claim_only(state)

  defp handle({:result, pid, result}, state),
    do: update_in(state.invocations, &Invocations.returned(&1, pid, result))

  defp handle({:EXIT, pid, reason}, %{reader: pid} = state) do
    error =
      case reason do
        {:shutdown, %Error{} = error} -> error
        _ -> Error.unavailable("the stream of tool calls ended")
      end

    if error.code != :unavailable and error != state.refusal,
      do: Logger.error("the sidecar refuses this host's tools: #{error.message}")

    Registration.failed(state.client, error)
    {pause, backoff} = Backoff.next(state.backoff)
    Process.send_after(self(), :connect, pause)
    mode = if state.mode == :serving, do: :serving, else: :claiming
    %{state | mode: mode, reader: nil, stream_id: nil, backoff: backoff, refusal: error}
  end

  defp handle({:EXIT, pid, reason}, state),
    do: update_in(state.invocations, &Invocations.exited(&1, pid, reason))

  # Keep-alives, kinds from a newer sidecar, and timers that no longer apply.
  defp handle(_other, state), do: state

  defp connect(%{client: client} = state) do
    tools = if state.mode == :serving, do: Settings.fetch!(client, :tools), else: %{}
    server = self()

    request = %V1.ServeToolsRequest{
      tools: for({_, tool} <- tools, do: tool.definition),
      max_concurrent: Settings.fetch!(client, :max_concurrent),
      running_invocation_ids: Invocations.held_ids(state.invocations),
      broken_stream: broken_stream(state)
    }

    reader =
      spawn_link(fn ->
        with {:ok, attempt} <- Preflight.open(client, fn -> request end) do
          read(attempt, server)
        else
          {:error, error} -> exit({:shutdown, error})
        end
      end)

    %{state | reader: reader}
  end

  # The count is final here, since all that a reader sends arrives before its exit.
  defp broken_stream(%{last_ready_id: ""}), do: nil

  defp broken_stream(state),
    do: %V1.BrokenStream{stream_id: state.last_ready_id, invocations_read: state.invocations_read}

  defp read(attempt, server) do
    case Attempt.next(attempt) do
      {:ok, response, attempt} ->
        send(server, {:received, response.kind})
        read(attempt, server)

      {:error, error} ->
        exit({:shutdown, error})

      :done ->
        :ok
    end
  end

  defp request_drain(%{reader: nil} = state), do: claim_only(state)
  defp request_drain(%{stream_id: ""} = state), do: claim_only(state)
  # The sidecar may have the tools already, so this waits for `ready` and does not hang up.
  defp request_drain(%{stream_id: nil} = state), do: state

  defp request_drain(%{client: client, stream_id: id} = state) do
    server = self()

    # It fails where a proxy takes it to another replica than the stream's.
    spawn_link(fn ->
      with {:error, _} <- Call.unary(client, %V1.DrainToolsRequest{stream_id: id}, retry_ms: 0),
           do: send(server, :not_drained)
    end)

    state
  end

  defp claim_only(state) do
    state = hang_up(%{state | mode: :claiming})
    if Invocations.empty?(state.invocations), do: state, else: connect(state)
  end

  defp hang_up(%{reader: nil} = state), do: state

  # What the stream had brought by then still runs, or the sidecar would count it as lost.
  defp hang_up(%{reader: reader} = state) do
    Process.exit(reader, :shutdown)

    receive do
      {:EXIT, ^reader, _} -> %{state | reader: nil, stream_id: nil}
      {:received, _} = message -> hang_up(handle(message, state))
    end
  end

  # Handles messages until no call can arrive and none is held, or the time is up.
  defp await_idle(state, timeout_ms),
    do: handle_until_idle(state, :erlang.start_timer(timeout_ms, self(), :idle))

  defp handle_until_idle(state, timer) do
    if state.mode != :draining and Invocations.empty?(state.invocations) do
      :ok
    else
      receive do
        {:timeout, ^timer, _} -> {:timeout, state}
        message -> handle_until_idle(handle(message, state), timer)
      end
    end
  end
end
