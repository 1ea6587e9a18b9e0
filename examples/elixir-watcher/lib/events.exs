defmodule Watcher.Events do
  @moduledoc "Prints a session's events, a line each, until the session is closed."

  import Watcher.Wire, only: [all: 2, decode: 1, integer: 2, message: 2, text: 2]

  alias ToolnexusSidecar.{HandleState, Limit, TaskStatus}
  alias Watcher.Grpc

  @doc "After an outage it goes on from the last sequence, so no line is lost or repeated."
  @spec follow(String.t()) :: {:ok, term()} | Grpc.failure()
  def follow(session_id) do
    request = fn {sequence, uid} -> [{1, session_id}, {3, sequence}, {5, uid}] end

    Grpc.stream("WatchService/Watch", {0, ""}, request, fn response, {sequence, uid} ->
      events = Enum.map(all(response, 1), &decode/1)
      Enum.each(events, &IO.puts(line(&1)))
      sequences = Enum.map(events, &integer(&1, 2))
      {List.last(sequences, sequence), if(uid == "", do: text(response, 2), else: uid)}
    end)
  end

  defp line(event) do
    kind =
      Enum.find_value(event, "other", fn {number, body} ->
        number in 10..24 && kind(number, decode(body))
      end)

    "#{integer(event, 2)} #{text(event, 4)} #{kind}"
  end

  defp kind(10, spawned), do: "spawned #{text(spawned, 1)}"
  defp kind(11, change), do: "state_changed #{term(HandleState, integer(change, 2))}"
  defp kind(12, item), do: "posted #{quoted(item, 3)}"
  defp kind(13, queued), do: "task_queued #{quoted(queued, 1)}"
  defp kind(14, started), do: "task_started #{quoted(message(started, 1), 1)}"
  defp kind(16, reply), do: "model_replied #{quoted(reply, 1)}"
  defp kind(17, retry), do: "model_retried #{quoted(message(retry, 1), 2)}"
  defp kind(18, call), do: "tool_called #{quoted(call, 2)} #{quoted(call, 3)}"
  defp kind(19, record), do: "tool_finished #{outcome(message(record, 2))}"
  defp kind(20, request), do: "request_opened #{quoted(request, 1)} #{quoted(request, 3)}"
  defp kind(21, answer), do: "request_answered #{quoted(answer, 1)} ok=#{integer(answer, 2) == 1}"

  defp kind(22, result) do
    status = [term(TaskStatus, integer(result, 1)), term(Limit, integer(result, 2))]
    "task_settled #{status |> Enum.reject(&is_nil/1) |> Enum.join(" at ")} #{quoted(result, 3)}"
  end

  defp kind(23, input), do: "steered #{quoted(input, 1)}"
  defp kind(24, summary), do: "compacted #{quoted(summary, 1)}"
  defp kind(_, _), do: nil

  defp outcome(result),
    do: if(all(result, 2) == [], do: quoted(result, 1), else: "error #{quoted(result, 2)}")

  # The contract numbers each set from 1, in canonical order.
  defp term(_set, 0), do: nil
  defp term(set, number), do: Enum.at(set.all(), number - 1, "unknown")

  # Escaped, so that a model's text can neither forge a line nor drive the terminal.
  defp quoted(message, number), do: inspect(text(message, number), binaries: :as_strings)
end
