package sidecar

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

const (
	// How long a cancelled caller waits to hear that its run was interrupted.
	interruptPatience = 5 * time.Second
	// A call that broke off may still be on its way, so an unknown key is believed only this many times over.
	unknownKeyChecks = 5
)

// ErrStillRunning comes with the error of ctx, or with ErrRunTimeout, where the run could not be interrupted within five
// seconds. Where the sidecar was out of reach, the Client keeps trying until it is closed.
var ErrStillRunning = errors.New("sidecar: the run may still be going")

// An interrupter stops a run by its key, since a run that has one outlives a cancelled call. It keeps that call open
// meanwhile: while it is, an unknown key only means that the interrupt overtook the run.
type interrupter struct {
	// callCtx is for the run's calls. It ends at most interruptPatience after the caller's context.
	callCtx  context.Context
	endCalls context.CancelFunc
	// disarm reports false where the caller's context has ended, so that the interrupt is under way.
	disarm    func() bool
	callsOver atomic.Bool
	done      chan error
}

func (c *Client) interruptWhenDone(ctx context.Context, run *sidecarv1.RunRequest) *interrupter {
	i := &interrupter{done: make(chan error, 1)}
	i.callCtx, i.endCalls = context.WithCancel(context.WithoutCancel(ctx))
	request := &sidecarv1.InterruptRequest{SessionId: run.SessionId, IdempotencyKey: run.IdempotencyKey}
	fire := func() {
		time.AfterFunc(interruptPatience, i.endCalls)
		err := i.interrupt(c, request)
		if err != nil && c.life.Err() == nil {
			c.log.Error("sidecar: a cancelled run was not interrupted", "session_id", request.SessionId, "error", err)
		}
		i.done <- err
		if maySteer(run) {
			// The sidecar leaves a steered task running, so it will not end the call that waits for that task.
			i.endCalls()
		}
	}
	stop := context.AfterFunc(ctx, fire)
	i.disarm = func() bool {
		if !stop() {
			return false
		}
		// A context ends a moment before it starts its AfterFuncs, so stop can succeed on one that has ended.
		if ctx.Err() != nil {
			go fire()
			return false
		}
		return true
	}
	return i
}

// interruptNow is for a run whose calls are over. It gives the [interrupter.outcome].
func (c *Client) interruptNow(run *sidecarv1.RunRequest) error {
	ended, end := context.WithCancel(context.Background())
	end()
	stop := c.interruptWhenDone(ended, run)
	defer stop.release()
	return stop.outcome()
}

func (i *interrupter) interrupt(c *Client, request *sidecarv1.InterruptRequest) error {
	var pause pacer
	for checks := 0; checks < unknownKeyChecks; pause.sleep(c.life) {
		if i.callsOver.Load() {
			checks++
		}
		if err := c.Interrupt(c.life, request); !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

// outcome is nil once the run is known to be interrupted, or never to have started.
func (i *interrupter) outcome() error {
	i.callsOver.Store(true)
	select {
	case err := <-i.done:
		return stillRunning(err)
	case <-i.callCtx.Done():
	}
	select {
	case err := <-i.done:
		return stillRunning(err)
	default:
		return ErrStillRunning
	}
}

func (i *interrupter) release() {
	i.callsOver.Store(true)
	i.endCalls()
}

func stillRunning(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrStillRunning, err)
}

// withPromptCancel is context.WithCancel, except that Err never lags behind that of the parent. A plain child ends a
// moment after its parent, in which a run could stop because of the parent and yet count as not cancelled.
func withPromptCancel(parent context.Context) (context.Context, context.CancelFunc) {
	child, cancel := context.WithCancel(parent)
	return promptChild{child, parent}, cancel
}

type promptChild struct {
	context.Context
	parent context.Context
}

func (c promptChild) Err() error {
	if c.parent.Err() != nil {
		<-c.Done()
	}
	return c.Context.Err()
}
