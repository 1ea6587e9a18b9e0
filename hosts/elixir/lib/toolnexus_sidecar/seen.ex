defmodule ToolnexusSidecar.Seen do
  @moduledoc false
  # Drops what a resumed stream repeats: stored events by their sequence, and deltas by how much
  # of each handle's current reply has been passed on. A reply's text, its reasoning and each of
  # its calls count their bytes apart.

  alias ToolnexusSidecar.V1

  defstruct sequence: 0, replies: %{}

  @type t :: %__MODULE__{sequence: non_neg_integer(), replies: %{String.t() => reply()}}

  # The bytes passed on of each part of a reply, and for a call also its name.
  @typep reply :: %{
           optional(:text_delta | :reasoning_delta) => non_neg_integer(),
           optional({:call, non_neg_integer()}) => {String.t(), non_neg_integer()}
         }

  @deltas [:text_delta, :reasoning_delta, :call_delta]

  # After one of these, the handle's next delta belongs to a new model request. A reply goes on
  # across :steered, and across the :task_settled of a task that is dropped from the queue.
  @between_replies [:model_replied, :model_retried, :task_started, :compacted]

  @spec fresh(t(), [V1.Event.t()]) :: {[V1.Event.t()], t()}
  def fresh(seen, events), do: Enum.flat_map_reduce(events, seen, &admit/2)

  defp admit(%{kind: {kind, delta}} = event, seen) when kind in @deltas do
    case advance(Map.get(seen.replies, event.handle_id, %{}), kind, delta) do
      {delta, reply} ->
        {[%{event | kind: {kind, delta}}], put_in(seen.replies[event.handle_id], reply)}

      :repeat ->
        {[], seen}
    end
  end

  defp admit(%{sequence: sequence}, seen) when sequence <= seen.sequence, do: {[], seen}

  defp admit(%{kind: {kind, _}} = event, seen) when kind in @between_replies do
    replies = Map.delete(seen.replies, event.handle_id)
    {[event], %{seen | sequence: event.sequence, replies: replies}}
  end

  defp admit(event, seen), do: {[event], %{seen | sequence: event.sequence}}

  # A call's name is news even where it comes without any of the arguments.
  defp advance(reply, :call_delta, call) do
    part = {:call, call.index}
    {known_name, passed} = Map.get(reply, part, {"", 0})
    name = if call.name == "", do: known_name, else: call.name
    arguments = unseen(call.arguments || %V1.TextDelta{}, passed)

    if arguments.text == "" and name == known_name,
      do: :repeat,
      else: {%{call | arguments: arguments}, Map.put(reply, part, {name, ending(arguments)})}
  end

  defp advance(reply, part, delta) do
    case unseen(delta, Map.get(reply, part, 0)) do
      %{text: ""} -> :repeat
      delta -> {delta, Map.put(reply, part, ending(delta))}
    end
  end

  # Cuts a delta to the text that lies past the first `passed` bytes, which may be none.
  defp unseen(%{text: text, offset: offset} = delta, passed) do
    repeated = max(passed - offset, 0)

    with <<_::binary-size(^repeated), rest::binary>> when rest != "" <- text,
         true <- String.valid?(rest) do
      %{delta | text: rest, offset: offset + repeated}
    else
      _ -> %{delta | text: "", offset: passed}
    end
  end

  defp ending(delta), do: delta.offset + byte_size(delta.text)
end
