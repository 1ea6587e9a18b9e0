package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"strings"

	sidecar "toolnexus-sidecar/hosts/go"
)

const wordsInAMessage = 40

// chat sends Count messages to the session's conversation, numbered from First. It gives the prompt tokens that the
// model counted, and how many of the messages had to wait for a Summary.
func (d driver) chat(ctx context.Context, j job) figures {
	sums := figures{"prompt_tokens": 0, "compactions": 0}
	for number := j.First; number < j.First+j.Count; number++ {
		prompt := fmt.Sprintf("chat %06d", number)
		for range wordsInAMessage - 2 {
			prompt += fmt.Sprintf(" %04x", rand.IntN(1<<16))
		}
		result := must(d.Run(ctx, sidecar.RunRequest{Agent: "worker", Prompt: prompt, SessionID: j.Session}))
		if result.Status != sidecar.RunStatusDone || !strings.HasPrefix(result.Text, fmt.Sprintf("%06d ", number)) {
			log.Fatalf("message %d got the wrong answer: %v", number, result.RunResult)
		}
		sums["prompt_tokens"] += float64(result.Usage.PromptTokens)
		if result.Usage.ModelRequests > result.Turns {
			sums["compactions"]++
		}
	}
	return sums
}
