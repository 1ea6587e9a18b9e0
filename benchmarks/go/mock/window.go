package main

import (
	"fmt"
	"strings"
)

type usage struct{ prompt, completion int }

// A model without a window reports this for every request, which saves it the counting.
var nominalUsage = usage{100, 20}

// tokens counts four for every three words, as is usual for English, and four more for the message around them.
func tokens(text string) int {
	return (strings.Count(text, " ")+1)*4/3 + 4
}

// countedUsage refuses, in OpenAI's words, a request that does not fit the window together with its reply.
func countedUsage(messages []message, answer reply, window int) (usage, error) {
	used := usage{completion: tokens(answer.text)}
	for _, m := range messages {
		used.prompt += tokens(m.Content.text)
	}
	if total := used.prompt + used.completion; total > window {
		return used, fmt.Errorf("this model's maximum context length is %d tokens, and you requested %d", window, total)
	}
	return used, nil
}
