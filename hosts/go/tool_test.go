package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

func TestWhateverAToolDoesEndsAsOneResult(t *testing.T) {
	const failed, tooLarge = sidecarv1.ErrorCode_ERROR_CODE_TOOL_FAILED, sidecarv1.ErrorCode_ERROR_CODE_TOOL_RESULT_TOO_LARGE
	for name, c := range map[string]struct {
		do   func() (any, error)
		code sidecarv1.ErrorCode
		text string
	}{
		"a struct":      {func() (any, error) { return Refund{"<A>", 1 << 60}, nil }, 0, `{"order":"<A>","cents":1152921504606846976}`},
		"invalid UTF-8": {func() (any, error) { return "a\xffb", nil }, 0, "a\uFFFDb"},
		"an error":      {func() (any, error) { return nil, errors.New("no such order") }, failed, "no such order"},
		"a panic":       {func() (any, error) { panic("secret") }, failed, "the tool failed with an internal error"},
		"Goexit":        {func() (any, error) { runtime.Goexit(); return nil, nil }, failed, "the tool failed with an internal error"},
		"no JSON":       {func() (any, error) { return make(chan int), nil }, failed, "the tool ran, but its output is not JSON"},
		"a bad Request": {func() (any, error) { return sidecar.Pending(&sidecar.Request{DataJson: "["}), nil }, failed, "data_json"},
		"5 MiB":         {func() (any, error) { return strings.Repeat("x", 5<<20), nil }, tooLarge, ""},
		"65 MiB":        {func() (any, error) { return strings.Repeat("x", 65<<20), nil }, failed, "too large"},
	} {
		t.Run(name, func(t *testing.T) {
			_, client := shared().connect(t)
			serve(t, client, sidecar.Func("refund", "", func(context.Context, Refund) (any, error) { return c.do() }))

			ended := run(t, client, ask(support, "refund"))

			ok(t, ended.err)
			equal(t, len(ended.result.ToolCalls), 1)
			equal(t, ended.result.ToolCalls[0].ErrorCode, c.code)
			mentions(t, ended.result.Text, c.text)
			equal(t, strings.Contains(ended.result.String(), "secret"), false)
		})
	}
}

func TestResultsThatAreReadyTogetherShareACallAndABadOneFailsAlone(t *testing.T) {
	for _, bad := range []bool{false, true} {
		t.Run(fmt.Sprint("bad=", bad), func(t *testing.T) {
			var parcels atomic.Int32
			_, client := shared().connect(t, intercept("CompleteToolCalls", func(send func() error) error {
				parcels.Add(1)
				return send()
			}))
			serve(t, client, sidecar.Func("refund", "", func(_ context.Context, refund Refund) (any, error) {
				if bad && refund != firstRefund {
					return sidecar.Pending(&sidecar.Request{DataJson: "["}), nil
				}
				return refund.Order, nil
			}))

			// On a busy machine, two tools may finish too far apart to share a call.
			eventually(t, func() bool {
				ended := run(t, client, ask(support, "twice"))
				ok(t, ended.err)
				mentions(t, ended.result.Text, map[bool]string{false: "Done: A-1 | B-2", true: "Done: A-1 | the tool ran, but"}[bad])
				return parcels.Load() > 0
			})
		})
	}
}

func TestAResultDoesNotWaitForAToolThatIsSlow(t *testing.T) {
	stored := make(chan struct{})
	_, client := shared().connect(t, intercept("CompleteToolCall", func(send func() error) error {
		defer func() { stored <- struct{}{} }()
		return send()
	}))
	serve(t, client, sidecar.Func("refund", "", func(_ context.Context, refund Refund) (string, error) {
		if refund != firstRefund {
			<-stored
		}
		return refund.Order, nil
	}))

	run(t, client, ask(support, "twice")).isDone(t, "Done: A-1 | B-2")
	<-stored
}

func TestALargeIntegerReachesTheToolExactly(t *testing.T) {
	_, client := shared().connect(t)
	serve(t, client, openLedger().tool())

	run(t, client, ask(support, "huge")).isDone(t, "Done: paid 9007199254740993 on A-1")
}

func TestAKeyInAnotherCaseNeverBindsEvenUnderALooseSchema(t *testing.T) {
	_, client := shared().connect(t)
	books := openLedger()
	tool := books.tool()
	tool.InputSchemaJSON = ""
	serve(t, client, tool)

	ended := run(t, client, ask(support, "shouting"))

	ok(t, ended.err)
	mentions(t, ended.result.Text, `unknown key "CENTS"`)
	same(t, books.paid())
}

func TestASuspendedToolIsInvokedAgainWithItsAnswer(t *testing.T) {
	_, client := shared().connect(t)
	serve(t, client, sidecar.Func("refund", "", func(ctx context.Context, _ Refund) (any, error) {
		if answer := sidecar.InvocationOf(ctx).Answer; answer != nil {
			return answer.DataJson, nil
		}
		return sidecar.AuthRequired("https://bank.example/login", ""), nil
	}))
	request := ask(support, "refund")
	request.WaitFor = func(_ context.Context, asked *sidecar.Request) (*sidecar.Answer, error) {
		same(t, []string{asked.Kind, asked.Url}, "authorization", "https://bank.example/login")
		return &sidecar.Answer{Ok: true, DataJson: `{"code":"42"}`}, nil
	}

	run(t, client, request).isDone(t, `Done: {"code":"42"}`)
}

func TestAToolCutShortByItsTimeoutIsNotReportedAsAPlainFailure(t *testing.T) {
	ctx, client := shared().connect(t)
	tool := gatedLedger().tool()
	tool.Timeout = time.Second
	host := serve(t, client, tool)

	ended := run(t, client, ask(support, "refund"))

	ok(t, ended.err)
	equal(t, ended.result.ToolCalls[0].ErrorCode, sidecarv1.ErrorCode_ERROR_CODE_TOOL_TIMEOUT)
	ok(t, host.Drain(ctx))
}

func TestAnInvocationThatArrivesPastItsDeadlineDoesNotRun(t *testing.T) {
	timedOut, cancelled := make(chan struct{}), make(chan struct{})
	ctx, client := shared().connect(t, interceptStream("ServeTools", func(message any) error {
		if response := message.(*sidecarv1.ServeToolsResponse); response.GetInvoke() != nil {
			<-timedOut
		} else if response.GetCancel() != nil {
			close(cancelled)
		}
		return nil
	}))
	books := openLedger()
	tool := books.tool()
	tool.Timeout = time.Second
	host := serve(t, client, tool)

	ok(t, run(t, client, ask(support, "refund")).err)
	close(timedOut)
	receive(t, cancelled)

	ok(t, host.Drain(ctx))
	same(t, books.paid())
}

func TestAnInvocationThatIsLateByThisHostsClockIsLogged(t *testing.T) {
	var logged strings.Builder
	anHourBehind := interceptStream("ServeTools", func(message any) error {
		if invocation := message.(*sidecarv1.ServeToolsResponse).GetInvoke(); invocation != nil {
			invocation.Deadline.Seconds -= 3600
		}
		return nil
	})
	ctx, client := shared().connect(t, anHourBehind, sidecar.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
	books := openLedger()
	tool := books.tool()
	tool.Timeout = time.Second
	host := serve(t, client, tool)

	ended := run(t, client, ask(support, "refund"))

	ok(t, ended.err)
	equal(t, ended.result.ToolCalls[0].ErrorCode, sidecarv1.ErrorCode_ERROR_CODE_TOOL_TIMEOUT)
	ok(t, host.Drain(ctx))
	same(t, books.paid())
	mentions(t, logged.String(), "the clocks of this host and the sidecar may differ")
	mentions(t, logged.String(), "tool="+ended.result.ToolCalls[0].Call.Name)
}

func TestToolConcurrencyHoldsCallsBack(t *testing.T) {
	ctx, client := shared().connect(t, sidecar.WithToolConcurrency(1))
	books := gatedLedger()
	serve(t, client, books.tool())
	ended := background(ctx, client, ask(support, "twice"))
	first := receive(t, books.entered)

	handle := must(client.Inspect(ctx, first.SessionId, first.HandleId))

	mentions(t, handle.WaitingOn, "WAITING_ON_HOST")
	close(books.gate)
	receive(t, ended).isDone(t, "Done: paid 500 on A-1 | paid 700 on B-2")
}

func TestAnInvocationThatIsSentAgainRunsOnce(t *testing.T) {
	resent := make(chan struct{})
	// The second of the reply's two invocations is made a repeat of the first.
	ctx, client := shared().connect(t, interceptStream("ServeTools", func(message any) error {
		if response := message.(*sidecarv1.ServeToolsResponse); response.GetInvoke() != nil {
			response.MoreInvocations[0] = proto.CloneOf(response.GetInvoke())
			close(resent)
		}
		return nil
	}))
	books := gatedLedger()
	host := serve(t, client, books.tool())
	request := ask(support, "twice")
	ended := background(ctx, client, request)
	receive(t, resent)

	ok(t, client.DeleteSession(ctx, request.SessionID))
	receive(t, ended)

	ok(t, host.Drain(ctx))
	equal(t, len(books.paid()), 1)
}

func TestServeNamesTheToolThatItCannotServe(t *testing.T) {
	ctx, client := shared().connect(t)
	refund := openLedger().tool()
	reserved := refund
	reserved.Name = "task"
	for want, tools := range map[string][]sidecar.Tool{
		"no tools":                     nil,
		`two tools have the name`:      {refund, refund},
		"reserved":                     {reserved},
		`"bare" was not made by Func`:  {{Name: "bare"}},
		`"text": its arguments must b`: {sidecar.Func("text", "", func(context.Context, string) (any, error) { return nil, nil })},
	} {
		_, err := client.Serve(ctx, tools...)
		is(t, err, sidecar.ErrInvalidRequest)
		mentions(t, err, want)
	}
}

func TestPendingOfGivesOnlyASuspension(t *testing.T) {
	equal(t, sidecar.PendingOf(sidecar.Pending(&sidecar.Request{Prompt: "Why?"})).Prompt, "Why?")
	equal(t, sidecar.PendingOf(sidecar.AuthRequired("https://bank.example", "Sign in")).Prompt, "Sign in")
	equal(t, sidecar.PendingOf(&sidecar.ToolResult{Outcome: &sidecarv1.ToolResult_Output{Output: "pending"}}), nil)
	equal(t, sidecar.PendingOf(&sidecar.ToolResult{Outcome: &sidecarv1.ToolResult_Error{Error: "pending"}}), nil)
	equal(t, sidecar.PendingOf(nil), nil)
}

func TestAToolAndItsHaltedRunShowTheSameRequest(t *testing.T) {
	_, client := shared().connect(t)
	question := &sidecar.Request{Kind: "question", Prompt: "Which card?"}
	returned := make(chan *sidecar.Request, 1)
	serve(t, client, sidecar.Func("refund", "", func(context.Context, Refund) (*sidecar.ToolResult, error) {
		result := sidecar.Pending(question)
		returned <- sidecar.PendingOf(result)
		return result, nil
	}))

	halted := must(client.Run(patient(t), ask(support, "refund")))

	equal(t, halted.Status, sidecar.RunStatusPending)
	equal(t, halted.Pending.Id, receive(t, returned).Id)
	equal(t, question.Id, "")
	equal(t, sidecar.PendingOf(sidecar.Pending(question)).Id == halted.Pending.Id, false)
	equal(t, sidecar.PendingOf(sidecar.Pending(&sidecar.Request{Id: "mine"})).Id, "mine")
}
