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

func TestARefusedEditLeavesTheRunPendingAndSaysWhere(t *testing.T) {
	ctx, client := shared().connect(t)
	books := openLedger()
	serve(t, client, books.tool())
	misfit := &sidecar.Answer{Ok: true, ArgumentsJson: `{"order":"A-1","cents":"many"}`}

	halted, err := client.Run(ctx, sidecar.RunRequest{Definition: careful, Prompt: "refund", WaitFor: answerWith(misfit)})

	isInvalid(t, err, "arguments_json")
	equal(t, halted.Status, sidecar.RunStatusPending)
	same(t, books.paid())
	run(t, client, sidecar.RunRequest{
		SessionID: halted.SessionId, Answer: &sidecar.Answer{Id: halted.Pending.Id, Ok: true},
	}).isDone(t, "Done: paid 500 on A-1")
}
