defmodule RevisionTest do
  use ExUnit.Case

  import ToolnexusSidecar.Revision, only: [needed: 1]

  alias ToolnexusSidecar.V1

  @warm %V1.ModelSettings{temperature: 0.5}
  @files [%V1.Attachment{digest: "00"}]

  test "a run's new fields need revision 1, under the same names where it is streamed" do
    compacting = %V1.Agent{compaction: %V1.Compaction{keep_tokens: 0}}
    exact = %V1.Agent{require_outcome: ["pay"]}

    for {field, run} <- [
          {"model", %V1.RunRequest{model: "fast"}},
          {"settings", %V1.RunRequest{settings: @warm}},
          {"definition.settings", %V1.RunRequest{who: {:definition, %V1.Agent{settings: @warm}}}},
          {"definition.compaction", %V1.RunRequest{who: {:definition, compacting}}},
          {"attachments", %V1.RunRequest{attachments: @files}},
          {"definition.require_outcome", %V1.RunRequest{who: {:definition, exact}}},
          {"answer.message", %V1.RunRequest{input: {:answer, %V1.Answer{message: "no"}}}},
          {"account", %V1.RunRequest{account: "acme"}},
          {"handle_id", %V1.RunRequest{handle_id: "root/a.1"}},
          {"history", %V1.RunRequest{history: %V1.History{}}},
          {"retry", %V1.RunRequest{input: {:retry, true}}},
          {{:value, "if_busy", :IF_BUSY_STEER}, %V1.RunRequest{if_busy: :IF_BUSY_STEER}}
        ] do
      assert needed(run) == {field, 1}
      assert needed(%V1.StreamRunRequest{run: run}) == {field, 1}
    end
  end

  test "so do the new fields of other requests" do
    for {field, request} <- [
          {"attachments", %V1.WakeRequest{attachments: @files}},
          {"retry", %V1.WakeRequest{retry: true}},
          {"history", %V1.SpawnRequest{history: %V1.History{fork: %V1.Fork{}}}},
          {"include_drafts", %V1.WatchRequest{include_drafts: true}},
          {"include_drafts", %V1.StreamRunRequest{run: %V1.RunRequest{}, include_drafts: true}},
          {"account", %V1.SpawnRequest{account: "acme"}},
          {"account", %V1.CreateSessionRequest{account: "acme"}},
          {"answer.arguments_json", %V1.ResumeRequest{answer: %V1.Answer{arguments_json: "{}"}}},
          {"tools.version", %V1.ServeToolsRequest{tools: [%V1.Tool{version: "2"}]}},
          {"result.attachments",
           %V1.CompleteToolCallRequest{result: %V1.ToolResult{attachments: @files}}}
        ] do
      assert needed(request) == {field, 1}
    end
  end

  test "the new filters of handles and a listing's total need revision 1" do
    for {field, filter} <- [
          {"filter.last_statuses", %V1.HandleFilter{last_statuses: [:TASK_STATUS_ERROR]}},
          {"filter.updated_after", %V1.HandleFilter{updated_after: %{seconds: 0, nanos: 0}}}
        ] do
      assert needed(%V1.ListHandlesRequest{filter: filter}) == {field, 1}
      assert needed(%V1.WatchHandlesRequest{filter: filter}) == {field, 1}
    end

    assert needed(%V1.ListHandlesRequest{include_total: true}) == {"include_total", 1}
  end

  test "the token's name in an Answer needs no revision" do
    answer = %V1.Answer{id: "a", ok: true, token_name: "finance-desk"}
    assert needed(%V1.ResumeRequest{answer: answer}) == nil
  end

  test "a new RPC needs revision 1, even with an empty request" do
    rpcs = ~w(
      DeleteAccount DeleteAgent DeleteSchedule DeleteTool DrainTools GetAccount GetAttachment
      GetModelRequest ListAccounts ListSessions ListSpend PutAccount PutSchedule UpdateSession
    )

    for rpc <- rpcs do
      assert needed(struct!(Module.concat(V1, rpc <> "Request"))) == {{:rpc, rpc}, 1}
    end
  end

  test "an agent's settings are found in any message, and in a list" do
    agent = %V1.Agent{settings: @warm}
    assert needed(%V1.PutAgentRequest{agent: agent}) == {"agent.settings", 1}
    assert needed(%V1.ListAgentsResponse{agents: [%V1.Agent{}, agent]}) == {"agents.settings", 1}
  end

  test "each setting counts alone, and so does a zero" do
    for field <- [[temperature: 0.0], [max_output_tokens: 0], [reasoning_effort: "low"]] do
      assert needed(%V1.RunRequest{settings: struct!(V1.ModelSettings, field)}) == {"settings", 1}
    end
  end

  test "a broken stream needs no revision" do
    broken = %V1.BrokenStream{stream_id: "a", invocations_read: 1}
    assert needed(%V1.ServeToolsRequest{broken_stream: broken}) == nil
  end

  test "empty settings and the first release's fields need no revision" do
    agent = %V1.Agent{
      model: "fast",
      tools: ["pay"],
      settings: %V1.ModelSettings{},
      compaction: %V1.Compaction{}
    }

    run = %V1.RunRequest{
      who: {:definition, agent},
      input: {:prompt, "hi"},
      if_busy: :IF_BUSY_INTERRUPT,
      labels: %{"model" => "fast"},
      settings: %V1.ModelSettings{}
    }

    assert needed(run) == nil
    assert needed(%V1.StreamRunRequest{run: run}) == nil
    assert needed(%V1.StreamRunRequest{}) == nil
    assert needed(%V1.PutAgentRequest{agent: agent}) == nil
  end
end
