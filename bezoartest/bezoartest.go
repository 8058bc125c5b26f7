// Package bezoartest runs a handler over some messages, through the real
// pipeline in memory and on a fake clock, and says what became of each.
//
// Each message is judged as if it came amid healthy traffic, so a table of
// nothing but bad messages does not look like a bad deploy: the breaker stays
// closed and the allowance never runs out.
package bezoartest

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/msgfile"
)

// Outcome is where a message first came to rest.
type Outcome string

// The outcomes.
const (
	// Succeeded: the handler returned nil, perhaps after retries.
	Succeeded Outcome = "succeeded"
	// Delayed: it went into the store, to run again later.
	Delayed Outcome = "delayed"
	// Quarantined: it waits for an operator.
	Quarantined Outcome = "quarantined"
	// Parked: it did not run, because an earlier message of its key is held.
	Parked Outcome = "parked"
	// Halted: under [core.Halt], it or an earlier message stopped the partition.
	Halted Outcome = "halted"
)

// Result is what became of one message.
type Result struct {
	Outcome Outcome
	// Attempts counts the calls of the handler.
	Attempts int
	// Class and Err describe the failure that led to the outcome. They are zero
	// for a message that succeeded or only waited. Err is the handler's own
	// error, so errors.Is works; where it returned none, as after a panic, Err
	// has the pipeline's description.
	Class core.Class
	Err   error
}

// String describes the result in one line.
func (r Result) String() string {
	if r.Err == nil {
		return fmt.Sprintf("%s (attempts: %d)", r.Outcome, r.Attempts)
	}
	return fmt.Sprintf("%s as %s (attempts: %d): %v", r.Outcome, r.Class, r.Attempts, r.Err)
}

// Option changes how [Run] runs.
type Option func(*options)

type options struct {
	config core.Config
	realIO bool
	// stall is how long, in real time, the fake clock may stand still.
	stall time.Duration
}

// WithConfig runs with a service's own config. Its Source, Store, DLQ and
// Observers are not used, so nothing leaves the test.
func WithConfig(cfg core.Config) Option { return func(o *options) { o.config = cfg } }

// RealIO is for a handler that uses sockets, as to an httptest.Server or a
// database, since an open connection stops the fake clock. The handler and its
// deadline then run in real time. The waits between attempts still take none.
func RealIO() Option { return func(o *options) { o.realIO = true } }

// Run gives the messages to a consumer with this handler, each when the one
// before has come to rest, and returns their results in the same order. A held
// message is not run again. Run fails the test only if it cannot get a result.
//
// The handler runs in a bubble of [testing/synctest], so do not call Run in one.
func Run(t *testing.T, handle core.Handler, messages []*core.Message, opts ...Option) []Result {
	t.Helper()
	o := options{stall: 15 * time.Second}
	for _, set := range opts {
		set(&o)
	}
	results, err := o.run(t, handle, messages)
	if err != nil {
		t.Fatalf("bezoartest: %v", err)
	}
	return results
}

// Message returns a message with that key and body. An empty key means none.
func Message(key, body string) *core.Message {
	m := &core.Message{Body: []byte(body)}
	if key != "" {
		m.Key = []byte(key)
	}
	return m
}

// ReadFile returns the messages of a file that `bezoar export` wrote, or of any
// other that `bezoar send` takes. It fails the test if there are none.
func ReadFile(t testing.TB, path string) []*core.Message {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatalf("bezoartest: %v", err)
	}
	defer f.Close()
	messages, err := msgfile.ReadAll(f, msgfile.Auto)
	if err != nil {
		t.Fatalf("bezoartest: %s: %v", path, err)
	}
	if len(messages) == 0 {
		t.Fatalf("bezoartest: %s has no messages", path)
	}
	return messages
}
