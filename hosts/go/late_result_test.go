package sidecar_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

func TestAnOutputAfterACancelIsDeliveredAndAnErrorIsNot(t *testing.T) {
	for name, failure := range map[string]error{"an output": nil, "an error": errors.New("connection closed")} {
		t.Run(name, func(t *testing.T) {
			var deliveries atomic.Int32
			ctx, client := shared().connect(t, intercept("CompleteToolCall", func(send func() error) error {
				deliveries.Add(1)
				return send()
			}))
			stubborn := newStubbornTool()
			host := serve(t, client, stubborn.tool())
			request := askExactly(t, client, "refund")
			background(ctx, client, request)
			receive(t, stubborn.entered)
			interruptRun(t, client, request)
			receive(t, stubborn.stopped)
			request.Prompt = "instead"
			haltedOnOutcome(t, client, request)

			stubborn.finish <- failure
			ok(t, host.Drain(ctx))

			if failure == nil {
				equal(t, settled(t, client, request).Status, sidecar.TaskStatusDone)
			} else {
				equal(t, deliveries.Load(), 0)
				equal(t, len(must(client.Inspect(ctx, request.SessionID, "root/support.1")).OpenRequests), 1)
			}
		})
	}
}

func TestAnOutputAfterADrainThatWasCutShortIsDelivered(t *testing.T) {
	ctx, client := shared().connect(t)
	stubborn := newStubbornTool()
	host := serve(t, client, stubborn.tool())
	ended := background(ctx, client, askExactly(t, client, "refund"))
	receive(t, stubborn.entered)
	over, cancel := context.WithCancel(ctx)
	cancel()
	is(t, host.Drain(over), context.Canceled)
	receive(t, stubborn.stopped)

	stubborn.finish <- nil

	ok(t, host.Wait())
	receive(t, ended).isDone(t, "Done: paid late")
}

func TestAFailureThatMayFollowAnEffectAsksForTheOutcome(t *testing.T) {
	returning := func(out any, err error) sidecar.Tool {
		return sidecar.Func("refund", "", func(context.Context, Refund) (any, error) { return out, err })
	}
	for name, tool := range map[string]sidecar.Tool{
		"it says so":       unsureTool(),
		"a panic":          sidecar.Func("refund", "", func(context.Context, Refund) (any, error) { panic("secret") }),
		"no JSON":          returning(make(chan int), nil),
		"a refused result": returning(sidecar.Output("paid", &sidecar.Attachment{Digest: strings.Repeat("0", 64)}), nil),
	} {
		t.Run(name, func(t *testing.T) {
			ctx, client := shared().connect(t)
			serve(t, client, tool)

			haltedOnOutcome(t, client, askExactly(t, client, "refund"))

			record := must(client.Run(ctx, ask(support, "refund"))).ToolCalls[0]
			equal(t, record.Result.ErrorKind, "outcome_unknown")
		})
	}
	t.Run("a plain error does not", func(t *testing.T) {
		ctx, client := shared().connect(t)
		serve(t, client, returning(nil, errors.New("no such order")))

		result := must(client.Run(ctx, askExactly(t, client, "refund")))

		equal(t, result.Status, sidecar.RunStatusDone)
		equal(t, result.ToolCalls[0].ErrorCode, sidecarv1.ErrorCode_ERROR_CODE_TOOL_FAILED)
	})
}
