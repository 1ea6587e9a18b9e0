package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	firstPause   = 25 * time.Millisecond
	longestPause = time.Second
)

// retry repeats attempt while the sidecar is unavailable, and gives its last error typed.
func (c *Client) retry(ctx context.Context, attempt func() error) error {
	var pause pacer
	var outage error
	for {
		began := time.Now()
		err := attempt()
		switch {
		case err == nil:
			return nil
		case c.life.Err() != nil:
			return ErrClientClosed
		case cutByContext(ctx, err):
			return contextError(ctx, outage)
		case !transient(err):
			return FromRPC(err)
		}
		if time.Since(began) > longestPause {
			pause = pacer{}
		}
		if outage = err; !pause.sleep(ctx) {
			return contextError(ctx, outage)
		}
	}
}

// call makes a unary call that is safe to repeat.
func call[Req, Res any](
	ctx context.Context, c *Client, rpc func(context.Context, Req, ...grpc.CallOption) (Res, error), request Req,
) (response Res, err error) {
	err = c.retry(ctx, func() (err error) {
		response, err = rpc(ctx, request)
		return err
	})
	return response, err
}

// erase makes a call that deletes something, and so may find it gone when it is repeated.
func erase[Req, Res any](
	ctx context.Context, c *Client, rpc func(context.Context, Req, ...grpc.CallOption) (Res, error), request Req,
) error {
	attempts := 0
	err := c.retry(ctx, func() error {
		attempts++
		_, err := rpc(ctx, request)
		return err
	})
	if attempts > 1 && errors.Is(err, ErrNotFound) {
		return nil // An attempt whose answer was lost may have erased it.
	}
	return err
}

// persist is retry for a host's work in the background. It also outlasts the end of a stream, and a refusal that says
// nothing against the request.
func (c *Client) persist(ctx context.Context, attempt func() error) error {
	return c.retry(ctx, func() error {
		err := attempt()
		refusal, fromSidecar := FromRPC(err), errorInfo(status.Convert(err)) != nil
		if err == io.EOF || fromSidecar && (errors.Is(refusal, ErrOverloaded) || errors.Is(refusal, ErrInternal)) {
			return status.Error(codes.Unavailable, err.Error())
		}
		return err
	})
}

func transient(err error) bool {
	failed := status.Convert(err)
	switch failed.Code() {
	case codes.Unavailable:
		return true
	// A server or proxy that goes away may also reset its streams, and a proxy or an interceptor may cap each call's time.
	case codes.Canceled, codes.DeadlineExceeded:
		return errorInfo(failed) == nil
	case codes.Internal:
		return errorInfo(failed) == nil && strings.Contains(failed.Message(), "RST_STREAM")
	}
	return false
}

func cutByContext(ctx context.Context, err error) bool {
	failed := status.Convert(err)
	if code := failed.Code(); (code != codes.Canceled && code != codes.DeadlineExceeded) || errorInfo(failed) != nil {
		return false
	}
	// gRPC may see the deadline pass a moment before the context does.
	if deadline, has := ctx.Deadline(); has && time.Until(deadline) < 50*time.Millisecond {
		<-ctx.Done()
	}
	return ctx.Err() != nil
}

// contextError keeps the outage, if there was one, that the caller gave up on.
func contextError(ctx context.Context, outage error) error {
	if outage == nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w, after %w", ctx.Err(), FromRPC(outage))
}

// A pacer sleeps longer each time, from first to longest. The zero value goes from firstPause to longestPause.
type pacer struct{ first, longest, last time.Duration }

// sleep reports false where ctx ended first.
func (p *pacer) sleep(ctx context.Context) bool {
	p.last = min(max(2*p.last, cmp.Or(p.first, firstPause)), cmp.Or(p.longest, longestPause))
	select {
	case <-time.After(p.last/2 + rand.N(p.last/2)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// millis rounds up, since zero means no timeout.
func millis(d time.Duration) int64 {
	return max(1, int64((d-1)/time.Millisecond)+1)
}
