// Host serves the benchmarks' tools to the sidecar at its argument, and drives it.
//
// It reads a job from each line of its input, and prints a line of figures for it. It exits at the first wrong result.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	health "google.golang.org/grpc/health/grpc_health_v1"

	"toolnexus-sidecar/benchmarks/workload"
	sidecar "toolnexus-sidecar/hosts/go"
)

type job struct {
	Do string
	workload.Load
	workload.Talk
	Stream bool
	// Session makes the runs one conversation.
	Session string
	// NewHandle gives each run in that session a handle of its own instead.
	NewHandle bool `json:"new_handle"`
	// First numbers the first run. Each run whose number is a multiple of SuspendEvery is left waiting for an approval.
	First        int
	SuspendEvery int `json:"suspend_every"`
	Labelled     bool
	// Account pays for the runs.
	Account    string
	Children   int
	Watchers   int
	Deltas     int
	IntervalMs int `json:"interval_ms"`
	// URL has the deltas read from the mock itself.
	URL string
}

type figures = workload.Figures

type driver struct {
	*sidecar.Client
	address string
}

var jobs = map[string]func(driver, context.Context, job) figures{
	"runs":    driver.runs,
	"talk":    driver.talk,
	"fan":     driver.fan,
	"deltas":  driver.deltas,
	"watched": driver.watched,
	"list":    driver.list,
	"jobs":    driver.delegatedJobs,
	"wakes":   driver.wakes,
	"chat":    driver.chat,
	"attach":  driver.attach,
	"read":    driver.readBack,
	"account": driver.account,
}

func must[T any](value T, err error) T { return workload.Must(value, err) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

type lookup struct {
	Order string `json:"order"`
}

func tool(name, description, prefix string) sidecar.Tool {
	return sidecar.Func(name, description, func(_ context.Context, l lookup) (string, error) {
		return prefix + l.Order, nil
	})
}

// exitWithSidecar keeps the client from waiting for a sidecar that has died to come back.
func (d driver) exitWithSidecar(ctx context.Context) {
	changes := must(health.NewHealthClient(d.Conn()).Watch(ctx, &health.HealthCheckRequest{}))
	for {
		if change, err := changes.Recv(); change.GetStatus() != health.HealthCheckResponse_SERVING {
			log.Fatalf("the sidecar stopped serving: %v %v", change, err)
		}
	}
}

func main() {
	log.SetFlags(0)
	agentFile := flag.String("agent", "", "serve the tools of the realistic agent in this file")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: host [-agent FILE] ADDRESS")
	}
	tools := []sidecar.Tool{
		tool("find_order", "Finds an order.", "order:"),
		tool("find_parcel", "Finds the parcel of an order.", "parcel:"),
		tool("refund", "Refunds an order.", "refunded:"),
	}
	if *agentFile != "" {
		tools = realisticTools(workload.ReadAgent(*agentFile))
	}
	ctx := context.Background()
	d := driver{must(sidecar.Connect(ctx, sidecar.WithAddress(flag.Arg(0)))), flag.Arg(0)}
	go d.exitWithSidecar(ctx)
	must(d.Serve(ctx, tools...))
	workload.Serve(func(ctx context.Context, j job) figures {
		do := jobs[j.Do]
		if do == nil {
			log.Fatalf("there is no job %q", j.Do)
		}
		return do(d, ctx, j)
	})
}
