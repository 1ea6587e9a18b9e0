package sidecar

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

const (
	// A proxy that cannot stream both ways may never answer, so calls wait only this long for the stream to be ready.
	readyTimeout = 5 * time.Second
	// A message of several frames has at most about this many bytes.
	largestBatch = 1 << 20
	// A frame has at most this many bytes besides its request and its traceparent.
	frameOverhead = 128
)

// A carrierStream is one Carry stream. One goroutine reads it and never waits for a call, and another writes it.
type carrierStream struct {
	wire     grpc.BidiStreamingClient[sidecarv1.CarryRequest, sidecarv1.CarryResponse]
	hangUp   context.CancelFunc
	revision int32
	window   int
	// queued has a token where the writer may have frames to send.
	queued chan struct{}

	// mu also guards the state of each call.
	mu sync.Mutex
	// calls has those that the sidecar has not ended. It is nil once the stream has failed.
	calls      map[uint64]*carriedCall
	lastNumber uint64
	unsent     []*sidecarv1.HostFrame
	// unavailableAt is when the sidecar last refused a call as UNAVAILABLE, as it does while it shuts down. New calls
	// then keep off the stream for a while, so that a proxy can take them to another replica.
	unavailableAt time.Time
}

// openCarrierStream returns once the sidecar is ready. The caller must then read the stream, and fail it afterwards.
func openCarrierStream(life context.Context, conn *grpc.ClientConn) (*carrierStream, error) {
	ctx, hangUp := context.WithCancel(life)
	wire, err := sidecarv1.NewCarrierServiceClient(conn).Carry(ctx)
	var first *sidecarv1.CarryResponse
	if err == nil {
		timeout := time.AfterFunc(readyTimeout, hangUp)
		first, err = wire.Recv()
		timeout.Stop()
	}
	if err == nil && first.Ready == nil {
		err = errors.New("the stream began without `ready`")
	}
	if err != nil {
		hangUp()
		return nil, err
	}
	s := &carrierStream{
		wire: wire, hangUp: hangUp, revision: first.Ready.ContractRevision, window: int(first.Ready.WindowBytes),
		queued: make(chan struct{}, 1), calls: map[uint64]*carriedCall{},
	}
	go s.write(ctx)
	return s, nil
}

// start gives nil, and sends nothing, where the stream has failed or its sidecar is unavailable.
func (s *carrierStream) start(ctx context.Context, start *sidecarv1.CallStart) *carriedCall {
	call := &carriedCall{ctx: ctx, stream: s, arrived: make(chan struct{}, 1)}
	frame := &sidecarv1.HostFrame{Kind: &sidecarv1.HostFrame_Start{Start: start}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == nil || !s.unavailableAt.IsZero() && time.Since(s.unavailableAt) < refusalLifetime {
		return nil
	}
	s.lastNumber++
	call.number, frame.Call = s.lastNumber, s.lastNumber
	s.calls[call.number] = call
	s.send(frame)
	return call
}

// send needs the lock.
func (s *carrierStream) send(frame *sidecarv1.HostFrame) {
	s.unsent = append(s.unsent, frame)
	notify(s.queued)
}

// withdraw needs the lock. It cancels an open call, of which the sidecar hears nothing if the start is still unsent.
func (s *carrierStream) withdraw(number uint64) {
	delete(s.calls, number)
	isStart := func(frame *sidecarv1.HostFrame) bool { return frame.Call == number && frame.GetStart() != nil }
	if i := slices.IndexFunc(s.unsent, isStart); i >= 0 {
		s.unsent = slices.Delete(s.unsent, i, i+1)
		return
	}
	s.send(&sidecarv1.HostFrame{Call: number, Kind: &sidecarv1.HostFrame_Cancel{Cancel: &sidecarv1.CallCancel{}}})
}

func (s *carrierStream) write(ctx context.Context) {
	for {
		select {
		case <-s.queued:
		case <-ctx.Done():
			return
		}
		// The goroutines that can run now add their frames first, since each message costs the sidecar far more than this.
		runtime.Gosched()
		frames := s.takeBatch()
		// Where a write fails, the reader gets the cause.
		if len(frames) > 0 && s.wire.Send(&sidecarv1.CarryRequest{Frames: frames}) != nil {
			return
		}
	}
}

func (s *carrierStream) takeBatch() []*sidecarv1.HostFrame {
	s.mu.Lock()
	defer s.mu.Unlock()
	frames, size := s.unsent, 0
	for i, frame := range frames {
		size += frameOverhead + len(frame.GetStart().GetRequest()) + len(frame.GetStart().GetTraceparent())
		if size > largestBatch && i > 0 {
			s.unsent = frames[i:]
			notify(s.queued)
			return frames[:i]
		}
	}
	s.unsent = nil
	select {
	case <-s.queued:
	default:
	}
	return frames
}

// read hands each frame to its call, and returns the error that ends the stream.
func (s *carrierStream) read() error {
	for {
		response, err := s.wire.Recv()
		if err != nil {
			return err
		}
		s.dispatch(response.Frames)
	}
}

func (s *carrierStream) dispatch(frames []*sidecarv1.SidecarFrame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, frame := range frames {
		call := s.calls[frame.Call]
		if call == nil {
			continue // It was cancelled.
		}
		if frame.Message != nil {
			call.inbox = append(call.inbox, frame.Message)
		}
		if frame.End != nil {
			call.end = errorOfEnd(frame.End)
			delete(s.calls, frame.Call)
			if codes.Code(frame.End.Code) == codes.Unavailable {
				s.unavailableAt = time.Now()
			}
		}
		notify(call.arrived)
	}
}

// fail ends each open call as a lost connection would. The error has no ErrorInfo even where the cause has one, since
// that would say that the sidecar refused the call, which may in fact have taken effect.
func (s *carrierStream) fail(cause error) {
	s.hangUp()
	lost := status.Error(codes.Unavailable, "the stream that carried the call ended: "+status.Convert(cause).Message())
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		call.end = lost
		notify(call.arrived)
	}
	s.calls, s.unsent = nil, nil
}

// notify leaves a token in a channel with room for one, unless one is there.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
