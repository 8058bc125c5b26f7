// Package quarantine is what people and tools see of held messages: records,
// their fingerprints and DLQ copies, and the operations that inspect, replay,
// discard, import and erase them.
package quarantine

import (
	"github.com/bezoar-go/bezoar/park"
)

// Record is one held message.
type Record struct {
	// ID never changes while the message is held, and is safe to log.
	ID string
	// Consumer is the name that holds it.
	Consumer string
	State    park.State
	park.Entry
	// Failure is nil unless this message itself has failed.
	Failure *park.Failure
	// Line is the line that it is in.
	Line *park.Line
}

// NewRecord describes an entry of a line.
func NewRecord(consumer string, l *park.Line, e *park.Entry) *Record {
	r := &Record{ID: park.RecordID(l.ID, e.Seq), Consumer: consumer, State: l.StateOf(e.Seq), Entry: *e, Line: l}
	if e.Seq == l.Head {
		r.Failure = l.Failure
	}
	return r
}
