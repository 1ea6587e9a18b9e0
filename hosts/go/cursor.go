package sidecar

import (
	"unicode/utf8"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// A cursor knows what a reader has had, so that a stream that is opened again repeats nothing.
type cursor struct {
	sequence int64
	// The unfinished replies, by the id of the handle that is writing each.
	replies map[string]*replyProgress
}

// A replyProgress is how much of one unfinished reply the reader has had. Each part counts its own bytes.
type replyProgress struct {
	text, reasoning bytesSeen
	// The calls are kept by their index in the reply.
	calls map[int32]callProgress
}

type callProgress struct {
	name      string
	arguments bytesSeen
}

type bytesSeen int32

// advance reports whether the event is new, and cuts from a delta the part that is not.
func (c *cursor) advance(event *Event) bool {
	switch kind := event.Kind.(type) {
	case *sidecarv1.Event_TextDelta:
		return c.replyOf(event.HandleId).text.advance(kind.TextDelta)
	case *sidecarv1.Event_ReasoningDelta:
		return c.replyOf(event.HandleId).reasoning.advance(kind.ReasoningDelta)
	case *sidecarv1.Event_CallDelta:
		return c.replyOf(event.HandleId).advanceCall(kind.CallDelta)
	}
	if event.Sequence == 0 {
		return true
	}
	if event.Sequence <= c.sequence {
		return false
	}
	c.sequence = event.Sequence
	if isBetweenReplies(event) {
		delete(c.replies, event.HandleId)
	}
	return true
}

// isBetweenReplies reports an event that never comes in the middle of a reply, so that offsets start at 0 after it.
// That is not true of steered, nor of task_settled, which may be of a queued task while the current one is writing.
func isBetweenReplies(event *Event) bool {
	switch event.Kind.(type) {
	case *sidecarv1.Event_ModelReplied, *sidecarv1.Event_ModelRetried, *sidecarv1.Event_Compacted,
		*sidecarv1.Event_TaskStarted, *sidecarv1.Event_StateChanged:
		return true
	}
	return false
}

func (c *cursor) replyOf(handleID string) *replyProgress {
	if c.replies == nil {
		c.replies = map[string]*replyProgress{}
	}
	if c.replies[handleID] == nil {
		c.replies[handleID] = &replyProgress{calls: map[int32]callProgress{}}
	}
	return c.replies[handleID]
}

// advanceCall counts a delta as new where it brings the call's name, even if it has no new arguments.
func (r *replyProgress) advanceCall(delta *sidecarv1.CallDelta) bool {
	call := r.calls[delta.Index]
	isNew := delta.Arguments != nil && call.arguments.advance(delta.Arguments)
	if delta.Name != "" && delta.Name != call.name {
		call.name = delta.Name
		isNew = true
	}
	r.calls[delta.Index] = call
	return isNew
}

// advance cuts from the delta the bytes that were seen, and reports whether any are left.
func (seen *bytesSeen) advance(delta *sidecarv1.TextDelta) bool {
	had, end := int32(*seen), delta.Offset+int32(len(delta.Text))
	if end <= had {
		delta.Text, delta.Offset = "", had
		return false
	}
	cut := max(0, had-delta.Offset)
	for int(cut) < len(delta.Text) && !utf8.RuneStart(delta.Text[cut]) {
		cut++
	}
	delta.Text, delta.Offset = delta.Text[cut:], delta.Offset+cut
	*seen = bytesSeen(end)
	return true
}
