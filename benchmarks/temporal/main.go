// Temporal is a worker that runs the benchmarks' agents as workflows, and the client that drives it.
//
// It takes the jobs `runs` and `talk` as the sidecar's host does, and exits at the first wrong result.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"toolnexus-sidecar/benchmarks/workload"
)

const taskQueue = "agents"

type job struct {
	Do string
	workload.Load
	workload.Talk
	// The harness sends this to every subject. It is never set for this one.
	Stream bool
}

type driver struct {
	client.Client
	workflows *workflows
	// The ids of the conversations whose workflows have been started.
	started sync.Map
}

// run makes one small run, as a workflow of its own.
func (d *driver) run(ctx context.Context, order int) {
	options := client.StartWorkflowOptions{ID: rand.Text(), TaskQueue: taskQueue, EnableEagerStart: true}
	execution := workload.Must(d.ExecuteWorkflow(ctx, options, d.workflows.Run, fmt.Sprint("order ", order)))
	var answer string
	workload.Must(0, execution.Get(ctx, &answer))
	if !strings.HasPrefix(answer, fmt.Sprintf("order:%d parcel:%d ", order, order)) || !strings.HasSuffix(answer, " us.") {
		log.Fatalf("order %d got the wrong answer: %q", order, answer)
	}
}

// take sends a turn to its conversation's workflow as an Update. The first also starts that workflow.
func (d *driver) take(ctx context.Context, turn workload.Turn) (answer string) {
	update := client.UpdateWorkflowOptions{
		WorkflowID: turn.Conversation, UpdateName: turnUpdate, Args: []any{turn.Prompt},
		WaitForStage: client.WorkflowUpdateStageCompleted,
	}
	var handle client.WorkflowUpdateHandle
	if _, started := d.started.LoadOrStore(turn.Conversation, true); started {
		handle = workload.Must(d.UpdateWorkflow(ctx, update))
	} else {
		start := d.NewWithStartWorkflowOperation(client.StartWorkflowOptions{
			ID: turn.Conversation, TaskQueue: taskQueue, WorkflowIDConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL,
		}, d.workflows.Conversation)
		both := client.UpdateWithStartWorkflowOptions{StartWorkflowOperation: start, UpdateOptions: update}
		handle = workload.Must(d.UpdateWithStartWorkflow(ctx, both))
	}
	workload.Must(0, handle.Get(ctx, &answer))
	return answer
}

func (d *driver) do(ctx context.Context, j job) workload.Figures {
	switch j.Do {
	case "runs":
		return j.Load.Do(func(order int) { d.run(ctx, order) })
	case "talk":
		return j.Talk.Do(func(turn workload.Turn) string { return d.take(ctx, turn) })
	}
	log.Fatalf("there is no job %q", j.Do)
	return nil
}

func main() {
	log.SetFlags(0)
	local := flag.Bool("local", false, "use local activities")
	agentFile := flag.String("agent", "", "run the realistic agent in this file")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: temporal [-local] [-agent FILE] ADDRESS MODEL_URL")
	}
	agent := smallAgent
	if *agentFile != "" {
		agent = workload.ReadAgent(*agentFile)
	}
	connection := workload.Must(client.Dial(client.Options{
		HostPort:                flag.Arg(0),
		Logger:                  slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		ConnectionOptions:       client.ConnectionOptions{GrpcCompression: &client.GrpcCompressionNone{}},
		WorkerHeartbeatInterval: -1,
	}))
	flows := &workflows{activities: newActivities(agent, flag.Arg(1)), local: *local}
	runner := worker.New(connection, taskQueue, worker.Options{
		LocalActivityWorkerOnly:          *local,
		MaxConcurrentWorkflowTaskPollers: 8,
		MaxConcurrentActivityTaskPollers: 4,
		// A shorter wait would make a busy worker lose its cached workflows, and replay them.
		StickyScheduleToStartTimeout: time.Minute,
	})
	runner.RegisterWorkflow(flows.Run)
	runner.RegisterWorkflow(flows.Conversation)
	runner.RegisterActivity(flows.activities)
	workload.Must(0, runner.Start())
	workload.Serve((&driver{Client: connection, workflows: flows}).do)
}
