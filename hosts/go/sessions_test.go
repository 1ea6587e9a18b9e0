package sidecar_test

import (
	"crypto/rand"
	"slices"
	"testing"

	sidecar "toolnexus-sidecar/hosts/go"
	"toolnexus-sidecar/hosts/go/sidecarv1"
)

func TestAListingFindsEverySessionOfALabelWhileTheyAreErased(t *testing.T) {
	pages := 0
	ctx, client := shared().connect(t, loseFirstAnswer("ListSessions"), intercept("ListSessions", func(send func() error) error {
		pages++
		return send()
	}))
	request := &sidecarv1.ListSessionsRequest{Labels: map[string]string{"customer": rand.Text()}, PageSize: 2}
	var made, found []string
	for range 5 {
		made = append(made, must(client.CreateSession(ctx, &sidecarv1.CreateSessionRequest{Labels: request.Labels})))
	}
	must(client.CreateSession(ctx, nil))

	for session, err := range client.ListSessions(ctx, request) {
		ok(t, err)
		found = append(found, session.Id)
		ok(t, client.DeleteSession(ctx, session.Id))
	}

	same(t, slices.Sorted(slices.Values(found)), slices.Sorted(slices.Values(made))...)
	equal(t, pages, 3+1)
	equal(t, request.PageToken, "")
}

func TestAListingEndsWithItsLoopOrOneError(t *testing.T) {
	ctx, client := shared().connect(t)
	must(client.CreateSession(ctx, nil))
	must(client.CreateSession(ctx, nil))
	var errs []error

	for _, err := range client.ListSessions(ctx, nil) {
		errs = append(errs, err)
		break
	}
	for _, err := range client.ListSessions(ctx, &sidecarv1.ListSessionsRequest{PageToken: "not a token"}) {
		errs = append(errs, err)
	}

	equal(t, len(errs), 2)
	ok(t, errs[0])
	isInvalid(t, errs[1], "page_token")
}

func TestAnUpdateChangesOnlyTheLabelsThatItNames(t *testing.T) {
	ctx, client := shared().connect(t, loseFirstAnswer("UpdateSession"))
	id := must(client.CreateSession(ctx, &sidecarv1.CreateSessionRequest{Labels: map[string]string{"user": "u", "draft": "yes"}}))

	session := must(client.UpdateSession(ctx, &sidecarv1.UpdateSessionRequest{
		SessionId: id, SetLabels: map[string]string{"title": "Refunds"}, RemoveLabels: []string{"draft"},
	}))

	mentions(t, session.Labels, "map[title:Refunds user:u]")
	_, err := client.UpdateSession(ctx, &sidecarv1.UpdateSessionRequest{SessionId: rand.Text()})
	is(t, err, sidecar.ErrNotFound)
}
