package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

var (
	ctx    = context.Background()
	client *sidecar.Client
)

func ExampleFunc() {
	type Transfer struct {
		Account string `json:"account" jsonschema:"an IBAN"`
		Cents   int64  `json:"cents"`
		Memo    string `json:"memo,omitempty"`
	}
	transfer := sidecar.Func("transfer", "Sends money", func(ctx context.Context, t Transfer) (any, error) {
		invocation := sidecar.InvocationOf(ctx)
		if invocation.Answer == nil {
			return sidecar.AuthRequired("https://bank.example/login", "Sign in to your bank"), nil
		}
		return map[string]any{"reference": invocation.Id, "cents": t.Cents}, nil
	})
	transfer.Timeout = 10 * time.Second
	host, err := client.Serve(ctx, transfer)
	if err != nil {
		log.Fatal(err)
	}
	defer host.Drain(context.Background())
}

func ExampleRunRequest() {
	result, err := client.Run(ctx, sidecar.RunRequest{
		Agent:    "support",
		Prompt:   "Why was I charged twice?",
		Model:    "strong",
		Settings: &sidecar.ModelSettings{ReasoningEffort: "high", MaxOutputTokens: new(int32(4000))},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Text, result.Usage.ReasoningTokens)
}

func ExampleClient_Stream() {
	for update, err := range client.Stream(ctx, sidecar.RunRequest{Agent: "support", SessionID: "chat-7", Prompt: "Hi"}) {
		switch {
		case err != nil:
			log.Print(err)
		case update.Result != nil:
			fmt.Println(update.Result.Status, update.Result.Limit)
		case update.Event.GetTextDelta() != nil:
			fmt.Print(update.Event.GetTextDelta().Text)
		}
	}
}

func ExampleClient_Watch() {
	for event, err := range client.Watch(ctx, &sidecarv1.WatchRequest{SessionId: "chat-7"}) {
		if err != nil {
			log.Print(err)
		} else if settled := event.GetTaskSettled(); settled != nil {
			fmt.Println(event.Sequence, event.HandleId, sidecar.TaskStatusOf(settled.Status))
		}
	}
}

func ExampleError() {
	_, err := client.Run(ctx, sidecar.RunRequest{Agent: "support", Prompt: "Hi", Timeout: time.Minute})
	if failed, ok := errors.AsType[*sidecar.Error](err); ok && failed.Code == sidecar.ErrRunTimeout {
		task := &sidecarv1.WaitRequest{SessionId: failed.SessionID, HandleId: failed.HandleID, Task: failed.Task}
		if evidence, err := client.Wait(ctx, task); err == nil {
			fmt.Println(len(evidence.ToolCalls), "calls had finished")
		}
	}
}

func ExampleDecode() {
	_, err := sidecar.Decode[Refund](`{"order": "A-1", "cents": 5, "CENTS": 50000}`)
	fmt.Println(err)
	// Output: $ has the unknown key "CENTS"
}
