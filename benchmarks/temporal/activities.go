package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"toolnexus-sidecar/benchmarks/workload"
)

var orderSchema = json.RawMessage(`{"type":"object","properties":{"order":{"type":"string"}},"required":["order"]}`)

var smallAgent = workload.Agent{
	Soul: "You answer questions about orders.",
	Tools: []workload.Tool{
		{Name: "find_order", Description: "Finds an order.", Parameters: orderSchema},
		{Name: "find_parcel", Description: "Finds the parcel of an order.", Parameters: orderSchema},
	},
}

type function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type toolCall struct {
	ID       string   `json:"id"`
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type activities struct {
	agent workload.Agent
	url   string
	http  *http.Client
	// The tools' part of a request, which is rendered once.
	tools []byte
	// The messages of each conversation's earlier turns. This stands in for the application's own store, which keeps
	// a transcript from being written to the workflow's history again with every request.
	transcripts sync.Map
}

func newActivities(agent workload.Agent, modelURL string) *activities {
	var tools []map[string]any
	for _, tool := range agent.Tools {
		tools = append(tools, map[string]any{"type": "function", "function": tool})
	}
	return &activities{
		agent: agent,
		url:   modelURL + "/chat/completions",
		http:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}},
		tools: workload.Must(json.Marshal(tools)),
	}
}

// AskModel gets the messages of the current turn alone. Without a conversation, there were none before them.
func (a *activities) AskModel(ctx context.Context, conversation string, turn []message) (message, error) {
	earlier := []message{{Role: "system", Content: a.agent.Soul}}
	if stored, found := a.transcripts.Load(conversation); found {
		earlier = stored.([]message)
	}
	messages := slices.Concat(earlier, turn)
	reply, err := a.complete(ctx, messages)
	if err == nil && conversation != "" && len(reply.ToolCalls) == 0 {
		a.transcripts.Store(conversation, append(messages, reply))
	}
	return reply, err
}

func (a *activities) complete(ctx context.Context, messages []message) (message, error) {
	body := fmt.Appendf(nil, `{"model":"mock","tools":%s,"messages":%s}`, a.tools, workload.Must(json.Marshal(messages)))
	request := workload.Must(http.NewRequestWithContext(ctx, http.MethodPost, a.url, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	response, err := a.http.Do(request)
	if err != nil {
		return message{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return message{}, err
	}
	var completion struct{ Choices []struct{ Message message } }
	if json.Unmarshal(data, &completion) != nil || len(completion.Choices) != 1 {
		return message{}, fmt.Errorf("the model answered %s: %s", response.Status, data)
	}
	return completion.Choices[0].Message, nil
}

func (a *activities) CallTool(_ context.Context, call function) (string, error) {
	var arguments struct {
		workload.Lookup
		Order string
	}
	if err := json.Unmarshal([]byte(call.Arguments), &arguments); err != nil {
		return "", err
	}
	switch call.Name {
	case "find_order":
		return "order:" + arguments.Order, nil
	case "find_parcel":
		return "parcel:" + arguments.Order, nil
	}
	return a.agent.Record(arguments.Key), nil
}
