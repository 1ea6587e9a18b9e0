package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// With the two results before it, the usual answer has 20 words, and so 20 deltas.
const closing = "and that is all there is to say about this order today, so thank you for asking us."

type message struct {
	Role    string
	Content content
}

// A message's content is sent as a string, null or a list of parts.
type content struct {
	text      string
	imageURLs []string
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &c.text)
	}
	var parts []struct {
		Text  string
		Image *struct{ URL string } `json:"image_url"`
	}
	err := json.Unmarshal(data, &parts)
	for _, part := range parts {
		c.text += part.Text
		if part.Image != nil {
			c.imageURLs = append(c.imageURLs, part.Image.URL)
		}
	}
	return err
}

type call struct{ name, arguments string }

// A reply has calls, or text, or a number of deltas that each hold the time at which they were sent.
type reply struct {
	calls    []call
	text     string
	stamps   int
	interval time.Duration
	usage    usage
}

// brief is 2 KB of text that differs each time, so that no store can compress or share it.
func brief() string {
	var text strings.Builder
	for text.Len() < 2000 {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// replyTo follows the last prompt. Its answers quote the tools' results, so a right answer proves that they ran.
func replyTo(messages []message) (reply, error) {
	var prompt string
	var results []string
	for _, m := range messages {
		switch m.Role {
		case "user":
			prompt, results = m.Content.text, nil
		case "tool":
			results = append(results, m.Content.text)
		}
	}
	verb, rest, _ := strings.Cut(prompt, " ")
	order := fmt.Sprintf(`{"order":%q}`, rest)
	switch {
	case len(results) > 0:
		slices.Sort(results)
		return reply{text: strings.Join(results, " ") + " " + closing}, nil
	case verb == "order":
		return reply{calls: []call{{"find_order", order}, {"find_parcel", order}}}, nil
	case verb == "refund":
		return reply{calls: []call{{"find_order", order}, {"refund", order}}}, nil
	case verb == "say":
		return reply{text: rest}, nil
	case verb == "fan":
		var children int
		_, err := fmt.Sscan(rest, &children)
		var calls []call
		for i := range children {
			calls = append(calls, call{"task", fmt.Sprintf(`{"agent":"worker","prompt":"say %06d"}`, i)})
		}
		return reply{calls: calls}, err
	case verb == "jobs":
		var jobs int
		_, err := fmt.Sscan(rest, &jobs)
		var calls []call
		for range jobs {
			calls = append(calls, call{"task", fmt.Sprintf(`{"agent":"worker","prompt":"job %s"}`, brief())})
		}
		return reply{calls: calls}, err
	case verb == "job":
		return reply{text: "done"}, nil
	case verb == "chat":
		return chatAnswer(messages)
	case strings.HasPrefix(prompt, "<conversation>"):
		return summary(messages[0].Content.text, prompt)
	case verb == "look":
		return describeImages(messages)
	case verb == "pace":
		var stamps, ms int
		_, err := fmt.Sscan(rest, &stamps, &ms)
		return reply{stamps: stamps, interval: time.Duration(ms) * time.Millisecond}, err
	}
	return reply{}, fmt.Errorf("no reply is scripted for the prompt %q", prompt)
}
