package sidecar_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// cuts gives a function that fails the first n times that it is told to, and the count of those times.
func cuts(n int32) (func(now bool) error, *atomic.Int32) {
	var made atomic.Int32
	return func(now bool) error {
		if !now || made.Load() == n {
			return nil
		}
		made.Add(1)
		return connectionLost
	}, &made
}

func decoded[M any, P interface {
	*M
	proto.Message
}](frame *sidecarv1.SidecarFrame) P {
	message := P(new(M))
	check(proto.Unmarshal(frame.Message, message))
	return message
}

func TestACutStreamLosesAndRepeatsNoEventOrText(t *testing.T) {
	deltas := 0
	cut, made := cuts(3)
	ctx, client, r := tapped(t, &tap{fromSidecar: func(method string, frame *sidecarv1.SidecarFrame) error {
		if method != "StreamRun" {
			return nil
		}
		for _, event := range decoded[sidecarv1.StreamRunResponse](frame).Events {
			if event.GetTextDelta() != nil {
				deltas++
				return cut(deltas%2 == 0)
			}
		}
		return nil
	}})
	request := ask(talker, "go")
	must(client.CreateSession(ctx, &sidecarv1.CreateSessionRequest{SessionId: request.SessionID}))
	var watched []int64
	var watching sync.WaitGroup
	watching.Go(func() {
		for event := range client.Watch(ctx, &sidecarv1.WatchRequest{SessionId: request.SessionID}) {
			watched = append(watched, event.GetSequence())
		}
	})
	var reader reader

	for update, err := range client.Stream(ctx, request) {
		reader.take(t, update, err)
	}

	reader.sawOneWholeReply(t)
	equal(t, made.Load() > 0 && reader.text != "", true)
	ok(t, client.CloseHandle(ctx, &sidecarv1.CloseHandleRequest{SessionId: request.SessionID}))
	watching.Wait()
	equal(t, int64(len(watched)), must(client.Inspect(ctx, request.SessionID, "")).Sequence)
	for i, sequence := range watched {
		equal(t, sequence, int64(i+1))
	}
	equal(t, r.carries.Load(), made.Load()+1)
}

func TestACutStreamLosesAndRepeatsNoInvocationOrResult(t *testing.T) {
	for _, lost := range []string{"the run", "the invocation", "the result", "the result's answer", "the run's answer"} {
		t.Run(lost, func(t *testing.T) {
			cut, made := cuts(1)
			wire := &tap{
				fromHost: func(method string, _ *sidecarv1.HostFrame) error {
					return cut(lost == "the run" && method == "Run" ||
						lost == "the result" && strings.HasPrefix(method, "CompleteToolCall"))
				},
				fromSidecar: func(method string, frame *sidecarv1.SidecarFrame) error {
					if method == "ServeTools" {
						return cut(lost == "the invocation" && decoded[sidecarv1.ServeToolsResponse](frame).GetInvoke() != nil)
					}
					return cut(lost == "the run's answer" && method == "Run" ||
						lost == "the result's answer" && strings.HasPrefix(method, "CompleteToolCall"))
				},
			}
			t.Setenv("TOOLNEXUS_CARRIER", "")
			r := &relay{carry: wire.carry}
			books := openLedger()
			_, client := through(t, r)
			serve(t, client, books.tool())

			ended := run(t, client, ask(support, "twice"))

			ended.isDone(t, "Done: paid 500 on A-1 | paid 700 on B-2")
			equal(t, ended.result.Task, 1)
			equal(t, len(books.paid()), 2)
			equal(t, made.Load(), 1)
			equal(t, r.carries.Load(), 2)
		})
	}
}

func TestAKillOfTheSidecarLosesAndRepeatsNothingOnTheStream(t *testing.T) {
	t.Setenv("TOOLNEXUS_CARRIER", "")
	d := started(t, "")
	ctx, client := d.connect(t)
	running, finishing := gatedLedger(), gatedLedger()
	tool := sidecar.Func("refund", "", func(ctx context.Context, refund Refund) (string, error) {
		return map[string]*ledger{"A-1": running, "B-2": finishing}[refund.Order].pay(ctx, refund)
	})
	tool.Timeout = 5 * patience
	serve(t, client, tool)
	ended := background(ctx, client, ask(support, "twice"))
	receive(t, running.entered)
	receive(t, finishing.entered)
	restart := sync.OnceFunc(func() {
		d.kill()
		close(finishing.gate)
		d.start()
		eventually(t, func() bool { return hostsOf(client, "refund") == 1 })
		close(running.gate)
	})
	var reader reader

	for update, err := range client.Stream(ctx, ask(talker, "go")) {
		reader.take(t, update, err)
		if reader.text != "" {
			restart()
		}
	}

	reader.sawOneWholeReply(t)
	receive(t, ended).isDone(t, "Done: paid 500 on A-1 | paid 700 on B-2")
	same(t, append(running.paid(), finishing.paid()...), firstRefund, Refund{"B-2", 700})
}

func TestAnInterruptWithoutAKeyIsNotSentAgainAfterACut(t *testing.T) {
	cut, made := cuts(2)
	ctx, client, _ := tapped(t, &tap{fromHost: func(method string, _ *sidecarv1.HostFrame) error {
		return cut(method == "Interrupt")
	}})

	err := client.Interrupt(ctx, &sidecarv1.InterruptRequest{SessionId: "any", HandleId: "root/stuck.1"})

	is(t, err, sidecar.ErrUnavailable)
	equal(t, made.Load(), 1)
}
