package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"strings"

	"toolnexus-sidecar/benchmarks/workload"
	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

const jobsInARun = 100

// delegatedJobs adds Count settled jobs to the session, each on a handle of its own.
func (d driver) delegatedJobs(ctx context.Context, j job) figures {
	for left := j.Count; left > 0; left -= jobsInARun {
		count := min(left, jobsInARun)
		request := sidecar.RunRequest{Agent: "coordinator", Prompt: fmt.Sprint("jobs ", count), SessionID: j.Session, NewHandle: true}
		check(must(d.Run(ctx, request)), strings.Repeat("done ", count), count)
	}
	return figures{}
}

// wakes adds Count settled tasks to the session's one handle. That has no turns, since a request to the model would
// carry all the prompts before it.
func (d driver) wakes(ctx context.Context, j job) figures {
	spawn := &sidecarv1.SpawnRequest{
		SessionId: j.Session, Agent: "worker", Budget: &sidecarv1.Budget{MaxTurns: new(int32(0))}, IdempotencyKey: "the one handle",
	}
	handle := must(d.Spawn(ctx, spawn))
	workload.Together(j.Concurrency, func(first int) {
		for i := first; i < j.Count; i += j.Concurrency {
			must(d.Wake(ctx, &sidecarv1.WakeRequest{SessionId: j.Session, HandleId: handle.Id, Prompt: longPrompt()}))
		}
	})
	view := must(d.Inspect(ctx, j.Session, handle.Id))
	if sidecar.HandleStateOf(view.State) != sidecar.HandleStateIdle || view.QueuedTasks != 0 {
		log.Fatalf("the wakes have not all settled: %v", view)
	}
	return figures{}
}

// longPrompt is 2 KB of text that differs each time, so that no store can compress or share it.
func longPrompt() string {
	var text strings.Builder
	for text.Len() < 2000 {
		text.WriteString(rand.Text())
	}
	return text.String()
}
