package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

func (u usage) member() string {
	return fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`,
		u.prompt, u.completion, u.prompt+u.completion)
}

func quoted(s string) []byte {
	data, _ := json.Marshal(s)
	return data
}

func head(object string) string {
	return fmt.Sprintf(`"id":"chatcmpl-%s","object":%q,"created":%d,"model":"mock"`, rand.Text(), object, time.Now().Unix())
}

func (r reply) finishReason() string {
	if len(r.calls) > 0 {
		return "tool_calls"
	}
	return "stop"
}

func (c call) members(arguments string) string {
	return fmt.Sprintf(`"id":"call_%s","type":"function","function":{"name":%q,"arguments":%s}`,
		rand.Text(), c.name, quoted(arguments))
}

func writeWhole(w http.ResponseWriter, r reply) {
	content := fmt.Sprintf(`"content":%s`, quoted(r.text))
	if len(r.calls) > 0 {
		var calls []string
		for _, c := range r.calls {
			calls = append(calls, "{"+c.members(c.arguments)+"}")
		}
		content = `"content":null,"tool_calls":[` + strings.Join(calls, ",") + "]"
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{%s,"choices":[{"index":0,"message":{"role":"assistant",%s},"finish_reason":%q}],%s}`,
		head("chat.completion"), content, r.finishReason(), r.usage.member())
}

// writeStream flushes each chunk, as a provider does.
func writeStream(w http.ResponseWriter, r reply) {
	w.Header().Set("Content-Type", "text/event-stream")
	start := head("chat.completion.chunk")
	delta := func(format string, values ...any) {
		fmt.Fprintf(w, `data: {%s,"choices":[{"index":0,"delta":{%s},"finish_reason":null}]}`+"\n\n",
			start, fmt.Sprintf(format, values...))
		w.(http.Flusher).Flush()
	}
	delta(`"role":"assistant"`)
	for i, c := range r.calls {
		delta(`"tool_calls":[{"index":%d,%s}]`, i, c.members(""))
		delta(`"tool_calls":[{"index":%d,"function":{"arguments":%s}}]`, i, quoted(c.arguments))
	}
	if r.text != "" {
		for word := range strings.SplitAfterSeq(r.text, " ") {
			delta(`"content":%s`, quoted(word))
		}
	}
	began := time.Now()
	for i := range r.stamps {
		time.Sleep(time.Until(began.Add(time.Duration(i+1) * r.interval)))
		delta(`"content":"%d "`, time.Now().UnixNano())
	}
	fmt.Fprintf(w, `data: {%s,"choices":[{"index":0,"delta":{},"finish_reason":%q}]}`+"\n\n", start, r.finishReason())
	fmt.Fprintf(w, "data: {%s,\"choices\":[],%s}\n\ndata: [DONE]\n\n", start, r.usage.member())
}
