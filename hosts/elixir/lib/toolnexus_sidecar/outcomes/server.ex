defmodule ToolnexusSidecar.Outcomes.Server do
  @moduledoc false
  # Finds the open Requests of the kind "outcome" about this host's tools, and decides when each
  # is looked up. A watch of the suspended handles brings them, those that opened while the app
  # was down included. A question is then in exactly one place until an attempt finds it settled:
  # in the queue `due`, with a process in `attempts`, or waiting for its timer.

  use GenServer

  require Logger

  alias ToolnexusSidecar.{Error, Settings}
  alias ToolnexusSidecar.Outcomes.Question
  alias ToolnexusSidecar.Transport.Backoff

  @max_attempts_at_once 8
  # A lookup that hangs is killed after this long, so that it does not keep its place for ever.
  @attempt_ms 60_000
  # The pauses before a lookup that gave no answer is asked again.
  @pauses [delay: 250, max_delay: 30_000]
  # The pause where it was not asked, as while this host still runs the invocation.
  @postponed_ms 200

  @spec start_link(atom()) :: GenServer.on_start()
  def start_link(client), do: GenServer.start_link(__MODULE__, client)

  @impl true
  def init(client) do
    Process.flag(:trap_exit, true)
    tools = Settings.fetch!(client, :lookups)
    server = self()

    {:ok,
     %{
       client: client,
       watcher: spawn_link(fn -> watch(client, tools, server, nil) end),
       # Both are by `Question.key/1`. A question is kept as the watch last listed it.
       questions: %{},
       backoffs: %{},
       due: :queue.new(),
       # pid => {the question as that process got it, the timer that kills the process}
       attempts: %{}
     }}
  end

  @impl true
  def handle_info({:listed, question}, state) do
    key = Question.key(question)
    known? = is_map_key(state.questions, key)
    state = put_in(state.questions[key], question)
    {:noreply, if(known?, do: state, else: enqueue(state, key))}
  end

  def handle_info({:due, key}, state), do: {:noreply, enqueue(state, key)}

  def handle_info({:EXIT, pid, reason}, %{watcher: pid} = state), do: {:stop, reason, state}

  def handle_info({:EXIT, pid, reason}, state) do
    {{question, timer}, state} = pop_in(state.attempts[pid])
    :timer.cancel(timer)
    {:noreply, state |> follow_up(question, ending(question, reason)) |> start_attempt()}
  end

  # The watch resumes by itself after an outage. It raises where the sidecar refuses it, or is
  # away for longer than `retry_ms` at the start.
  defp watch(client, tools, server, last_refusal) do
    refusal =
      try do
        client
        |> ToolnexusSidecar.watch_handles(states: ["suspended"])
        |> Stream.flat_map(fn
          {:handle, handle} -> Question.list(handle, tools)
          _removed_or_synced -> []
        end)
        |> Enum.each(&send(server, {:listed, &1}))

        nil
      rescue
        error in Error -> if error.code != :unavailable, do: error
      end

    if refusal not in [nil, last_refusal],
      do: Logger.error("this host cannot watch for unknown outcomes: #{refusal.message}")

    Process.sleep(1000)
    watch(client, tools, server, refusal)
  end

  defp enqueue(state, key), do: start_attempt(%{state | due: :queue.in(key, state.due)})

  defp start_attempt(%{client: client} = state) do
    with true <- map_size(state.attempts) < @max_attempts_at_once,
         {{:value, key}, due} <- :queue.out(state.due) do
      question = Map.fetch!(state.questions, key)
      pid = spawn_link(fn -> exit({:shutdown, {:ended, attempt(client, question)}}) end)
      {:ok, timer} = :timer.kill_after(@attempt_ms, pid)
      %{state | due: due, attempts: Map.put(state.attempts, pid, {question, timer})}
    else
      _ -> state
    end
  end

  defp attempt(client, question) do
    Question.attempt(client, question)
  catch
    kind, reason ->
      Question.log(question, Exception.format(kind, reason, __STACKTRACE__))
      :unknown
  end

  defp ending(_question, {:shutdown, {:ended, ending}}), do: ending

  defp ending(question, reason) do
    Question.log(question, "its lookup exited: #{Exception.format_exit(reason)}")
    :unknown
  end

  defp follow_up(state, question, :settled) do
    key = Question.key(question)

    # Where the watch has listed the Request again meanwhile, the attempt may be out of date.
    if state.questions[key] == question do
      %{
        state
        | questions: Map.delete(state.questions, key),
          backoffs: Map.delete(state.backoffs, key)
      }
    else
      follow_up(state, question, :postponed)
    end
  end

  defp follow_up(state, question, :postponed) do
    Process.send_after(self(), {:due, Question.key(question)}, @postponed_ms)
    state
  end

  defp follow_up(state, question, :unknown) do
    key = Question.key(question)
    {pause, backoff} = Backoff.next(state.backoffs[key] || Backoff.new(:infinity, @pauses))
    Process.send_after(self(), {:due, key}, pause)
    put_in(state.backoffs[key], backoff)
  end
end
