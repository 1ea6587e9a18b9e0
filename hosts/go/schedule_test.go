package sidecar_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

func TestAScheduleFiresOnceThoughItsAnswerIsLostAfterItFired(t *testing.T) {
	ctx, other := shared().connect(t)
	chat := must(other.Run(ctx, ask(echo, "hi")))
	inspect := func() *sidecar.Handle { return must(other.Inspect(ctx, chat.SessionId, chat.HandleId)) }
	_, client := shared().connect(t, loseFirstAnswer("PutSchedule"), intercept("PutSchedule", func(send func() error) error {
		defer eventually(t, func() bool { return inspect().Task >= 2 })
		return send()
	}))

	ok(t, client.PutSchedule(ctx, &sidecarv1.PutScheduleRequest{
		SessionId: chat.SessionId, HandleId: chat.HandleId, Schedule: &sidecar.Schedule{Name: "now", Prompt: "remind"},
	}))

	equal(t, must(client.Wait(ctx, &sidecarv1.WaitRequest{SessionId: chat.SessionId, HandleId: chat.HandleId})).Text, "remind")
	handle := inspect()
	equal(t, handle.Task, 2)
	equal(t, len(handle.Schedules), 0)
}

func TestAScheduleIsReplacedAndDeletedByItsName(t *testing.T) {
	ctx, client := shared().connect(t, loseFirstAnswer("DeleteSchedule"))
	chat := must(client.Run(ctx, ask(echo, "hi")))
	schedules := func() []*sidecar.Schedule { return must(client.Inspect(ctx, chat.SessionId, chat.HandleId)).Schedules }
	put := &sidecarv1.PutScheduleRequest{
		SessionId: chat.SessionId, HandleId: chat.HandleId,
		Schedule: &sidecar.Schedule{Name: "later", Time: timestamppb.New(time.Now().Add(time.Hour))},
	}
	isInvalid(t, client.PutSchedule(ctx, put), "schedule.prompt")

	for _, prompt := range []string{"first", "second"} {
		put.Schedule.Prompt = prompt
		ok(t, client.PutSchedule(ctx, put))
		equal(t, len(schedules()), 1)
		equal(t, schedules()[0].Prompt, prompt)
	}
	ok(t, client.DeleteSchedule(ctx, chat.SessionId, chat.HandleId, "later"))

	equal(t, len(schedules()), 0)
}
