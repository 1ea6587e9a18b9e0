package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"toolnexus-sidecar/benchmarks/workload"
)

const (
	realisticTools = 20
	// A call is always sent at this pace, so that hurried turns still have their connections open together.
	callInterval = 2 * time.Millisecond
	// About as many characters as a token has.
	argumentPieceBytes = 4
)

// A pacedReply is a call of the tool, whose arguments are the pieces, or without a tool the text that they make.
type pacedReply struct {
	tool     string
	pieces   []string
	interval time.Duration
	usage    usage
}

func (r pacedReply) joined() string { return strings.Join(r.pieces, "") }

// pace calls send with each piece when it is due, and flushes what that wrote.
func (r pacedReply) pace(w http.ResponseWriter, send func(piece string)) {
	began := time.Now()
	w.(http.Flusher).Flush()
	for i, piece := range r.pieces {
		time.Sleep(time.Until(began.Add(time.Duration(i+1) * r.interval)))
		send(piece)
		w.(http.Flusher).Flush()
	}
}

// A style is how one provider's API writes a reply.
type style struct {
	stream, whole func(http.ResponseWriter, pacedReply)
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (s style) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body := bodies.Get().(*bytes.Buffer)
	body.Reset()
	_, err := io.Copy(body, r.Body)
	var answer pacedReply
	if err == nil {
		answer, err = realisticReply(body.Bytes())
	}
	streamed := occurrences(body.Bytes(), `"stream":true`)+occurrences(body.Bytes(), `"stream": true`) > 0
	bodies.Put(body)
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case streamed:
		w.Header().Set("Content-Type", "text/event-stream")
		s.stream(w, answer)
	default:
		time.Sleep(time.Duration(len(answer.pieces)) * answer.interval)
		w.Header().Set("Content-Type", "application/json")
		s.whole(w, answer)
	}
}

func occurrences(body []byte, marker string) int { return bytes.Count(body, []byte(marker)) }

// realisticReply looks only for the workload's markers, which is cheaper than parsing and the same in every style.
// It refuses a request that lacks the system prompt, a tool, or any earlier message of the conversation.
func realisticReply(body []byte) (pacedReply, error) {
	question := bytes.LastIndex(body, []byte("[question "))
	if question < 0 {
		return pacedReply{}, errors.New("the request has no question")
	}
	var key string
	var turn, intervalMs int
	if _, err := fmt.Fscanf(bytes.NewReader(body[question:]), "[question %s %d %d]", &key, &turn, &intervalMs); err != nil {
		return pacedReply{}, err
	}
	hasResult := occurrences(body[question:], workload.RecordOpening(key)) == 1
	results := turn - 1
	if hasResult {
		results++
	}
	for marker, wanted := range map[string]int{
		"[/policy]": 1, "[/tool]": realisticTools, "[question ": turn, workload.RecordClosing: results, "[answer ": turn - 1,
	} {
		if found := occurrences(body, marker); found != wanted {
			return pacedReply{}, fmt.Errorf("turn %d has %q %d times, and should have it %d times", turn, marker, found, wanted)
		}
	}
	reply := pacedReply{pieces: workload.AnswerPieces(key), interval: time.Duration(intervalMs) * time.Millisecond}
	if !hasResult {
		reply = realisticCall(key, turn)
	}
	reply.usage = usage{len(body) / 4, len(reply.pieces)}
	return reply, nil
}

func realisticCall(key string, turn int) pacedReply {
	reply := pacedReply{tool: fmt.Sprintf("lookup_%02d", turn%realisticTools), interval: callInterval}
	for piece := range slices.Chunk(fmt.Appendf(nil, `{"key":%q,"detail":"full","limit":20}`, key), argumentPieceBytes) {
		reply.pieces = append(reply.pieces, string(piece))
	}
	return reply
}
