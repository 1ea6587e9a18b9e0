// Mock is a model endpoint whose reply depends on the request alone.
//
// It prints its addresses and serves until its input closes. A base URL of /delay/200/v1 waits 200 ms before each reply.
// One of /delay/0/window/32000/v1 also counts tokens, and refuses a request of more than 32,000.
// Those speak the OpenAI style. One of /realistic/v1 serves the realistic workload, in three styles.
package main

import (
	"crypto/tls"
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

	"toolnexus-sidecar/benchmarks/workload"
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
	http.HandleFunc("POST /delay/{ms}/v1/chat/completions", complete)
	http.HandleFunc("POST /delay/{ms}/window/{tokens}/v1/chat/completions", complete)
	http.Handle("POST /realistic/v1/chat/completions", openAIStyle)
	http.Handle("POST /realistic/v1/messages", anthropicStyle)
	http.Handle("POST /realistic/v1/responses", responsesStyle)
	http.HandleFunc("GET /peak", inFlight.report)

	config, authority := throwawayTLS()
	plain := workload.Must(net.Listen("tcp", "127.0.0.1:0"))
	secure := workload.Must(tls.Listen("tcp", "127.0.0.1:0", config))
	go func() { log.Fatal(http.Serve(plain, nil)) }()
	go func() { log.Fatal(http.Serve(secure, nil)) }()
	fmt.Printf("{\"address\":%q,\"tls_address\":%q,\"authority\":%q}\n", plain.Addr(), secure.Addr(), authority)
	io.Copy(io.Discard, os.Stdin)
}
