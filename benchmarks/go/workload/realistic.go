package workload

import (
	"encoding/json"
	"hash/crc32"
	"log"
	"os"
	"strings"
	"time"
)

const (
	// RecordClosing ends a tool's result, so that the mock can tell that it came whole.
	RecordClosing = "[/record]"
	recordBytes   = 4096
	answerPieces  = 300
)

// The answer repeats these pieces, among which are some that JSON escapes and some that are not ASCII.
var phrases = strings.Split("Your| order| left| our| ware|house| on| Monday|,| and| the| carrier| now| lists| it| as|"+
	` "|in| transit|".| It| should| reach| you| within| two| working| days| —| we| will| write| if| that| changes|.|`+
	" The| €|12| fee| has| been| refund|ed| to| the| card| that| you| paid| with|.\n\n", "|")

// An Agent is what the harness gives every subject to run.
type Agent struct {
	Soul  string
	Tools []Tool
	// Records is the text from which the tools' results are cut.
	Records string
}

type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// Lookup has the arguments of every realistic tool.
type Lookup struct {
	Key    string `json:"key"`
	Detail string `json:"detail"`
	Limit  int    `json:"limit"`
}

func ReadAgent(path string) (agent Agent) {
	Must(0, json.Unmarshal(Must(os.ReadFile(path)), &agent))
	return agent
}

func RecordOpening(key string) string { return "[record " + key + "]" }

// Record is the result of every realistic tool.
func (a Agent) Record(key string) string {
	opening := RecordOpening(key)
	start := int(crc32.ChecksumIEEE([]byte(key))) % (len(a.Records) - recordBytes)
	return opening + a.Records[start:start+recordBytes-len(opening)-len(RecordClosing)] + RecordClosing
}

// AnswerPieces are the deltas of the answer to the question with that key.
func AnswerPieces(key string) []string {
	pieces := append(make([]string, 0, answerPieces), "[answer "+key+"] ")
	for i := range answerPieces - 2 {
		pieces = append(pieces, phrases[i%len(phrases)])
	}
	return append(pieces, " [/answer]")
}

// A Turn is one user message.
type Turn struct {
	Conversation, Key, Prompt string
}

// Talk is the job of a realistic sample. Its lanes run at once, and each takes its turns in order.
type Talk struct {
	Lanes     [][]Turn
	StaggerMs int `json:"stagger_ms"`
}

// Do takes every turn, and checks its answer.
func (t Talk) Do(take func(Turn) string) Figures {
	began := time.Now()
	Together(len(t.Lanes), func(lane int) {
		time.Sleep(time.Duration(lane*t.StaggerMs) * time.Millisecond)
		for _, turn := range t.Lanes[lane] {
			if answer := take(turn); answer != strings.Join(AnswerPieces(turn.Key), "") {
				log.Fatalf("the question %s got the wrong answer: %q", turn.Key, answer)
			}
		}
	})
	turns := 0
	for _, lane := range t.Lanes {
		turns += len(lane)
	}
	return Figures{"runs": float64(turns), "seconds": time.Since(began).Seconds()}
}
