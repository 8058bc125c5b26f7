package quarantine

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
)

// Filter selects the records that meet all of its fields. The zero Filter
// selects every record.
type Filter struct {
	// Group is a fingerprint. It and Class judge a parked record by its head.
	Group string
	Class failure.Class
	// States selects any of the states.
	States []park.State
	// Key, unless nil, is the key that orders the message: the broker's, or what
	// Config.Key computed.
	Key []byte
	// Topic is the topic or queue that the message came from.
	Topic string
	// Since and Until bound the first failure, or for a message that has not
	// failed the time when it was held. Until is exclusive.
	Since, Until time.Time
}

// Selection is some records by ID or, without IDs, all that a Filter selects.
type Selection struct {
	IDs    []string
	Filter Filter
}

// ParseState reads a record's state in any letter case.
func ParseState(name string) (park.State, error) {
	s := park.State(strings.ToLower(strings.TrimSpace(name)))
	if s != park.Parked && !slices.Contains(headStates, s) {
		return "", refusal{fmt.Errorf("unknown state %.40q; the states are quarantined, delayed, parked and archived", name)}
	}
	return s, nil
}

func parseFingerprint(text string) (string, error) {
	clean := strings.ToLower(strings.TrimSpace(text))
	if b, err := hex.DecodeString(clean); err != nil || len(b) != 6 {
		return "", refusal{fmt.Errorf("%.40q is not a group's fingerprint: one has 12 hex digits", text)}
	}
	return clean, nil
}

// checked returns the filter in its canonical spelling.
func (f Filter) checked() (Filter, error) {
	var err error
	if f.Group != "" {
		if f.Group, err = parseFingerprint(f.Group); err != nil {
			return f, err
		}
	}
	if f.Class != "" {
		if f.Class, err = failure.ParseClass(string(f.Class)); err != nil {
			return f, refusal{err}
		}
	}
	f.States = slices.Clone(f.States)
	for i, s := range f.States {
		if f.States[i], err = ParseState(string(s)); err != nil {
			return f, err
		}
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return f, refusal{fmt.Errorf("the time range is empty: %s is not before %s", f.Since.Format(time.RFC3339), f.Until.Format(time.RFC3339))}
	}
	return f, nil
}

func (f *Filter) isZero() bool {
	return !f.byCause() && len(f.States) == 0 && f.Key == nil && f.Topic == "" && f.Since.IsZero() && f.Until.IsZero()
}

func (f *Filter) byCause() bool { return f.Group != "" || f.Class != "" }

func (f *Filter) wants(s park.State) bool { return len(f.States) == 0 || slices.Contains(f.States, s) }

func (f *Filter) during(t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || t.Before(f.Until))
}

func (f *Filter) cause(l *park.Line) bool {
	if l.Failure == nil {
		return !f.byCause()
	}
	return (f.Group == "" || f.Group == l.Failure.Fingerprint) && (f.Class == "" || f.Class == l.Failure.Class)
}

// head judges a failed head by all that its line tells, which is all but the key.
func (f *Filter) head(l *park.Line) bool {
	return f.cause(l) && f.wants(l.State) && f.during(l.Failure.First) && (f.Topic == "" || f.Topic == l.Failure.Topic)
}

func (f *Filter) record(r *Record) bool {
	if f.Key != nil && !bytes.Equal(f.Key, r.OrderKey()) {
		return false
	}
	if r.Failure != nil {
		return f.head(r.Line)
	}
	return f.cause(r.Line) && f.wants(r.State) && f.during(r.HeldAt) && (f.Topic == "" || f.Topic == r.Message.Topic)
}

// OrderKey is the key of the record's line if that has one, and otherwise the
// message's own. It is message data.
func (r *Record) OrderKey() []byte {
	if r.Line != nil && r.Line.Key.Kind == park.ByKey {
		return []byte(r.Line.Key.Value)
	}
	return r.Message.Key
}
