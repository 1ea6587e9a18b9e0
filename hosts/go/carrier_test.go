package sidecar_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

func TestOneStreamCarriesRunsEventsInvocationsAndResults(t *testing.T) {
	wire := &tap{}
	ctx, client, r := tapped(t, wire)
	equal(t, r.carries.Load(), 0)
	host := must(client.Serve(ctx, openLedger().tool()))
	request := withModel(ask(support, "refund"))

	run(t, client, request).isDone(t, "Done: paid 500 on A-1")
	stream(t, client, ask(echo, "hi")).isDone(t, "hi")
	ok(t, firstError(client.Watch(ctx, &sidecarv1.WatchRequest{SessionId: request.SessionID})))
	ok(t, client.DeleteSession(ctx, request.SessionID))
	ok(t, host.Drain(ctx))

	same(t, wire.carried(), "CompleteToolCall", "DeleteSession", "DrainTools", "Run", "ServeTools", "StreamRun", "Watch")
	same(t, r.takeCalls())
	equal(t, r.carries.Load(), 1)
}

func TestCallsThatBeginTogetherShareOneOpening(t *testing.T) {
	ctx, client, r := tapped(t, &tap{})
	var endings []<-chan ending

	// Together these prompts fill several messages.
	prompt := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 60<<10)) }
	for i := range 40 {
		endings = append(endings, background(ctx, client, ask(echo, prompt(i))))
	}

	for i, ended := range endings {
		receive(t, ended).isDone(t, prompt(i))
	}
	same(t, r.takeCalls())
	equal(t, r.carries.Load(), 1)
}

func TestCancellingOneCarriedCallLeavesTheOthers(t *testing.T) {
	wire := &tap{}
	ctx, client, r := tapped(t, wire)
	books := gatedLedger()
	serve(t, client, books.tool())
	kept := background(ctx, client, ask(support, "refund"))
	receive(t, books.entered)
	attached, detached := ask(stuck, "go"), ask(stuck, "go")
	detached.Detach = true
	unwanted, cancel := context.WithCancel(ctx)
	interrupted, left := background(unwanted, client, attached), background(unwanted, client, detached)
	awaitWaiting(t, client, attached, sidecarv1.WaitingOn_WAITING_ON_MODEL)
	awaitWaiting(t, client, detached, sidecarv1.WaitingOn_WAITING_ON_MODEL)

	cancel()
	brief, stop := context.WithTimeout(ctx, 200*time.Millisecond)
	defer stop()
	_, err := client.Wait(brief, &sidecarv1.WaitRequest{SessionId: detached.SessionID, HandleId: "root/stuck.1"})

	equal(t, err, context.DeadlineExceeded)
	is(t, receive(t, interrupted).err, context.Canceled)
	equal(t, receive(t, left).err, context.Canceled)
	equal(t, settled(t, client, attached).Status, sidecar.TaskStatusInterrupted)
	eventually(t, func() bool { return wire.count(&wire.cancels, "Run") > 0 })
	close(books.gate)
	receive(t, kept).isDone(t, "Done: paid 500 on A-1")
	equal(t, r.carries.Load(), 1)
}

func TestAReaderThatStopsDelaysNoOtherAndLaterGetsEverything(t *testing.T) {
	var window int
	wire := &tap{ready: func(ready *sidecarv1.CarrierReady) { window = int(ready.WindowBytes) }}
	ctx, client, r := tapped(t, wire)
	request := ask(echo, "hi")
	run(t, client, request).isDone(t, "hi")
	request.Prompt = strings.Repeat("x", 60<<10)
	var last int64

	for event, err := range client.Watch(ctx, &sidecarv1.WatchRequest{SessionId: request.SessionID}) {
		ok(t, err)
		last++
		equal(t, event.Sequence, last)
		if last > 1 {
			continue
		}
		// The loop reads nothing while the session's events grow to several windows.
		for range 20 {
			stream(t, client, request).isDone(t, request.Prompt)
		}
		ok(t, client.CloseHandle(ctx, &sidecarv1.CloseHandleRequest{SessionId: request.SessionID}))
		equal(t, wire.count(&wire.credited, "Watch"), 0)
		equal(t, wire.count(&wire.sent, "Watch") < 2*window, true)
	}

	equal(t, last, must(client.Inspect(ctx, request.SessionID, "")).Sequence)
	equal(t, wire.count(&wire.sent, "Watch") > 4*window, true)
	equal(t, r.carries.Load(), 1)
}

func TestErrorsAreTheSameOnBothCarriers(t *testing.T) {
	d := started(t, tokens)
	busy := ask(stuck, "go")
	busy.IfBusy = sidecarv1.IfBusy_IF_BUSY_REJECT
	failures := func(carrier string) []error {
		t.Setenv("TOOLNEXUS_CARRIER", carrier)
		ctx, client := d.connect(t, sidecar.WithToken("host-token-0123456789"))
		_, watcher := d.connect(t, sidecar.WithToken("watch-token-0123456789"))
		if _, err := client.Inspect(ctx, busy.SessionID, ""); errors.Is(err, sidecar.ErrNotFound) {
			background(ctx, client, busy)
			awaitWaiting(t, client, busy, sidecarv1.WaitingOn_WAITING_ON_MODEL)
		}
		unscripted := sidecar.RunRequest{
			Definition: &sidecar.Agent{Name: "unscripted"}, Prompt: "go", SessionID: "failed", IdempotencyKey: "once",
		}
		return []error{
			errorOf(client.Inspect(ctx, "größer-100%", "")),
			errorOf(client.Inspect(ctx, "missing", "")),
			firstError(client.Watch(ctx, &sidecarv1.WatchRequest{SessionId: "missing"})),
			client.PutAgent(ctx, &sidecar.Agent{Name: "no spaces"}),
			run(t, client, busy).err,
			run(t, client, unscripted).err,
			stream(t, client, unscripted).err,
			run(t, client, ask(echo, "not UTF-8: \xff")).err,
			stream(t, client, ask(echo, "not UTF-8: \xff")).err,
			run(t, watcher, sidecar.RunRequest{Definition: echo, Prompt: "hi"}).err,
			errorOf(watcher.Serve(ctx, openLedger().tool())),
		}
	}

	plain, carried := failures("rpc"), failures("stream")

	for i := range plain {
		want, failed := errors.AsType[*sidecar.Error](plain[i])
		equal(t, failed, true)
		is(t, carried[i], want.Code)
		equal(t, carried[i].Error(), want.Error())
		equal(t, status.Code(carried[i]), status.Code(want))
		gotDetails, wantDetails := status.Convert(carried[i]).Details(), status.Convert(want).Details()
		equal(t, len(gotDetails), len(wantDetails))
		for j := range wantDetails {
			equal(t, proto.Equal(gotDetails[j].(proto.Message), wantDetails[j].(proto.Message)), true)
		}
	}
}

func TestCloseEndsTheStreamItsCallsAndItsGoroutines(t *testing.T) {
	carrierGoroutines := func() int {
		stacks := make([]byte, 16<<20)
		return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "hosts/go.(*carrier")
	}
	eventually(t, func() bool { return carrierGoroutines() == 0 })
	ctx, idle, _ := tapped(t, &tap{})
	_, working, _ := tapped(t, &tap{})
	_, refused := through(t, &relay{old: true})
	run(t, idle, ask(echo, "hi")).isDone(t, "hi")
	run(t, refused, ask(echo, "hi")).isDone(t, "hi")
	request := ask(stuck, "go")
	ended := background(ctx, working, request)
	awaitWaiting(t, idle, request, sidecarv1.WaitingOn_WAITING_ON_MODEL)
	equal(t, carrierGoroutines() > 0, true)

	var closing sync.WaitGroup
	for _, client := range []*sidecar.Client{idle, working, refused} {
		closing.Go(func() { client.Close() })
	}
	closing.Wait()

	is(t, receive(t, ended).err, sidecar.ErrClientClosed)
	is(t, idle.DeleteSession(ctx, rand.Text()), sidecar.ErrClientClosed)
	eventually(t, func() bool { return carrierGoroutines() == 0 })
}
