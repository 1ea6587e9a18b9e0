package sidecar_test

import (
	"crypto/rand"
	"testing"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// prompts gives what the user said in the transcript of a run's handle.
func prompts(t *testing.T, client *sidecar.Client, result *sidecar.RunResult) (said []string) {
	for _, entry := range transcript(t, client, result) {
		if input := entry.GetInput(); input != nil {
			said = append(said, input.Prompt)
		}
	}
	return said
}

func TestImportedHistoryStartsAHandleOnceAndRunsNoCall(t *testing.T) {
	ctx, client := shared().connect(t, loseFirstAnswer("Run"))
	books := openLedger()
	serve(t, client, books.tool())
	call, file := &sidecar.ToolCall{Id: "mine-1", Name: "refund", ArgumentsJson: "{}"}, pdf(100)
	entries := []*sidecar.Entry{
		sidecar.InputEntry("old", file),
		sidecar.ReplyEntry("", call),
		sidecar.ToolEntry(call, sidecar.Output("paid")),
		sidecar.ReplyEntry("It is paid"),
	}
	request := ask(&sidecar.Agent{Name: "echo", Tools: []string{"refund"}}, "new")

	request.History = &sidecar.History{Entries: entries[:2]}
	isInvalid(t, run(t, client, request).err, "history")
	request.History = &sidecar.History{Entries: entries}
	result := must(client.Run(ctx, request))

	equal(t, result.HandleId, "root/echo.1")
	same(t, prompts(t, client, result), "old", "new")
	kept := transcript(t, client, result)
	equal(t, kept[0].GetInput().Attachments[0].Digest, digestOf(file))
	same(t, []string{kept[2].GetTool().Result.GetOutput(), kept[3].GetReply().Text}, "paid", "It is paid")
	same(t, books.paid())
}

func TestAForkBranchesAndItsHandleIDContinuesIt(t *testing.T) {
	ctx, client := shared().connect(t)
	request := ask(echo, "one")
	must(client.Run(ctx, request))
	request.Prompt = "two"
	source := must(client.Run(ctx, request))

	request.Prompt = "two, edited"
	request.History = &sidecar.History{Fork: &sidecar.Fork{HandleId: source.HandleId, BeforeTask: source.Task}}
	branch := must(client.Run(ctx, request))
	const refund = `{"order": "A-1", "cents": 500}`
	typed, _, err := sidecar.RunAs[Refund](ctx, client, sidecar.RunRequest{
		SessionID: branch.SessionId, HandleID: branch.HandleId, Prompt: refund,
	})

	ok(t, err)
	equal(t, typed, firstRefund)
	same(t, prompts(t, client, source), "one", "two")
	same(t, prompts(t, client, branch), "one", "two, edited", refund)
	request.History.Fork.HandleId = "root/echo.9"
	is(t, run(t, client, request).err, sidecar.ErrNotFound)
}

func TestSpawnForksIntoAnotherSession(t *testing.T) {
	ctx, client := shared().connect(t)
	ok(t, client.PutAgent(ctx, echo))
	source := must(client.Run(ctx, ask(echo, "one")))

	handle := must(client.Spawn(ctx, &sidecarv1.SpawnRequest{
		SessionId: rand.Text(), Agent: "echo",
		History: &sidecar.History{Fork: &sidecar.Fork{SessionId: source.SessionId, HandleId: source.HandleId}},
	}))

	copied := must(client.Run(ctx, sidecar.RunRequest{SessionID: handle.SessionId, HandleID: handle.Id, Prompt: "two"}))
	same(t, prompts(t, client, copied), "one", "two")
}

func TestARunOnAHandleIDGoesOnThereAfterAnApproval(t *testing.T) {
	ctx, client := shared().connect(t)
	serve(t, client, openLedger().tool())
	ok(t, client.PutAgent(ctx, careful))
	spawn := &sidecarv1.SpawnRequest{SessionId: rand.Text(), Agent: "support"}
	must(client.Spawn(ctx, spawn))
	second := must(client.Spawn(ctx, spawn))

	ended := run(t, client, sidecar.RunRequest{SessionID: spawn.SessionId, HandleID: second.Id, Prompt: "refund", WaitFor: approveAll})

	ended.isDone(t, "Done: paid 500 on A-1")
	equal(t, ended.result.HandleId, second.Id)
}

func TestARetryGoesOnWithoutPayingAgain(t *testing.T) {
	for name, send := range runOrStream {
		t.Run(name, func(t *testing.T) {
			ctx, client := shared().connect(t, loseFirstAnswer("Run"))
			books := openLedger()
			serve(t, client, books.tool())
			request := ask(&sidecar.Agent{Name: "support", Tools: []string{"refund"}, Budget: &sidecar.Budget{MaxTurns: new(int32(1))}}, "refund")
			equal(t, must(client.Run(ctx, request)).Limit, sidecar.LimitMaxTurns)

			request.Retry = true
			isInvalid(t, send(t, client, request).err, "retry")
			request.Prompt = ""
			ended := send(t, client, request)

			ended.isDone(t, "Done: paid 500 on A-1")
			equal(t, ended.result.Task, 2)
			same(t, books.paid(), firstRefund)
			same(t, prompts(t, client, ended.result), "refund")
			isInvalid(t, send(t, client, request).err, "retry")
		})
	}
}

func TestAWakeRetriesThePromptThatABudgetStopped(t *testing.T) {
	ctx, client := shared().connect(t, loseFirstAnswer("Wake"))
	ok(t, client.PutAgent(ctx, echo))
	session := must(client.CreateSession(ctx, nil))
	handle := must(client.Spawn(ctx, &sidecarv1.SpawnRequest{SessionId: session, Agent: "echo"})).Id
	allow := func(tokens int64) {
		must(client.UpdateSession(ctx, &sidecarv1.UpdateSessionRequest{SessionId: session, Budget: &sidecar.Budget{MaxTokens: &tokens}}))
	}
	allow(0)
	equal(t, must(client.Run(ctx, sidecar.RunRequest{SessionID: session, HandleID: handle, Prompt: "hi"})).Limit, sidecar.LimitMaxTokens)

	allow(1000)
	woken := must(client.Wake(ctx, &sidecarv1.WakeRequest{SessionId: session, HandleId: handle, Retry: true}))

	equal(t, woken.Task, 2)
	equal(t, must(client.Wait(ctx, &sidecarv1.WaitRequest{SessionId: session, HandleId: handle})).Text, "hi")
}
