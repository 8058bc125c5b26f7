package core

import (
	"time"

	"github.com/bezoar-go/bezoar/control"
)

// Status is the state of one process.
type Status = control.Status

// Observer is told what a consumer does. Each observer has its own goroutine
// and queue, so a slow one never holds up the pipeline; past 10,000 waiting
// events it loses the newest. Successes are not events: Status counts them.
type Observer interface {
	// Event reports one thing that happened.
	Event(Event)
	// Status reports the state before the first event, then once a second, and
	// last when Run returns.
	Status(Status)
}

// EventKind says what happened.
type EventKind string

// The kinds of event.
const (
	// EventFailed: one attempt failed.
	EventFailed EventKind = "failed"
	// EventDelayed: the message went into the store, to run again later.
	EventDelayed EventKind = "delayed"
	// EventQuarantined: the message was quarantined.
	EventQuarantined EventKind = "quarantined"
	// EventParked: Count messages were parked behind a held one.
	EventParked EventKind = "parked"
	// EventAllowanceSpent: the message would have been quarantined, but too many
	// have been, so it is delayed.
	EventAllowanceSpent EventKind = "allowance_spent"
	// EventDeath: Count processes have died while running the message.
	EventDeath EventKind = "death"
	// EventInterrupted: Count shutdowns have cut the message's handler short.
	EventInterrupted EventKind = "interrupted"
	// EventHalted: the message stopped its partition.
	EventHalted EventKind = "halted"
	// EventHealed: Count quarantined messages with the fingerprint get another attempt.
	EventHealed EventKind = "healed"
	// EventBreakerOpened and EventBreakerClosed: the consumer paused or resumed.
	EventBreakerOpened EventKind = "breaker_opened"
	EventBreakerClosed EventKind = "breaker_closed"
)

// Event is one thing that happened. Nothing in it quotes a message or an
// error's text. Fields that do not apply are zero.
type Event struct {
	Kind     EventKind
	At       time.Time
	Consumer string

	Topic string
	// Position is "topic/partition@offset", or else the message's ID.
	Position string
	// Line stands for the message's key: it is a salted hash.
	Line string
	// RecordID names the message in the store, if it is there.
	RecordID string

	Class       Class
	Fingerprint string
	// Summary is the error's type and, for a panic, its innermost frame.
	Summary string
	// Attempts counts the message's failed attempts so far.
	Attempts int
	Count    int
}
