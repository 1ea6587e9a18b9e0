// Package workload has what the mock and the programs that drive a subject share.
package workload

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Figures are what a job measured.
type Figures map[string]float64

func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Together(n int, work func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { work(i) })
	}
	group.Wait()
}

// Serve prints a line to say that it is ready, and then a line of figures for each job in its input.
func Serve[Job any](do func(context.Context, Job) Figures) {
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	input.DisallowUnknownFields()
	Must(0, output.Encode(Figures{}))
	for {
		var job Job
		err := input.Decode(&job)
		if errors.Is(err, io.EOF) {
			return
		}
		bounded, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		Must(0, output.Encode(do(bounded, Must(job, err))))
		cancel()
	}
}

// Load says how many runs to make. They start until there are Count of them or, without a Count, for Seconds.
type Load struct {
	Count       int
	Seconds     float64
	Concurrency int
}

// Do gives each run a number, from zero.
func (l Load) Do(run func(number int)) Figures {
	var started, finished atomic.Int64
	began := time.Now()
	Together(max(l.Concurrency, 1), func(int) {
		for {
			i := int(started.Add(1)) - 1
			if l.Count > 0 && i >= l.Count || l.Count == 0 && time.Since(began).Seconds() >= l.Seconds {
				return
			}
			run(i)
			finished.Add(1)
		}
	})
	return Figures{"runs": float64(finished.Load()), "seconds": time.Since(began).Seconds()}
}
