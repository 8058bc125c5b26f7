// Package park keeps held messages. For each consumer name and key there is
// one line: its head is delayed or quarantined, and the rest are parked behind
// it. Retry, quarantine and replay are all changes to a line.
package park

import (
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/transport"
)

// Kind says what a line is for.
type Kind uint8

// The kinds of line.
const (
	// ByKey holds the messages of one key.
	ByKey Kind = iota
	// ByPartition holds the messages of one partition.
	ByPartition
	// Single holds one message, named by its ID, and blocks nothing.
	Single
	// Archive holds one imported record, and blocks nothing.
	Archive
)

// Key names a line. Its Value is message data.
type Key struct {
	Kind  Kind   `cbor:"1,keyasint,omitempty"`
	Value string `cbor:"2,keyasint"`
}

// Blocks reports whether other messages can wait in such a line.
func (k Key) Blocks() bool { return k.Kind == ByKey || k.Kind == ByPartition }

// State is where a held message stands.
type State string

// The states. A line has the state of its head.
const (
	// Delayed: it runs when its line is due.
	Delayed State = "delayed"
	// Quarantined: it waits for an operator, or for healing.
	Quarantined State = "quarantined"
	// Archived: it was imported, and never runs by itself.
	Archived State = "archived"
	// Parked: it waits behind a head.
	Parked State = "parked"
	// Drained is a line without messages, kept only for its marks.
	Drained State = "drained"
)

// Line is the stored state of one line. Change it inside a Tx, and Save it.
type Line struct {
	// ID is a salted hash of Key. It is safe to log.
	ID  string `cbor:"-"`
	Key Key    `cbor:"1,keyasint"`

	// Entries are numbered from Head up to Next. Erasing can leave holes, but
	// Head is always an entry while Len is positive.
	Head  uint64 `cbor:"2,keyasint"`
	Next  uint64 `cbor:"3,keyasint"`
	Len   int64  `cbor:"4,keyasint"`
	Bytes int64  `cbor:"5,keyasint"`

	State State `cbor:"6,keyasint"`
	// Due is when the head runs next; zero for never. A quarantined head that is
	// due gets one attempt, as a probe.
	Due time.Time `cbor:"7,keyasint,omitzero"`
	// Failure is nil if the head has not failed.
	Failure *Failure `cbor:"8,keyasint,omitempty"`

	Lease Lease `cbor:"9,keyasint,omitzero"`
	// Recall asks the lease's holder to give the line back, and everybody to
	// leave it alone until then.
	Recall time.Time `cbor:"10,keyasint,omitzero"`
	// SuspectTo: entries below it were in the hands of a process that died.
	SuspectTo uint64 `cbor:"11,keyasint,omitempty"`

	// Rate limits the entries below PacedTo, in messages a second over all lines
	// and processes. Later arrivals are exempt, or a busy key would never drain.
	Rate    float64 `cbor:"12,keyasint,omitempty"`
	PacedTo uint64  `cbor:"13,keyasint,omitempty"`

	// Marks and Recent recognise redeliveries; see Admit.
	Marks  []Mark   `cbor:"14,keyasint,omitempty"`
	Recent []uint64 `cbor:"15,keyasint,omitempty"`
	// Tokens name the latest writes, so that one whose reply was lost is not
	// made twice.
	Tokens []uint64 `cbor:"16,keyasint,omitempty"`

	stored   footprint
	dirty    bool
	admitted *transport.Partition
}

// Failure is the story of a line's head.
type Failure struct {
	failure.Cause `cbor:"1,keyasint"`
	// Topic is the head's topic, here so that a list can be filtered cheaply.
	Topic string    `json:"-" cbor:"2,keyasint,omitempty"`
	First time.Time `json:"first" cbor:"3,keyasint"`
	Last  time.Time `json:"last" cbor:"4,keyasint"`
	// Attempts counts handler calls over the message's whole life.
	Attempts int `json:"attempts" cbor:"5,keyasint"`
	// History has the latest attempts, oldest first.
	History []Attempt `json:"history,omitempty" cbor:"6,keyasint,omitempty"`
	// Budget is what the message has used since it was last replayed.
	Budget Budget `json:"-" cbor:"7,keyasint,omitzero"`

	// QuarantinedAt is zero if it has never been quarantined.
	QuarantinedAt time.Time `json:"quarantined_at,omitzero" cbor:"8,keyasint,omitzero"`
	// Provisional: nothing shows yet that the message is at fault, and not the
	// deployment, so it is probed.
	Provisional bool `json:"provisional,omitempty" cbor:"9,keyasint,omitempty"`
	// Manual: only an operator may run it again.
	Manual bool `json:"manual,omitempty" cbor:"10,keyasint,omitempty"`
	// Replays counts operators' replays, and Heals the automatic ones.
	Replays int `json:"replays,omitempty" cbor:"11,keyasint,omitempty"`
	Heals   int `json:"heals,omitempty" cbor:"12,keyasint,omitempty"`
}

// Budget is what counts towards a quarantine.
type Budget struct {
	// Charged counts failures, less those that an open breaker excused.
	Charged int `cbor:"1,keyasint,omitempty"`
	// Delays counts the stays in the store; each is twice as long as the last.
	Delays int `cbor:"2,keyasint,omitempty"`
	// Outlived is how long it has failed while other messages succeeded.
	Outlived time.Duration `cbor:"3,keyasint,omitempty"`
	// Kills counts the deaths of a service behind the handler while it had this
	// message, and KillsAlone those when it had no other.
	Kills      int `cbor:"4,keyasint,omitempty"`
	KillsAlone int `cbor:"5,keyasint,omitempty"`
}

// Attempt is one failed attempt.
type Attempt struct {
	At    time.Time     `json:"at" cbor:"1,keyasint"`
	Class failure.Class `json:"class" cbor:"2,keyasint"`
	Type  string        `json:"type" cbor:"3,keyasint"`
}

const historyLimit = 10

// Note adds a failed attempt to the story.
func (f *Failure) Note(cause failure.Cause, at time.Time) {
	if f.First.IsZero() {
		f.First = at
	}
	f.Cause, f.Last = cause, at
	f.Attempts++
	f.History = appendLatest(f.History, Attempt{at, cause.Class, cause.Type}, historyLimit)
}

// appendLatest appends to a copy of list, and keeps the last limit elements.
func appendLatest[T any](list []T, v T, limit int) []T {
	return append(slices.Clip(list[max(0, len(list)+1-limit):]), v)
}

// Entry is one held message.
type Entry struct {
	// Seq is its place in the line.
	Seq     uint64
	Message transport.Message
	// Original is the message as it arrived, if an operator has replaced it.
	Original *transport.Message
	HeldAt   time.Time
	// Group is the consumer group that read it.
	Group string
	// Identity names it in the record of attempts, where that is not its ID.
	Identity string
	// Suspect: a process may have died while it had this message.
	Suspect bool
	// Unreadable: the driver could not produce the message that was sent, so it
	// must not reach the handler until it has been replaced.
	Unreadable bool
	// Unkeyed: the consumer's key function failed on it, so it is not in its
	// key's line, and only an operator may run it.
	Unkeyed bool

	size int64
}

// HeadID is the record ID of the line's head.
func (l *Line) HeadID() string { return RecordID(l.ID, l.Head) }

// StateOf is the state of the entry with that number.
func (l *Line) StateOf(seq uint64) State {
	if seq == l.Head {
		return l.State
	}
	return Parked
}

// Stamp notes a write's token, and reports false if the line already has it.
func (l *Line) Stamp(token uint64) bool {
	if l.Stamped(token) {
		return false
	}
	l.Tokens = appendLatest(l.Tokens, token, 4)
	return true
}

// Stamped reports whether the line, which may be nil, has the token.
func (l *Line) Stamped(token uint64) bool { return l != nil && slices.Contains(l.Tokens, token) }

// Replay makes the head due, with a fresh budget, and limits the rate of what
// the line holds now. A rate of zero is no limit.
func (l *Line) Replay(now time.Time, rate float64) {
	l.State, l.Due = Delayed, now
	l.Rate, l.PacedTo = rate, l.Next
	if l.Failure != nil {
		l.Failure.Budget = Budget{}
		l.Failure.Replays++
	}
}
