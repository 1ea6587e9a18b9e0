package sidecar

import (
	"context"
	"io"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A carriedCall is one call on a carrierStream, as its one consumer reads it.
type carriedCall struct {
	ctx    context.Context
	stream *carrierStream
	number uint64
	// arrived has a token where the inbox or the end may have changed.
	arrived chan struct{}

	// The messages from inbox[taken] on are unread. The sidecar's window bounds their size.
	inbox [][]byte
	taken int
	// creditDue counts the bytes that the consumer has taken since the last credit.
	creditDue int
	// end is nil while the call is open, and io.EOF once it has succeeded. It follows the messages in the inbox.
	end error
}

// receive decodes the next message, or gives the call's end.
func (c *carriedCall) receive(message any) error {
	encoded, err := c.next()
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(encoded, message.(proto.Message)); err != nil {
		return c.cancel(status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err))
	}
	return nil
}

func (c *carriedCall) next() ([]byte, error) {
	for {
		if encoded, err := c.take(); encoded != nil || err != nil {
			return encoded, err
		}
		select {
		case <-c.arrived:
		case <-c.ctx.Done():
			return nil, c.cancelByContext()
		}
	}
}

// take gives the next message, which is never nil, or the end, or neither where the consumer must wait.
func (c *carriedCall) take() ([]byte, error) {
	c.stream.mu.Lock()
	defer c.stream.mu.Unlock()
	if len(c.inbox) == 0 {
		return nil, c.end
	}
	encoded := c.inbox[c.taken]
	c.inbox[c.taken] = nil
	c.taken++
	// Moving the unread half to the front lets the inbox keep its array.
	if 2*c.taken >= len(c.inbox) {
		unread := copy(c.inbox, c.inbox[c.taken:])
		clear(c.inbox[unread:])
		c.inbox, c.taken = c.inbox[:unread], 0
	}
	c.creditDue += len(encoded)
	if c.end == nil && c.creditDue >= c.stream.window/2 {
		c.stream.send(&sidecarv1.HostFrame{Call: c.number, Kind: &sidecarv1.HostFrame_Credit{Credit: uint32(c.creditDue)}})
		c.creditDue = 0
	}
	return encoded, nil
}

// cancel ends the call with the cause, which it returns, and drops what is unread.
func (c *carriedCall) cancel(cause error) error {
	c.stream.mu.Lock()
	defer c.stream.mu.Unlock()
	if c.end == nil {
		c.stream.withdraw(c.number)
	}
	c.inbox, c.taken, c.end = nil, 0, cause
	return cause
}

func (c *carriedCall) cancelByContext() error {
	return c.cancel(status.FromContextError(c.ctx.Err()).Err())
}

// errorOfEnd gives the error that gRPC makes of the same status and trailer.
func errorOfEnd(end *sidecarv1.CallEnd) error {
	if codes.Code(end.Code) == codes.OK {
		return io.EOF
	}
	var detailed statuspb.Status
	if proto.Unmarshal(end.Details, &detailed) == nil && detailed.Code == end.Code {
		return status.ErrorProto(&detailed)
	}
	return status.Error(codes.Code(end.Code), end.Message)
}

// asClientStream is for a streaming call, which must end with its context even while nobody reads it.
func (c *carriedCall) asClientStream() grpc.ClientStream {
	return &carriedClientStream{c, context.AfterFunc(c.ctx, func() { c.cancelByContext() })}
}

type carriedClientStream struct {
	call           *carriedCall
	releaseContext func() bool
}

func (s *carriedClientStream) RecvMsg(message any) error {
	if s.call.ctx.Err() != nil {
		return s.call.cancelByContext()
	}
	err := s.call.receive(message)
	if err != nil {
		s.releaseContext()
	}
	return err
}

// SendMsg has nothing to do, since the one request went with the call's start.
func (s *carriedClientStream) SendMsg(any) error            { return nil }
func (s *carriedClientStream) CloseSend() error             { return nil }
func (s *carriedClientStream) Header() (metadata.MD, error) { return metadata.MD{}, nil }
func (s *carriedClientStream) Trailer() metadata.MD         { return nil }
func (s *carriedClientStream) Context() context.Context     { return s.call.ctx }
