package main

import (
	"context"
	"log"
	"strings"

	"toolnexus-sidecar/benchmarks/workload"
	sidecar "toolnexus-sidecar/hosts/go"
)

func realisticTools(agent workload.Agent) (tools []sidecar.Tool) {
	for _, given := range agent.Tools {
		tool := sidecar.Func(given.Name, given.Description, func(_ context.Context, l workload.Lookup) (string, error) {
			return agent.Record(l.Key), nil
		})
		tool.InputSchemaJSON = string(given.Parameters)
		tools = append(tools, tool)
	}
	return tools
}

// talk takes the turns of realistic conversations, each of which is a session.
func (d driver) talk(ctx context.Context, j job) figures {
	return j.Talk.Do(func(turn workload.Turn) string {
		request := sidecar.RunRequest{Agent: "realistic", Prompt: turn.Prompt, SessionID: turn.Conversation}
		run := d.Run
		if j.Stream {
			run = d.streamed
		}
		result := must(run(ctx, request))
		if result.Status != sidecar.RunStatusDone || result.Turns != 2 || len(result.ToolCalls) != 1 {
			log.Fatalf("wanted two model requests and a call, but got: %.2000s", result.RunResult)
		}
		return result.Text
	})
}

// streamed is Run by way of Stream. It checks that the deltas add up to the answer.
func (d driver) streamed(ctx context.Context, request sidecar.RunRequest) (result *sidecar.RunResult, _ error) {
	var text strings.Builder
	for update, err := range d.Stream(ctx, request) {
		result = must(update, err).Result
		text.WriteString(update.Event.GetTextDelta().GetText())
	}
	if text.String() != result.Text {
		log.Fatalf("the deltas add up to %q, but the answer is %q", text.String(), result.Text)
	}
	return result, nil
}
