package sidecar_test

import (
	"testing"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

var lowerRefund = &sidecar.Answer{
	Ok: true, ArgumentsJson: `{"order":"A-1","cents":120}`, Message: "Shipping is not refunded", Actor: "ada",
}

func TestAnEditIsWhatRunsAndIsOnRecord(t *testing.T) {
	for name, send := range runOrStream {
		t.Run(name, func(t *testing.T) {
			_, client := shared().connect(t)
			books := openLedger()
			serve(t, client, books.tool())
			request := ask(careful, "refund")
			request.WaitFor = answerWith(lowerRefund)

			ended := send(t, client, request)

			ok(t, ended.err)
			same(t, books.paid(), Refund{"A-1", 120})
			mentions(t, ended.result.Text, lowerRefund.Message)
			record := ended.result.ToolCalls[0]
			equal(t, must(sidecar.Decode[Refund](record.Call.ArgumentsJson)), Refund{"A-1", 120})
			equal(t, len(record.Answers), 1)
			same(t, []string{record.Answers[0].Actor, record.Answers[0].Message}, "ada", lowerRefund.Message)
			asked := transcript(t, client, ended.result)[1].GetReply().ToolCalls[0]
			equal(t, must(sidecar.Decode[Refund](asked.ArgumentsJson)), firstRefund)
		})
	}
}

func TestADeclineTellsTheModelWhy(t *testing.T) {
	ctx, client := shared().connect(t)
	books := openLedger()
	serve(t, client, books.tool())
	request := ask(careful, "refund")
	request.WaitFor = answerWith(&sidecar.Answer{Message: "It was refunded last week"})

	result := must(client.Run(ctx, request))

	equal(t, result.ToolCalls[0].ErrorCode, sidecarv1.ErrorCode_ERROR_CODE_TOOL_DENIED)
	mentions(t, result.Text, "It was refunded last week")
	same(t, books.paid())
}

func TestARefusedAnswerLeavesTheRunPendingAndSaysWhere(t *testing.T) {
	for field, refused := range map[string]*sidecar.Answer{
		"arguments_json": {Ok: true, ArgumentsJson: `{"order":"A-1","cents":"many"}`},
		"data_json":      {Ok: true, DataJson: "[]"},
	} {
		for name, send := range runOrStream {
			t.Run(field+" in "+name, func(t *testing.T) {
				_, client := shared().connect(t)
				books := openLedger()
				serve(t, client, books.tool())

				halted := send(t, client, sidecar.RunRequest{Definition: careful, Prompt: "refund", WaitFor: answerWith(refused)})

				isInvalid(t, halted.err, field)
				equal(t, halted.result.Status, sidecar.RunStatusPending)
				same(t, books.paid())
				run(t, client, sidecar.RunRequest{
					SessionID: halted.result.SessionId, Answer: &sidecar.Answer{Id: halted.result.Pending.Id, Ok: true},
				}).isDone(t, "Done: paid 500 on A-1")
			})
		}
	}
}
