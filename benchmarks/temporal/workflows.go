package main

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

const turnUpdate = "turn"

// A failure must end the benchmark, and not be measured as a slow success.
var noRetries = &temporal.RetryPolicy{MaximumAttempts: 1}

type workflows struct {
	activities *activities
	local      bool
}

// Run answers one prompt.
func (w *workflows) Run(ctx workflow.Context, prompt string) (string, error) {
	return w.answer(ctx, "", prompt)
}

// Conversation answers each Update. It stays open afterwards, as a session of the sidecar does.
func (w *workflows) Conversation(ctx workflow.Context) error {
	id := workflow.GetInfo(ctx).WorkflowExecution.ID
	err := workflow.SetUpdateHandler(ctx, turnUpdate, func(ctx workflow.Context, prompt string) (string, error) {
		return w.answer(ctx, id, prompt)
	})
	if err != nil {
		return err
	}
	return workflow.Await(ctx, func() bool { return false })
}

// answer is the agent's loop. Each model request and each tool call is an activity, and a reply's calls run together.
func (w *workflows) answer(ctx workflow.Context, conversation, prompt string) (string, error) {
	messages := []message{{Role: "user", Content: prompt}}
	for {
		var reply message
		if err := w.execute(ctx, w.activities.AskModel, conversation, messages).Get(ctx, &reply); err != nil {
			return "", err
		}
		if len(reply.ToolCalls) == 0 {
			return reply.Content, nil
		}
		messages = append(messages, reply)
		var results []workflow.Future
		for _, call := range reply.ToolCalls {
			results = append(results, w.execute(ctx, w.activities.CallTool, call.Function))
		}
		for i, call := range reply.ToolCalls {
			result := message{Role: "tool", ToolCallID: call.ID}
			if err := results[i].Get(ctx, &result.Content); err != nil {
				return "", err
			}
			messages = append(messages, result)
		}
	}
}

func (w *workflows) execute(ctx workflow.Context, activity any, arguments ...any) workflow.Future {
	if w.local {
		options := workflow.LocalActivityOptions{StartToCloseTimeout: time.Minute, RetryPolicy: noRetries}
		return workflow.ExecuteLocalActivity(workflow.WithLocalActivityOptions(ctx, options), activity, arguments...)
	}
	options := workflow.ActivityOptions{StartToCloseTimeout: 5 * time.Minute, RetryPolicy: noRetries}
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activity, arguments...)
}
