package main

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"time"
)

var openAIStyle = style{streamOpenAI, wholeOpenAI}

// obfuscation is the padding of varying length by which OpenAI hides the size of a token.
func obfuscation() string {
	const letters = "Qm7xT2bVd9KpLw4ZsYh6RcJn3FgA8uE5"
	start := mathrand.IntN(16)
	return letters[start : start+mathrand.IntN(16)]
}

func openAIHead(object string) string {
	return fmt.Sprintf(`"id":"chatcmpl-%s","object":%q,"created":%d,"model":"mock","service_tier":"default",`+
		`"system_fingerprint":"fp_560af6e559"`, rand.Text(), object, time.Now().Unix())
}

func (r pacedReply) finishReason() string {
	if r.tool != "" {
		return "tool_calls"
	}
	return "stop"
}

func streamOpenAI(w http.ResponseWriter, r pacedReply) {
	start := openAIHead("chat.completion.chunk")
	chunk := func(delta, finishReason string) {
		fmt.Fprintf(w, `data: {%s,"choices":[{"index":0,"delta":{%s},"logprobs":null,"finish_reason":%s}],`+
			`"usage":null,"obfuscation":"%s"}`+"\n\n", start, delta, finishReason, obfuscation())
	}
	if r.tool != "" {
		opening := call{name: r.tool}.members("")
		chunk(`"role":"assistant","content":null,"tool_calls":[{"index":0,`+opening+`}],"refusal":null`, "null")
		r.pace(w, func(piece string) {
			chunk(`"tool_calls":[{"index":0,"function":{"arguments":`+string(quoted(piece))+`}}]`, "null")
		})
	} else {
		chunk(`"role":"assistant","content":"","refusal":null`, "null")
		r.pace(w, func(piece string) { chunk(`"content":`+string(quoted(piece)), "null") })
	}
	chunk("", `"`+r.finishReason()+`"`)
	fmt.Fprintf(w, `data: {%s,"choices":[],%s,"obfuscation":"%s"}`+"\n\ndata: [DONE]\n\n",
		start, r.usage.member(), obfuscation())
}

func wholeOpenAI(w http.ResponseWriter, r pacedReply) {
	content := fmt.Sprintf(`"content":%s`, quoted(r.joined()))
	if r.tool != "" {
		content = `"content":null,"tool_calls":[{` + call{name: r.tool}.members(r.joined()) + "}]"
	}
	fmt.Fprintf(w, `{%s,"choices":[{"index":0,"message":{"role":"assistant",%s,"refusal":null,"annotations":[]},`+
		`"logprobs":null,"finish_reason":%q}],%s}`, openAIHead("chat.completion"), content, r.finishReason(), r.usage.member())
}
