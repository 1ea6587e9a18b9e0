package sidecar

import (
	"context"
	"sync"
)

// How many retired ids are remembered. Each is needed only for as long as its invocation can be on the wire.
const retiredIDs = 4096

// inProcess keeps the lookup of an invocation's outcome from overlapping its run. It belongs to the process, since the
// tool may still be running under another Client, or under a Host whose Drain was cut short.
var inProcess = invocationRegistry{running: map[string]*runningInvocation{}, retired: map[string]bool{}}

type invocationRegistry struct {
	mu      sync.Mutex
	running map[string]*runningInvocation
	retired map[string]bool
	// retiredOrder has the keys of retired, the oldest first.
	retiredOrder []string
}

type runningInvocation struct {
	// An idempotent call can be running under two Hosts at once.
	hosts int
	ended chan struct{}
}

// begin records that an invocation runs or has a result to deliver, until end. It reports false for a retired one,
// which must not run.
func (r *invocationRegistry) begin(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired[id] {
		return false
	}
	if r.running[id] == nil {
		r.running[id] = &runningInvocation{ended: make(chan struct{})}
	}
	r.running[id].hosts++
	return true
}

func (r *invocationRegistry) end(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	running := r.running[id]
	running.hosts--
	if running.hosts == 0 {
		close(running.ended)
		delete(r.running, id)
	}
}

// retire keeps an invocation from starting, as it may still be on the wire, and waits until it no longer runs.
func (r *invocationRegistry) retire(ctx context.Context, id string) error {
	r.mu.Lock()
	if !r.retired[id] {
		r.retired[id] = true
		r.retiredOrder = append(r.retiredOrder, id)
	}
	if len(r.retiredOrder) > retiredIDs {
		delete(r.retired, r.retiredOrder[0])
		r.retiredOrder = r.retiredOrder[1:]
	}
	running := r.running[id]
	r.mu.Unlock()

	if running != nil {
		select {
		case <-running.ended:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
