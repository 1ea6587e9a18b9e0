package sidecar

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

func TestACursorPassesOnlyWhatIsNew(t *testing.T) {
	const whole, dropped = "whole", "dropped"
	var seen cursor

	for _, step := range [][2]string{
		// Each part of a reply, and each handle, has offsets of its own.
		{`reasoning_delta {text: "größer"}`, whole},
		{`text_delta {text: "one"}`, whole},
		{`handle_id: "other" reasoning_delta {text: "a"}`, whole},
		{`call_delta {name: "a"}`, whole},
		{`call_delta {index: 1 arguments {text: "{"}}`, whole},
		{`call_delta {index: 2 name: "c" arguments {text: "{"}}`, whole},
		// These events come in the middle of a reply.
		{`sequence: 1 steered {}`, whole},
		{`sequence: 2 task_settled {}`, whole},
		// The stream is opened again, and starts with the reply so far.
		{`sequence: 1 steered {}`, dropped},
		{`reasoning_delta {text: "größer als"}`, `reasoning_delta {text: " als" offset: 8}`},
		{`text_delta {text: "one"}`, dropped},
		{`call_delta {name: "a" arguments {}}`, dropped},
		{`call_delta {index: 1 name: "b" arguments {text: "{"}}`, `call_delta {index: 1 name: "b" arguments {offset: 1}}`},
		{`call_delta {index: 2 name: "c" arguments {text: "{}"}}`, `call_delta {index: 2 name: "c" arguments {text: "}" offset: 1}}`},
		// A gap is passed on as it is.
		{`reasoning_delta {text: "far" offset: 99}`, whole},
		// The next model request starts every part of that handle's reply again.
		{`sequence: 3 compacted {}`, whole},
		{`reasoning_delta {text: "x"}`, whole},
		{`call_delta {name: "a"}`, whole},
		{`handle_id: "other" reasoning_delta {text: "a"}`, dropped},
		{`sequence: 4 task_started {}`, whole},
		{`reasoning_delta {text: "x"}`, whole},
	} {
		parse := func(text string) *Event {
			event := &Event{}
			if err := prototext.Unmarshal([]byte(text), event); err != nil {
				t.Fatal(err)
			}
			return event
		}
		event, want := parse(step[0]), step[1]
		if want == whole {
			want = step[0]
		}

		isNew := seen.advance(event)

		if isNew == (want == dropped) || (isNew && !proto.Equal(event, parse(want))) {
			t.Fatalf("%s became %v (new: %t), want %s", step[0], event, isNew, want)
		}
	}
}
