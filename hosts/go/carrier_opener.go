package sidecar

import (
	"context"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

// A proxy may keep its connection while the sidecar behind it is upgraded, so a refusal is believed only this long.
const refusalLifetime = 5 * time.Second

// A carrierOpener keeps at most one Carry stream open. It remembers a refusal, such as that of an older sidecar, until
// the connection changes.
type carrierOpener struct {
	life context.Context

	mu     sync.Mutex
	stream *carrierStream
	// opening is closed when the attempt that is under way ends. It is nil where there is none.
	opening chan struct{}
	// refusedAt is zero unless the current connection has refused the stream.
	refusedAt          time.Time
	watchingConnection bool
}

// await gives the stream, which it opens if need be, or nil where there is none to be had. It fails only where the
// call ends first.
func (o *carrierOpener) await(ctx context.Context, conn *grpc.ClientConn) (*carrierStream, error) {
	stream, opening := o.current(conn)
	if opening == nil {
		return stream, nil
	}
	limit := checkLimit(ctx)
	select {
	case <-opening:
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	case <-limit.Done():
		return nil, status.FromContextError(limit.Err()).Err()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stream, nil
}

// current gives the open stream, or else the attempt to wait for, or neither.
func (o *carrierOpener) current(conn *grpc.ClientConn) (*carrierStream, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stream != nil {
		return o.stream, nil
	}
	refused := !o.refusedAt.IsZero()
	if o.opening == nil && (!refused || time.Since(o.refusedAt) > refusalLifetime) {
		o.opening = make(chan struct{})
		go o.run(conn)
	}
	if refused {
		// An attempt after a refusal will probably fail too, and may be slow to, so no call waits for it.
		return nil, nil
	}
	return nil, o.opening
}

// run makes one attempt, and reads the stream for as long as it lasts.
func (o *carrierOpener) run(conn *grpc.ClientConn) {
	stream, err := openCarrierStream(o.life, conn)
	o.mu.Lock()
	o.stream, o.refusedAt = stream, time.Time{}
	if err != nil {
		o.noteRefusal(conn)
	}
	close(o.opening)
	o.opening = nil
	o.mu.Unlock()
	if err != nil {
		return
	}

	err = stream.read()

	o.mu.Lock()
	o.stream = nil
	if err != io.EOF && !transient(err) {
		// A new stream could fail in the same way, as at a proxy's limit on a message. Plain RPCs put that error on the
		// one call that causes it.
		o.noteRefusal(conn)
	}
	o.mu.Unlock()
	stream.fail(err)
}

// noteRefusal needs the lock. A failure without a connection is no refusal, and costs nothing to repeat.
func (o *carrierOpener) noteRefusal(conn *grpc.ClientConn) {
	if conn.GetState() != connectivity.Ready {
		return
	}
	o.refusedAt = time.Now()
	if !o.watchingConnection {
		o.watchingConnection = true
		go o.forgetRefusalWithConnection(conn)
	}
}

func (o *carrierOpener) forgetRefusalWithConnection(conn *grpc.ClientConn) {
	conn.WaitForStateChange(o.life, connectivity.Ready)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusedAt, o.watchingConnection = time.Time{}, false
}
