package sidecar_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A cable passes bytes between a host and the shared sidecar. It can swallow those of the sidecar, and be cut.
type cable struct {
	mu         sync.Mutex
	conn       net.Conn
	swallowing bool
	swallowed  []byte
}

type cableConn struct {
	net.Conn
	cable *cable
}

func (c cableConn) Read(buffer []byte) (int, error) {
	for {
		n, err := c.Conn.Read(buffer)
		if err != nil || !c.cable.swallows(buffer[:n]) {
			return n, err
		}
	}
}

func (c *cable) connect(t *testing.T, options ...sidecar.Option) *sidecar.Client {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(shared().address, "unix:"))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.conn, c.swallowing = conn, false
		return cableConn{conn, c}, err
	}
	_, client := shared().connect(t, append(options, sidecar.WithDialOptions(grpc.WithContextDialer(dial)))...)
	return client
}

func (c *cable) swallows(data []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.swallowing {
		c.swallowed = append(c.swallowed, data...)
	}
	return c.swallowing
}

// swallowRefund starts a run, and returns once its invocation is lost. The cable swallows until the next connection.
func (c *cable) swallowRefund(t *testing.T, caller *sidecar.Client) <-chan ending {
	c.mu.Lock()
	c.swallowing = true
	c.mu.Unlock()
	ended := background(patient(t), caller, ask(support, "refund"))
	eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return bytes.Contains(c.swallowed, []byte(firstRefund.Order))
	})
	return ended
}

func (c *cable) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn.Close()
}

// onToolRequest sees the request of each of a host's streams. An error from it keeps that request from being sent.
func onToolRequest(each func(*sidecarv1.ServeToolsRequest) error) sidecar.Option {
	return sidecar.WithDialOptions(grpc.WithChainStreamInterceptor(func(
		ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, name string, open grpc.Streamer,
		options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, name, options...)
		if name != sidecarv1.ToolService_ServeTools_FullMethodName {
			return stream, err
		}
		return toolRequestStream{stream, each}, err
	}))
}

type toolRequestStream struct {
	grpc.ClientStream
	each func(*sidecarv1.ServeToolsRequest) error
}

func (s toolRequestStream) SendMsg(request any) error {
	if err := s.each(request.(*sidecarv1.ServeToolsRequest)); err != nil {
		return err
	}
	return s.ClientStream.SendMsg(request)
}

func overBothCarriers(t *testing.T, test func(t *testing.T)) {
	for _, carrier := range []string{"stream", "rpc"} {
		t.Run(carrier, func(t *testing.T) {
			t.Setenv("TOOLNEXUS_CARRIER", carrier)
			test(t)
		})
	}
}

func TestAnInvocationThatIsOnTheWireAtACutRunsOnce(t *testing.T) {
	overBothCarriers(t, func(t *testing.T) {
		_, caller := shared().connect(t)
		var wire cable
		var attempts atomic.Int32
		failFirstReconnect := onToolRequest(func(*sidecarv1.ServeToolsRequest) error {
			if attempts.Add(1) == 2 {
				return connectionLost
			}
			return nil
		})
		books := openLedger()
		serve(t, wire.connect(t, failFirstReconnect), books.tool())
		ended := wire.swallowRefund(t, caller)

		wire.cut()

		receive(t, ended).isDone(t, "Done: paid 500 on A-1")
		same(t, books.paid(), firstRefund)
	})
}

func TestInvocationsThatWereReadBeforeACutAreCountedAndDoNotRunAgain(t *testing.T) {
	overBothCarriers(t, func(t *testing.T) {
		ctx, caller := shared().connect(t)
		var wire cable
		var reported atomic.Pointer[sidecarv1.BrokenStream]
		var arrived atomic.Int32
		streamIDs := make(chan string, 9)
		client := wire.connect(t,
			onToolRequest(func(request *sidecarv1.ServeToolsRequest) error {
				// Without the claims, only the count keeps the sidecar from sending the invocations again.
				request.RunningInvocationIds = nil
				reported.Store(request.BrokenStream)
				return nil
			}),
			onToolStream(func(message *sidecarv1.ServeToolsResponse) {
				if ready := message.GetReady(); ready != nil {
					streamIDs <- ready.StreamId
				} else if message.GetInvoke() != nil {
					arrived.Add(int32(1 + len(message.MoreInvocations)))
				}
			}))
		books := gatedLedger()
		serve(t, client, books.tool())
		ended := background(ctx, caller, ask(support, "forty"))
		eventually(t, func() bool { return len(books.paid()) == 40 })

		streamID := receive(t, streamIDs)
		// The second stream brings no invocation, and its count starts again.
		for _, read := range []int64{40, 0} {
			wire.cut()
			next := receive(t, streamIDs)
			equal(t, reported.Load().GetStreamId(), streamID)
			equal(t, reported.Load().GetInvocationsRead(), read)
			streamID = next
		}

		close(books.gate)
		receive(t, ended).isDone(t, "Done: "+strings.Repeat("paid 1 on A-1 | ", 39)+"paid 1 on A-1")
		equal(t, arrived.Load(), 40)
		equal(t, len(books.paid()), 40)
	})
}

func TestAnInvocationThatADrainingHostHangsUpOnGoesToAnotherHost(t *testing.T) {
	overBothCarriers(t, func(t *testing.T) {
		ctx, caller := shared().connect(t)
		var wire cable
		refuseDrain := intercept("DrainTools", func(func() error) error { return status.Error(codes.NotFound, "no stream") })
		old, next := gatedLedger(), openLedger()
		host := serve(t, wire.connect(t, refuseDrain), old.tool())
		read := background(ctx, caller, ask(support, "refund"))
		receive(t, old.entered)
		unread := wire.swallowRefund(t, caller)
		serve(t, caller, next.tool())

		drained := drainInBackground(ctx, host)

		receive(t, unread).isDone(t, "Done: paid 500 on A-1")
		wire.cut()
		close(old.gate)
		ok(t, receive(t, drained))
		receive(t, read).isDone(t, "Done: paid 500 on A-1")
		same(t, old.paid(), firstRefund)
		same(t, next.paid(), firstRefund)
	})
}
