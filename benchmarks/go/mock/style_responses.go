package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"time"
)

var responsesStyle = style{streamResponses, wholeResponses}

func response(id, status, item, usage string) string {
	return fmt.Sprintf(`{"id":"resp_%s","object":"response","created_at":%d,"status":%q,"error":null,`+
		`"incomplete_details":null,"model":"mock","output":[%s],"store":false,"usage":%s}`,
		id, time.Now().Unix(), status, item, usage)
}

func (r pacedReply) completedResponse(id string) string {
	used := fmt.Sprintf(`{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d}`,
		r.usage.prompt, r.usage.completion, r.usage.prompt+r.usage.completion)
	return response(id, "completed", r.item(id, "completed", r.joined()), used)
}

func outputText(text string) string {
	return fmt.Sprintf(`{"type":"output_text","annotations":[],"logprobs":[],"text":%s}`, quoted(text))
}

// item is the reply's one output item, with the text or the arguments that it has so far.
func (r pacedReply) item(id, status, sofar string) string {
	if r.tool != "" {
		return fmt.Sprintf(`{"id":"fc_%s","type":"function_call","status":%q,"arguments":%s,"call_id":"call_%s","name":%q}`,
			id, status, quoted(sofar), id, r.tool)
	}
	content := ""
	if sofar != "" {
		content = outputText(sofar)
	}
	return fmt.Sprintf(`{"id":"msg_%s","type":"message","status":%q,"content":[%s],"role":"assistant"}`, id, status, content)
}

func streamResponses(w http.ResponseWriter, r pacedReply) {
	id, sequence := rand.Text(), 0
	event := func(kind, members string) {
		fmt.Fprintf(w, "event: response.%s\ndata: {\"type\":\"response.%s\",\"sequence_number\":%d,%s}\n\n",
			kind, kind, sequence, members)
		sequence++
	}
	delta := func(piece string) string {
		return `,"delta":` + string(quoted(piece)) + `,"obfuscation":"` + obfuscation() + `"`
	}
	event("created", `"response":`+response(id, "in_progress", "", "null"))
	event("in_progress", `"response":`+response(id, "in_progress", "", "null"))
	event("output_item.added", `"output_index":0,"item":`+r.item(id, "in_progress", ""))
	if r.tool != "" {
		place := `"item_id":"fc_` + id + `","output_index":0`
		r.pace(w, func(piece string) { event("function_call_arguments.delta", place+delta(piece)) })
		event("function_call_arguments.done", place+`,"arguments":`+string(quoted(r.joined())))
	} else {
		place := `"item_id":"msg_` + id + `","output_index":0,"content_index":0`
		event("content_part.added", place+`,"part":`+outputText(""))
		r.pace(w, func(piece string) { event("output_text.delta", place+`,"logprobs":[]`+delta(piece)) })
		event("output_text.done", place+`,"logprobs":[],"text":`+string(quoted(r.joined())))
		event("content_part.done", place+`,"part":`+outputText(r.joined()))
	}
	event("output_item.done", `"output_index":0,"item":`+r.item(id, "completed", r.joined()))
	event("completed", `"response":`+r.completedResponse(id))
}

func wholeResponses(w http.ResponseWriter, r pacedReply) {
	fmt.Fprint(w, r.completedResponse(rand.Text()))
}
