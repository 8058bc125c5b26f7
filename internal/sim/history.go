package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

type verb string

const (
	began       verb = "began"
	succeeded   verb = "succeeded"
	failed      verb = "failed"
	died        verb = "died" // the message, if any, killed it
	exited      verb = "exited"
	cutOff      verb = "cut off"
	rejoined    verb = "rejoined"
	quarantined verb = "quarantined"
	replayed    verb = "replayed"
	discarded   verb = "discarded"
	accepted    verb = "accepted"
	dropped     verb = "dropped by the broker"
	noted       verb = "-" // only for people
)

const (
	noMessage = -1
	// operator stands for the tools, and for the world, in place of a process.
	operator = 0
)

// event is one thing seen at a seam: in the handler, or in the store after a
// commit. None comes from the engine's account of itself.
type event struct {
	at      time.Duration
	process int
	verb    verb
	message int
	class   core.Class
	// record is the ID in the store, if the message is there.
	record string
	note   string
}

func (e event) String() string {
	s := fmt.Sprintf("%11.6f p%d %s", e.at.Seconds(), e.process, e.verb)
	if e.message != noMessage {
		s += fmt.Sprint(" m", e.message)
	}
	return strings.Join(strings.Fields(fmt.Sprint(s, " ", e.class, " ", e.record, " ", e.note)), " ")
}

// Violation is one broken promise.
type Violation struct{ Promise, Detail string }

func (v Violation) String() string { return v.Promise + ": " + v.Detail }

// History is what happened under one seed.
type History struct {
	// Violations is empty if every promise was kept.
	Violations []Violation

	plan   *plan
	events []event
}

func (h *History) breach(promise, format string, args ...any) {
	h.Violations = append(h.Violations, Violation{promise, fmt.Sprintf(format, args...)})
}

// String is the plan and the transcript.
func (h *History) String() string {
	var b strings.Builder
	fmt.Fprintln(&b, h.plan)
	for i, m := range h.plan.messages {
		fmt.Fprintf(&b, "m%d=%s/%s ", i, m.key, m.nature)
	}
	for _, e := range h.events {
		fmt.Fprint(&b, "\n", e)
	}
	return b.String()
}
