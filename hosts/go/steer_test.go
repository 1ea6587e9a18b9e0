package sidecar_test

import (
	"context"
	"errors"
	"testing"
	"time"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// steering gives the request that steers the conversation of another. The scripted model answers it with "Steered".
func steering(request sidecar.RunRequest) sidecar.RunRequest {
	request.Prompt, request.IfBusy = "instead", sidecarv1.IfBusy_IF_BUSY_STEER
	return request
}

// awaitSteered returns once the sidecar has given the steering prompt to the session's task.
func awaitSteered(t *testing.T, client *sidecar.Client, sessionID string) {
	t.Helper()
	for event, err := range client.Watch(patient(t), &sidecarv1.WatchRequest{SessionId: sessionID}) {
		if ok(t, err); event.GetSteered().GetPrompt() == "instead" {
			return
		}
	}
	t.Fatal("the session closed before it was steered")
}

func TestASteeringRunSharesTheResultOfItsTask(t *testing.T) {
	ctx, client := shared().connect(t)
	_, steerer := shared().connect(t, loseFirstAnswer("Run"))
	books := gatedLedger()
	serve(t, client, books.tool())
	request := ask(support, "refund")
	ended := background(ctx, client, request)
	receive(t, books.entered)

	steered := background(ctx, steerer, steering(request))
	awaitSteered(t, client, request.SessionID)
	close(books.gate)

	for _, ending := range []ending{receive(t, ended), receive(t, steered)} {
		ending.isDone(t, "Steered")
		equal(t, ending.result.Task, 1)
		same(t, prompts(t, client, ending.result), "refund", "instead")
	}
}

func TestASteeringRunThatGivesUpLeavesItsTaskRunning(t *testing.T) {
	for name, giveUp := range map[string]func(*testing.T, *sidecar.Client, sidecar.RunRequest){
		"cancelled": func(t *testing.T, client *sidecar.Client, request sidecar.RunRequest) {
			ctx, cancel := context.WithCancel(patient(t))
			steered := background(ctx, client, request)
			awaitSteered(t, client, request.SessionID)
			cancel()
			equal(t, receive(t, steered).err, context.Canceled)
		},
		"timed out": func(t *testing.T, client *sidecar.Client, request sidecar.RunRequest) {
			request.Timeout = 50 * time.Millisecond
			err := run(t, client, request).err
			is(t, err, sidecar.ErrRunTimeout)
			equal(t, errors.Is(err, sidecar.ErrStillRunning), false)
		},
		"left": func(t *testing.T, client *sidecar.Client, request sidecar.RunRequest) {
			for _, err := range client.Stream(patient(t), request) {
				ok(t, err)
				break
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, client := shared().connect(t)
			books := gatedLedger()
			serve(t, client, books.tool())
			request := ask(support, "refund")
			ended := background(ctx, client, request)
			receive(t, books.entered)
			began := time.Now()

			giveUp(t, client, steering(request))

			// A run that waited to hear of an interrupt would take five seconds.
			equal(t, time.Since(began) < 5*time.Second, true)
			close(books.gate)
			receive(t, ended).isDone(t, "Steered")
		})
	}
}

func TestASteeringRunAnswersForItsTaskButNeverTimesItOut(t *testing.T) {
	ctx, client := shared().connect(t)
	books := gatedLedger()
	serve(t, client, books.tool())
	request := ask(careful, "refund")
	equal(t, must(client.Run(ctx, request)).Status, sidecar.RunStatusPending)
	request = steering(request)
	request.WaitFor, request.Timeout = approveAll, 2*time.Second

	is(t, run(t, client, request).err, sidecar.ErrRunTimeout)

	receive(t, books.entered)
	close(books.gate)
	equal(t, settled(t, client, request).Text, "Steered")
}

func TestASteeringRunWithNothingToSteerIsAnOrdinaryRun(t *testing.T) {
	ctx, client := shared().connect(t)
	books := gatedLedger()
	serve(t, client, books.tool())
	request := ask(careful, "refund")
	request.IfBusy, request.WaitFor = sidecarv1.IfBusy_IF_BUSY_STEER, approveAll
	running, cancel := context.WithCancel(ctx)
	ended := background(running, client, request)
	receive(t, books.entered)

	cancel()

	is(t, receive(t, ended).err, context.Canceled)
	equal(t, settled(t, client, request).Status, sidecar.TaskStatusInterrupted)
	close(books.gate)
	stream(t, client, request).isDone(t, "Done: paid 500 on A-1")
}
