// Mock is an OpenAI-style chat endpoint whose reply depends on the request alone.
//
// It prints its address and serves until its input closes. A base URL of /delay/200/v1 waits 200 ms before each reply.
// One of /delay/0/window/32000/v1 also counts tokens, and refuses a request of more than 32,000.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"
)

// A gauge lets a benchmark prove that its requests were in flight together.
type gauge struct {
	sync.Mutex
	now, peak int
}

func (g *gauge) add(n int) {
	g.Lock()
	defer g.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
}

// report gives the peak since the last report.
func (g *gauge) report(w http.ResponseWriter, _ *http.Request) {
	g.Lock()
	defer g.Unlock()
	fmt.Fprint(w, g.peak)
	g.peak = g.now
}

var inFlight gauge

func complete(w http.ResponseWriter, r *http.Request) {
	inFlight.add(1)
	defer inFlight.add(-1)
	var request struct {
		Messages []message
		Stream   bool
	}
	delay, err := strconv.Atoi(r.PathValue("ms"))
	if err == nil {
		err = json.NewDecoder(r.Body).Decode(&request)
	}
	var answer reply
	if err == nil {
		answer, err = replyTo(request.Messages)
	}
	answer.usage = nominalUsage
	if window, _ := strconv.Atoi(r.PathValue("tokens")); err == nil && window > 0 {
		answer.usage, err = countedUsage(request.Messages, answer, window)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	time.Sleep(time.Duration(delay) * time.Millisecond)
	if request.Stream {
		writeStream(w, answer)
	} else {
		writeWhole(w, answer)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("POST /delay/{ms}/v1/chat/completions", complete)
	http.HandleFunc("POST /delay/{ms}/window/{tokens}/v1/chat/completions", complete)
	http.HandleFunc("GET /peak", inFlight.report)
	go func() { log.Fatal(http.Serve(listener, nil)) }()
	fmt.Printf("{\"address\":%q}\n", listener.Addr())
	io.Copy(io.Discard, os.Stdin)
}
