package conformance

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

// A label such as "a.2" is the body of the second message with the key "a".
func labelled(label string) *core.Message {
	key, _ := split(label)
	return &core.Message{Key: []byte(key), Body: []byte(label)}
}

func split(label string) (key string, seq int) {
	key, number, _ := strings.Cut(label, ".")
	seq, _ = strconv.Atoi(number) // zero for a message that has no label
	return key, seq
}

// grid labels the messages from first to last of several keys, interleaved.
func grid(keys, first, last int) (labels []string) {
	for seq := first; seq <= last; seq++ {
		for key := range keys {
			labels = append(labels, fmt.Sprintf("k%d.%d", key, seq))
		}
	}
	return labels
}

// journal is all that a case's consumers did and said. It is their observer
// and their log.
type journal struct {
	mu        sync.Mutex
	attempts  map[string][]core.Attempt
	succeeded map[string]time.Time // when each label first did
	highest   map[string]int       // by key
	latest    map[string]int
	running   map[string]bool
	breach    string
	events    []core.Event
	status    core.Status
	log       []string
	output    strings.Builder // the log, events and statuses
}

func newJournal() *journal {
	return &journal{
		attempts: map[string][]core.Attempt{}, succeeded: map[string]time.Time{},
		highest: map[string]int{}, latest: map[string]int{}, running: map[string]bool{},
	}
}

func (j *journal) lock() (unlock func()) {
	j.mu.Lock()
	return j.mu.Unlock
}

// script is what a case's handler does with a label.
type script func(ctx context.Context, label string) error

func healthy(context.Context, string) error { return nil }

func (j *journal) handler(s script) core.Handler {
	return func(ctx context.Context, m *core.Message) error {
		label := string(m.Body)
		attempt, _ := core.AttemptFrom(ctx)
		j.called(label, attempt)
		err := s(ctx, label)
		if err == nil {
			j.succeed(label)
		}
		return err
	}
}

func (j *journal) called(label string, a core.Attempt) {
	defer j.lock()()
	j.attempts[label] = append(j.attempts[label], a)
}

func (j *journal) succeed(label string) {
	defer j.lock()()
	key, seq := split(label)
	if _, again := j.succeeded[label]; !again {
		j.succeeded[label] = time.Now()
	}
	if seq > j.highest[key]+1 && j.breach == "" {
		j.breach = fmt.Sprintf("%s succeeded before %s.%d", label, key, j.highest[key]+1)
	}
	j.highest[key], j.latest[key] = max(j.highest[key], seq), seq
}

// exclusive notes a breach if two messages of one key are inside s at once.
func (j *journal) exclusive(s script) script {
	mark := func(key string, running bool) {
		defer j.lock()()
		if running && j.running[key] && j.breach == "" {
			j.breach = "two messages of the key " + key + " ran at once"
		}
		j.running[key] = running
	}
	return func(ctx context.Context, label string) error {
		key, _ := split(label)
		mark(key, true)
		defer mark(key, false)
		return s(ctx, label)
	}
}

func (j *journal) disorder() string {
	defer j.lock()()
	return j.breach
}

func (j *journal) calls(label string) []core.Attempt {
	defer j.lock()()
	return slices.Clone(j.attempts[label])
}

func (j *journal) succeededAt(label string) time.Time {
	defer j.lock()()
	return j.succeeded[label]
}

func (j *journal) unhandled(labels []string) []string {
	return slices.DeleteFunc(slices.Clone(labels), func(l string) bool { return !j.succeededAt(l).IsZero() })
}

// regressed returns the old messages on which keys have been left.
func (j *journal) regressed() (labels []string) {
	defer j.lock()()
	for _, key := range slices.Sorted(maps.Keys(j.latest)) {
		if j.latest[key] != j.highest[key] {
			labels = append(labels, fmt.Sprintf("%s.%d", key, j.latest[key]))
		}
	}
	return labels
}

func (j *journal) Event(e core.Event) {
	defer j.lock()()
	j.events = append(j.events, e)
	fmt.Fprintf(&j.output, "event %+v\n", e)
}

func (j *journal) Status(s core.Status) {
	defer j.lock()()
	j.status = s
	fmt.Fprintf(&j.output, "status %+v\n", s)
}

func (j *journal) Write(line []byte) (int, error) {
	defer j.lock()()
	j.log = append(j.log, string(line))
	return j.output.Write(line)
}

func (j *journal) count(kind core.EventKind) (n int) {
	defer j.lock()()
	for _, e := range j.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func (j *journal) lastStatus() core.Status {
	defer j.lock()()
	return j.status
}

func (j *journal) said() string {
	defer j.lock()()
	return j.output.String()
}

// lastWords is the end of the log, which often names a fault's cause.
func (j *journal) lastWords() string {
	defer j.lock()()
	if len(j.log) == 0 {
		return ""
	}
	return "\nthe consumer's log ends:\n" + strings.Join(j.log[max(0, len(j.log)-12):], "")
}
