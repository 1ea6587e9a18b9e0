defmodule ToolnexusSidecar.Tools.Server do
  @moduledoc false
  # The ServeTools loop. An invocation is held from its arrival until its result is stored:
  # first by a process that runs the tool, then by one that delivers the result. Held ids are
  # claimed on every new stream, and neither they nor recently finished ones run again.

  use GenServer

  require Logger

  alias ToolnexusSidecar.{Error, Settings, Tool, V1}
  alias ToolnexusSidecar.Tools.{Delivery, Registration}
  alias ToolnexusSidecar.Transport.{Attempt, Backoff, Preflight}

  # A re-sent invocation can cross its own result on the wire.
  @remembered 1024

  @spec start_link(atom()) :: GenServer.on_start()
  def start_link(client), do: GenServer.start_link(__MODULE__, client)

  @impl true
  def init(client) do
    Process.flag(:trap_exit, true)

    state = %{
      client: client,
      reader: nil,
      backoff: Backoff.new(:infinity),
      refusal: nil,
      draining: false,
      # pid => {:running | :cancelled | :delivering, invocation}
      workers: %{},
      held: MapSet.new(),
      finished: []
    }

    {:ok, connect(state)}
  end

  @impl true
  def handle_info(message, state), do: {:noreply, handle(message, state)}

  @impl true
  def terminate(_reason, state) do
    timer = :erlang.start_timer(Settings.fetch!(state.client, :drain_ms), self(), :drained)
    state = hang_up(%{state | draining: true})
    if state.workers != %{}, do: drain(connect(state), timer)
  end

  defp handle(:connect, %{reader: nil} = state), do: connect(state)

  defp handle({:received, {:ready, _}}, state) do
    Registration.accepted(state.client)
    %{state | backoff: Backoff.new(:infinity), refusal: nil}
  end

  defp handle({:received, {:invoke, %{id: id} = invocation}}, %{client: client} = state) do
    if id in state.held or id in state.finished do
      state
    else
      server = self()

      start(%{state | held: MapSet.put(state.held, id)}, :running, invocation, fn ->
        result = Tool.invoke(Settings.fetch!(client, :tools)[invocation.call.name], invocation)
        send(server, {:result, self(), result})
      end)
    end
  end

  defp handle({:received, {:cancel, %{invocation_id: id}}}, state) do
    for {pid, {:running, %{id: ^id} = invocation}} <- state.workers, reduce: state do
      state ->
        Process.exit(pid, :shutdown)
        put_in(state.workers[pid], {:cancelled, invocation})
    end
  end

  defp handle({:result, pid, result}, state) do
    {{_, invocation}, state} = pop_in(state.workers[pid])
    deliver(state, invocation, result)
  end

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
    %{state | reader: nil, backoff: backoff, refusal: error}
  end

  defp handle({:EXIT, pid, reason}, state) do
    case pop_in(state.workers[pid]) do
      {nil, state} ->
        state

      {{:running, invocation}, state} ->
        deliver(state, invocation, Tool.crashed(invocation, Exception.format_exit(reason)))

      {{_, %{id: id}}, state} ->
        finished = Enum.take([id | state.finished], @remembered)
        %{state | held: MapSet.delete(state.held, id), finished: finished}
    end
  end

  # Keep-alives, and kinds from a newer sidecar.
  defp handle(_other, state), do: state

  defp deliver(%{client: client} = state, invocation, result),
    do:
      start(state, :delivering, invocation, fn -> Delivery.deliver(client, invocation, result) end)

  defp start(state, phase, invocation, fun),
    do: put_in(state.workers[spawn_link(fun)], {phase, invocation})

  defp connect(%{client: client} = state) do
    tools = if state.draining, do: %{}, else: Settings.fetch!(client, :tools)
    server = self()

    request = %V1.ServeToolsRequest{
      tools: for({_, tool} <- tools, do: tool.definition),
      max_concurrent: Settings.fetch!(client, :max_concurrent),
      running_invocation_ids: MapSet.to_list(state.held)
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

  defp hang_up(%{reader: nil} = state), do: state

  # What the stream had brought by then still runs, or the sidecar would count it as lost.
  defp hang_up(%{reader: reader} = state) do
    Process.exit(reader, :shutdown)

    receive do
      {:EXIT, ^reader, _} -> %{state | reader: nil}
      {:received, _} = message -> hang_up(handle(message, state))
    end
  end

  defp drain(%{workers: workers}, _timer) when workers == %{}, do: :ok

  defp drain(state, timer) do
    receive do
      {:timeout, ^timer, _} ->
        Logger.warning("stopping with unfinished tool calls: #{Enum.join(state.held, ", ")}")
        for {pid, _} <- state.workers, do: Process.exit(pid, :shutdown)

      message ->
        drain(handle(message, state), timer)
    end
  end
end
