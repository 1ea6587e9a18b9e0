package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"toolnexus-sidecar/benchmarks/workload"
	sidecar "toolnexus-sidecar/hosts/go"
)

// arrivals has the delay of each delta, by its text: the time at which the mock sent it.
type arrivals map[string]time.Duration

func (a arrivals) note(text string) {
	now := time.Now()
	for stamp := range strings.FieldsSeq(text) {
		if _, seen := a[stamp]; !seen {
			a[stamp] = now.Sub(time.Unix(0, must(strconv.ParseInt(stamp, 10, 64))))
		}
	}
}

func (d driver) deltas(ctx context.Context, j job) figures {
	prompt := fmt.Sprint("pace ", j.Deltas, j.IntervalMs)
	streams := make([]arrivals, j.Concurrency)
	workload.Together(j.Concurrency, func(i int) {
		// Starts spread over eleven intervals put the streams out of step, as unrelated ones are.
		time.Sleep(time.Duration(11*j.IntervalMs*i) * time.Millisecond / time.Duration(j.Concurrency))
		streams[i] = arrivals{}
		if j.URL != "" {
			readMock(j.URL, prompt, streams[i])
		} else {
			d.readSidecar(ctx, prompt, streams[i])
		}
	})
	var delays []time.Duration
	for _, stream := range streams {
		if len(stream) != j.Deltas {
			log.Fatalf("a stream had %d of its %d deltas", len(stream), j.Deltas)
		}
		for _, delay := range stream {
			delays = append(delays, delay)
		}
	}
	return figures{"p50": percentile(delays, 50), "p99": percentile(delays, 99)}
}

func percentile(times []time.Duration, rank int) float64 {
	slices.Sort(times)
	return milliseconds(times[len(times)*rank/100])
}

func (d driver) readSidecar(ctx context.Context, prompt string, seen arrivals) {
	for update, err := range d.Stream(ctx, sidecar.RunRequest{Agent: "worker", Prompt: prompt}) {
		if result := must(update, err).Result; result == nil {
			seen.note(update.Event.GetTextDelta().GetText())
		} else if result.Status == sidecar.RunStatusDone {
			// A delta that was skipped is as late as the result.
			seen.note(result.Text)
		} else {
			log.Fatalf("a stream did not end as done: %v", result.RunResult)
		}
	}
}

func readMock(url, prompt string, seen arrivals) {
	body := fmt.Sprintf(`{"stream":true,"messages":[{"role":"user","content":%q}]}`, prompt)
	response := must(http.Post(url+"/chat/completions", "application/json", strings.NewReader(body)))
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		data, ok := strings.CutPrefix(lines.Text(), "data: ")
		if !ok || data == "[DONE]" {
			continue
		}
		var chunk struct {
			Choices []struct{ Delta struct{ Content string } }
		}
		must(0, json.Unmarshal([]byte(data), &chunk))
		for _, choice := range chunk.Choices {
			seen.note(choice.Delta.Content)
		}
	}
	must(0, lines.Err())
}
