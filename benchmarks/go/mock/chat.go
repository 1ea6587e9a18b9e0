package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
)

const (
	answerWords  = 20
	summaryWords = 600
)

var (
	wordLimit     = regexp.MustCompile(`at most (\d+) words`)
	quotedMessage = regexp.MustCompile(`user: chat (\d+)`)
	summaryEnd    = regexp.MustCompile(`Summarized up to (\d+)`)
)

// randomWords differs each time, so that no store can compress or share it. Its length is always the same.
func randomWords(count int) string {
	var text strings.Builder
	for range count {
		fmt.Fprintf(&text, " %04x", rand.IntN(1<<16))
	}
	return text.String()
}

// chatAnswer answers the newest of a conversation's numbered messages. Each earlier one must be in the request, or in
// its Summary, so a sidecar cannot save CPU by losing some.
func chatAnswer(messages []message) (reply, error) {
	next := 0
	for _, m := range messages {
		if m.Role != "user" {
			continue
		}
		for line := range strings.Lines(m.Content.text) {
			if strings.HasPrefix(line, fmt.Sprintf("chat %06d ", next)) {
				next++
			} else if strings.HasPrefix(line, "chat ") {
				return reply{}, fmt.Errorf("the request has %.11q in place of message %d", line, next)
			} else if found := summaryEnd.FindStringSubmatch(line); found != nil {
				last, _ := strconv.Atoi(found[1])
				next = last + 1
			}
		}
	}
	return reply{text: fmt.Sprintf("%06d%s", next-1, randomWords(answerWords-1))}, nil
}

// summary names the last message that it stands for, and keeps to the length that the system prompt allows.
func summary(system, conversation string) (reply, error) {
	limit := wordLimit.FindStringSubmatch(system)
	covered := quotedMessage.FindAllStringSubmatch(conversation, -1)
	if limit == nil || covered == nil {
		return reply{}, errors.New("the request for a Summary has no limit of words, or no message")
	}
	allowed, err := strconv.Atoi(limit[1])
	opening := "Summarized up to " + covered[len(covered)-1][1]
	return reply{text: opening + randomWords(min(allowed, summaryWords)-len(strings.Fields(opening)))}, err
}
