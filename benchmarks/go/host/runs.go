package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"

	sidecar "toolnexus-sidecar/hosts/go"
)

func (d driver) runs(ctx context.Context, j job) figures {
	return j.Load.Do(func(number int) { d.run(ctx, j, j.First+number) })
}

func (d driver) run(ctx context.Context, j job, number int) {
	order := strconv.Itoa(number)
	request := sidecar.RunRequest{Agent: "support", Prompt: "order " + order, SessionID: j.Session, NewHandle: j.NewHandle}
	request.Account = j.Account
	if j.Labelled {
		request.Labels = map[string]string{"order": order}
	}
	if j.SuspendEvery > 0 && number%j.SuspendEvery == 0 {
		request.Agent, request.Prompt = "refunder", "refund "+order
		if result := must(d.Run(ctx, request)); result.Status != sidecar.RunStatusPending || result.Pending.Kind != "approval" {
			log.Fatalf("%q did not wait for an approval: %v", request.Prompt, result.RunResult)
		}
		return
	}
	run := d.Run
	if j.Stream {
		run = d.streamed
	}
	check(must(run(ctx, request)), fmt.Sprintf("order:%s parcel:%s ", order, order), 2)
}

// account puts the job's account, with ceilings that no benchmark reaches, and says what it has paid for so far.
func (d driver) account(ctx context.Context, j job) figures {
	ceiling := int64(1 << 50)
	account := must(d.PutAccount(ctx, &sidecar.Account{Id: j.Account, MaxCostMicros: &ceiling, MaxTokens: &ceiling}))
	return figures{"requests": float64(account.Usage.ModelRequests), "reserved": float64(account.ReservedTokens)}
}

func check(result *sidecar.RunResult, opening string, calls int) {
	if result.Status != sidecar.RunStatusDone || result.Turns != 2 || len(result.ToolCalls) != calls ||
		!strings.HasPrefix(result.Text, opening) || !strings.HasSuffix(result.Text, " us.") {
		log.Fatalf("wanted two turns, %d calls and the answer %.80q, but got: %.2000s", calls, opening, result.RunResult)
	}
}

// fan makes runs whose first reply delegates to many children.
func (d driver) fan(ctx context.Context, j job) figures {
	var answers strings.Builder
	for i := range j.Children {
		fmt.Fprintf(&answers, "%06d ", i)
	}
	began := time.Now()
	for range j.Count {
		request := sidecar.RunRequest{Agent: "coordinator", Prompt: fmt.Sprint("fan ", j.Children)}
		check(must(d.Run(ctx, request)), answers.String(), j.Children)
	}
	return figures{"seconds": time.Since(began).Seconds()}
}
