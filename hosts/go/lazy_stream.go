package sidecar

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A lazyStream opens when it is given its one request, which gRPC does not show to an interceptor any sooner.
type lazyStream struct {
	ctx  context.Context
	open func(request any) (grpc.ClientStream, error)

	opening sync.Once
	// tried is closed once either stream or err is set.
	tried  chan struct{}
	stream grpc.ClientStream
	err    error
}

func newLazyStream(ctx context.Context, open func(request any) (grpc.ClientStream, error)) *lazyStream {
	return &lazyStream{ctx: ctx, open: open, tried: make(chan struct{})}
}

func (s *lazyStream) SendMsg(request any) error {
	s.opening.Do(func() {
		defer close(s.tried)
		s.stream, s.err = s.open(request)
	})
	if s.err != nil {
		return s.err
	}
	return s.stream.SendMsg(request)
}

func (s *lazyStream) RecvMsg(message any) error {
	if err := s.awaitOpen(); err != nil {
		return err
	}
	return s.stream.RecvMsg(message)
}

func (s *lazyStream) Header() (metadata.MD, error) {
	if err := s.awaitOpen(); err != nil {
		return nil, err
	}
	return s.stream.Header()
}

func (s *lazyStream) Trailer() metadata.MD {
	if !s.isOpen() {
		return nil
	}
	return s.stream.Trailer()
}

func (s *lazyStream) CloseSend() error {
	if !s.isOpen() {
		return nil
	}
	return s.stream.CloseSend()
}

func (s *lazyStream) Context() context.Context {
	if !s.isOpen() {
		return s.ctx
	}
	return s.stream.Context()
}

func (s *lazyStream) isOpen() bool {
	select {
	case <-s.tried:
		return s.err == nil
	default:
		return false
	}
}

func (s *lazyStream) awaitOpen() error {
	if s.isOpen() {
		return nil
	}
	select {
	case <-s.tried:
		return s.err
	case <-s.ctx.Done():
		return status.FromContextError(s.ctx.Err()).Err()
	}
}
