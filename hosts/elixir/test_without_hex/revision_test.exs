defmodule RevisionTest do
  use ExUnit.Case

  import ToolnexusSidecar.Revision, only: [needed: 1]

  alias ToolnexusSidecar.V1

  @warm %V1.ModelSettings{temperature: 0.5}

  test "a run's new fields need revision 1, under the same names where it is streamed" do
    for {field, run} <- [
          {"model", %V1.RunRequest{model: "fast"}},
          {"settings", %V1.RunRequest{settings: @warm}},
          {"definition.settings", %V1.RunRequest{who: {:definition, %V1.Agent{settings: @warm}}}}
        ] do
      assert needed(run) == {field, 1}
      assert needed(%V1.StreamRunRequest{run: run}) == {field, 1}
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

  test "empty settings and the first release's fields need no revision" do
    agent = %V1.Agent{model: "fast", tools: ["pay"], settings: %V1.ModelSettings{}}

    run = %V1.RunRequest{
      who: {:definition, agent},
      input: {:prompt, "hi"},
      labels: %{"model" => "fast"},
      settings: %V1.ModelSettings{}
    }

    assert needed(run) == nil
    assert needed(%V1.StreamRunRequest{run: run}) == nil
    assert needed(%V1.StreamRunRequest{}) == nil
    assert needed(%V1.PutAgentRequest{agent: agent}) == nil
  end
end
