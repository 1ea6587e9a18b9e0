defmodule CompactionTest do
  use SidecarCase, async: true

  @too_long {400, %{error: %{message: "prompt is too long for this model"}}}

  setup do: %{client: client(remote_daemon()), session: unique()}

  test "an agent's compaction has its model write a summary", context do
    %{client: client, session: session} = context
    compaction = [at_tokens: 2000, keep_tokens: 100, model: "remote", instructions: "KEEP IDS"]
    options = [session_id: session, agent: [compaction: compaction]]
    long = String.duplicate("word ", 1200)
    {:ok, _} = run(client, long, options)

    assert {body, items} =
             exchange(Provider.reply(%{content: "the gist"}), fn ->
               Enum.to_list(stream(client, long, options))
             end)

    assert hd(body["messages"])["content"] =~ "KEEP IDS"
    assert ["the gist"] = for({:event, %{kind: {:compacted, summary}}} <- items, do: summary.text)
    assert {:ok, %{status: "done", turns: 1}} = List.last(items)
  end

  test "where it is disabled, an overflow fails the run", %{client: client, session: session} do
    options = [session_id: session, agent: [model: "remote", compaction: [disabled: true]]]
    {_, {:ok, _}} = exchange(fn -> run(client, String.duplicate("word ", 1200), options) end)

    assert {_, {:error, %Error{code: :context_overflow}}} =
             exchange(@too_long, fn -> run(client, "more", options) end)
  end
end
