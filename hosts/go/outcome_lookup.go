package sidecar

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	lookupsAtOnce = 8
	lookupTimeout = 30 * time.Second
)

func lookupPacer() pacer { return pacer{first: 250 * time.Millisecond, longest: 30 * time.Second} }

// A lookup puts one Request of kind "outcome" to its tool's LookUp until that knows, and sends the Answer.
type lookup struct {
	host       *Host
	slots      chan struct{}
	stop       context.CancelFunc
	sessionUID string
	request    *Request
	invocation *Invocation

	mu sync.Mutex
	// listers are the ids of the handles that list the Request: a parent lists those of its children too.
	listers []string
}

func (l *lookup) addLister(handleID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.listers, handleID) {
		l.listers = append(l.listers, handleID)
	}
}

func (l *lookup) removeLister(handleID string) (left int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listers = slices.DeleteFunc(l.listers, func(id string) bool { return id == handleID })
	return len(l.listers)
}

// anyLister gives "", the root, where no handle lists the Request.
func (l *lookup) anyLister() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.listers) == 0 {
		return ""
	}
	return l.listers[0]
}

// settle returns once the sidecar has the Answer, or ctx ends. The watch ends ctx where the Request is closed.
func (l *lookup) settle(ctx context.Context) {
	for pause := lookupPacer(); ; {
		outcome, err := l.find(ctx)
		if outcome.known {
			if err = l.send(ctx, outcome); err == nil {
				return
			}
		}
		closed := errors.Is(err, ErrClosed) || errors.Is(err, ErrConflict) || errors.Is(err, ErrNotFound)
		if err != nil && !closed && !l.host.stopped(ctx) {
			l.host.logError("an outcome could not be settled, and will be looked up again", l.invocation, "error", err)
		}
		if !pause.sleep(ctx) {
			return
		}
	}
}

// find asks LookUp once it is safe to, unless the Request is closed by then.
func (l *lookup) find(ctx context.Context) (Outcome, error) {
	if err := inProcess.retire(ctx, l.invocation.Id); err != nil {
		return Outcome{}, err
	}
	select {
	case l.slots <- struct{}{}:
		defer func() { <-l.slots }()
	case <-ctx.Done():
		return Outcome{}, ctx.Err()
	}
	// The watch can lag behind a late result that has just answered the Request, so this takes a fresh view.
	handle, err := l.host.client.Inspect(ctx, l.invocation.SessionId, l.anyLister())
	if err != nil || handle.SessionUid != l.sessionUID || !lists(handle, l.request) {
		return Outcome{}, err
	}
	return l.ask(ctx), nil
}

// ask gives the zero Outcome where LookUp fails or panics.
func (l *lookup) ask(ctx context.Context) (outcome Outcome) {
	asking, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	l.host.shield("a lookup", l.invocation, func() {
		found, err := l.host.tools[l.invocation.Call.Name].LookUp(asking, clone(l.invocation))
		if err == nil {
			outcome = found
		} else if !l.host.stopped(ctx) {
			l.host.logError("a lookup failed, and will be asked again", l.invocation, "error", err)
		}
	})
	return outcome
}

func (l *lookup) send(ctx context.Context, outcome Outcome) error {
	resume := func(outcome Outcome) error {
		return l.host.client.Resume(ctx, l.invocation.SessionId, outcome.answer(l.request.Id, l.invocation.Call.Name))
	}
	err := resume(outcome)
	if outcome.tookEffect && errors.Is(err, ErrInvalidRequest) {
		l.host.logError("a lookup's output was refused", l.invocation, "error", err)
		return resume(tookEffectWithoutOutput(err))
	}
	return err
}
