package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
)

var anthropicStyle = style{streamAnthropic, wholeAnthropic}

func anthropicMessage(content, stopReason string, used usage) string {
	return fmt.Sprintf(`{"id":"msg_%s","type":"message","role":"assistant","model":"mock","content":[%s],`+
		`"stop_reason":%s,"stop_sequence":null,"usage":{"input_tokens":%d,"cache_creation_input_tokens":0,`+
		`"cache_read_input_tokens":0,"output_tokens":%d}}`, rand.Text(), content, stopReason, used.prompt, used.completion)
}

func toolUse(name, input string) string {
	return fmt.Sprintf(`{"type":"tool_use","id":"toolu_%s","name":%q,"input":%s}`, rand.Text(), name, input)
}

func (r pacedReply) stopReason() string {
	if r.tool != "" {
		return `"tool_use"`
	}
	return `"end_turn"`
}

func streamAnthropic(w http.ResponseWriter, r pacedReply) {
	event := func(kind, members string) {
		fmt.Fprintf(w, "event: %s\ndata: {\"type\":\"%s\"%s}\n\n", kind, kind, members)
	}
	block, delta := `{"type":"text","text":""}`, `"type":"text_delta","text":`
	if r.tool != "" {
		block, delta = toolUse(r.tool, "{}"), `"type":"input_json_delta","partial_json":`
	}
	event("message_start", `,"message":`+anthropicMessage("", "null", usage{r.usage.prompt, 1}))
	event("content_block_start", `,"index":0,"content_block":`+block)
	event("ping", "")
	r.pace(w, func(piece string) {
		event("content_block_delta", `,"index":0,"delta":{`+delta+string(quoted(piece))+"}")
	})
	event("content_block_stop", `,"index":0`)
	event("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":%s,"stop_sequence":null},"usage":{"output_tokens":%d}`,
		r.stopReason(), r.usage.completion))
	event("message_stop", "")
}

func wholeAnthropic(w http.ResponseWriter, r pacedReply) {
	block := fmt.Sprintf(`{"type":"text","text":%s}`, quoted(r.joined()))
	if r.tool != "" {
		block = toolUse(r.tool, r.joined())
	}
	fmt.Fprint(w, anthropicMessage(block, r.stopReason(), r.usage))
}
