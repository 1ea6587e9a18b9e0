package sidecar

import "encoding/json"

// askedAbout gives the invocation whose outcome a Request asks for, without its SessionId and Labels. It gives nil for
// any other Request, also for one that a tool has given the kind "outcome" for its own ends.
func askedAbout(request *Request) *Invocation {
	// A map, since the fields of a struct would also match keys in another case.
	var data map[string]json.RawMessage
	if request.GetKind() != "outcome" || json.Unmarshal([]byte(request.DataJson), &data) != nil {
		return nil
	}
	name, id, args := stringIn(data["name"]), stringIn(data["invocationId"]), data["args"]
	if name == "" || id == "" || args == nil {
		return nil
	}
	return &Invocation{
		Id:       id,
		Call:     &ToolCall{Id: request.CallId, Name: name, ArgumentsJson: string(args)},
		HandleId: request.HandleId,
	}
}

// stringIn gives "" for anything but a JSON string.
func stringIn(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return ""
	}
	return text
}

// An Outcome is what [Tool.LookUp] found: [TookEffect] or [NoEffect]. The zero value says that it is not known yet.
type Outcome struct {
	known, tookEffect bool
	output            string
}

// TookEffect is the Outcome of an invocation that took effect. The model reads output as the call's result: a string as
// it is, and any other value as JSON.
func TookEffect(output any) Outcome {
	result, err := resultOf(output)
	if err != nil {
		return tookEffectWithoutOutput(err)
	}
	return Outcome{known: true, tookEffect: true, output: result.GetOutput()}
}

// NoEffect is the Outcome of an invocation that took no effect and no longer can, so the model may make the call again.
// Another process may still be running it. So fence its id first, as with a row under the unique key that the tool
// would insert.
func NoEffect() Outcome { return Outcome{known: true} }

// tookEffectWithoutOutput is for an output that cannot be delivered. The model must still not repeat the call.
func tookEffectWithoutOutput(cause error) Outcome {
	return TookEffect("the call took effect, but its output could not be delivered: " + cause.Error())
}

func (o Outcome) answer(requestID, toolName string) *Answer {
	answer := &Answer{Id: requestID, Ok: o.tookEffect, Message: o.output, Actor: "lookup:" + toolName}
	if !o.tookEffect {
		answer.Reason = "declined"
	}
	return answer
}
