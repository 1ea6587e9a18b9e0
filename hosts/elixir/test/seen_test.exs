defmodule SeenTest do
  use ExUnit.Case, async: true

  alias ToolnexusSidecar.{Seen, V1}

  defp delta(text, offset, handle \\ "a"),
    do: %V1.Event{
      handle_id: handle,
      kind: {:text_delta, %V1.TextDelta{text: text, offset: offset}}
    }

  defp retried(sequence),
    do: %V1.Event{handle_id: "a", sequence: sequence, kind: {:model_retried, %V1.ModelRetried{}}}

  defp event(kind, sequence \\ 0), do: %V1.Event{handle_id: "a", sequence: sequence, kind: kind}

  defp reasoning(text, offset),
    do: event({:reasoning_delta, %V1.TextDelta{text: text, offset: offset}})

  defp call(index, name, text, offset) do
    arguments = %V1.TextDelta{text: text, offset: offset}
    event({:call_delta, %V1.CallDelta{index: index, name: name, arguments: arguments}})
  end

  defp fresh(events), do: elem(Seen.fresh(%Seen{}, events), 0)

  test "the text so far is cut to what is new, in bytes and for each handle" do
    assert fresh([delta("één ", 0), delta("one", 0, "b"), delta("één", 0), delta("één two", 0)]) ==
             [delta("één ", 0), delta("one", 0, "b"), delta("two", 6)]
  end

  test "a retry starts the text again, and its replay does not" do
    assert fresh([delta("old", 0), retried(1), delta("new", 0), retried(1), delta("newer", 0)]) ==
             [delta("old", 0), retried(1), delta("new", 0), delta("er", 3)]
  end

  test "text, reasoning and each call count their bytes apart" do
    live = [reasoning("let me", 0), delta("hi", 0), call(0, "t", "{}", 0), call(1, "t", "{", 0)]

    replay = [
      reasoning("let me see", 0),
      delta("hi", 0),
      call(0, "t", "{}", 0),
      call(1, "t", "{}", 0)
    ]

    assert fresh(live ++ replay) == live ++ [reasoning(" see", 6), call(1, "t", "}", 1)]
  end

  test "a call's name without arguments comes once, early or late" do
    named = call(0, "t", "", 0)
    bare = event({:call_delta, %V1.CallDelta{name: "t"}})
    assert fresh([bare, named, call(0, "", "{", 0), named]) == [named, call(0, "", "{", 0)]

    assert fresh([call(0, "", "{", 0), call(0, "t", "{", 0), call(0, "t", "{", 0)]) ==
             [call(0, "", "{", 0), call(0, "t", "", 1)]
  end

  test "drafts start again with each model request, and go on across steering" do
    drafts = [reasoning("hm", 0), call(0, "t", "{}", 0)]

    for kind <- [:model_replied, :model_retried, :task_started, :compacted] do
      events = drafts ++ [event({kind, nil}, 1)] ++ drafts
      assert fresh(events) == events
    end

    steered = drafts ++ [event({:steered, %V1.Input{}}, 1)]
    assert fresh(steered ++ drafts) == steered
  end
end
