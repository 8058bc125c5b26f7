// Package core is the pipeline. A [Consumer] reads a source, runs a [Handler]
// on each message, one at a time for each key, and deals with the messages
// that fail: it classifies, retries, delays, quarantines and parks them, and
// runs them again when they are replayed.
//
// Delivery is at least once, so handlers must be idempotent. They must also be
// safe for concurrent use.
package core

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/transport"
)

// Handler handles one message. It gets its own copy, which it may change or
// keep. Returning nil acks the message; an error's class decides its route.
type Handler func(ctx context.Context, m *Message) error

// Message is one message.
type Message = transport.Message

// Header is one header of a Message.
type Header = transport.Header

// Class is a kind of failure.
type Class = failure.Class

// The classes.
const (
	ClassMalformed = failure.ClassMalformed
	ClassInvalid   = failure.ClassInvalid
	ClassUnknown   = failure.ClassUnknown
	ClassTransient = failure.ClassTransient
	ClassCrash     = failure.ClassCrash
	ClassHang      = failure.ClassHang
)

// Malformed marks err as a failure to decode the message, which is quarantined
// at once. Like the other markers it returns nil for nil.
func Malformed(err error) error { return failure.Malformed(err) }

// Invalid marks err as a breach of the message's contract. The message is
// quarantined at once, and alerts go to its producer's owner.
func Invalid(err error) error { return failure.Invalid(err) }

// Transient marks err as one that waiting will mend.
func Transient(err error) error { return failure.Transient(err) }

// RetryAfter marks err as transient, and asks for no attempt sooner than d.
// A wait of more than an hour is cut to that.
func RetryAfter(d time.Duration, err error) error { return failure.RetryAfter(d, err) }

// Crashed says that the service to which the handler passed the message died
// while it had it. The message then runs alone, and is quarantined as a crash
// if that happens twice more.
func Crashed(err error) error { return failure.Crashed(err) }

// Classify returns err's class as a consumer with these Config.Rules would,
// or "" for nil.
func Classify(err error, rules ...func(error) Class) Class {
	if err == nil {
		return ""
	}
	for _, rule := range rules {
		if class, bad := failure.ParseClass(string(rule(err))); bad == nil {
			return class
		}
	}
	return failure.Classify(err)
}

// Attempt describes the running attempt.
type Attempt struct {
	// Consumer is Config.Name.
	Consumer string
	// Number is 1 for the message's first attempt.
	Number int
	// RecordID is set if the message comes from the store: it was delayed,
	// parked or quarantined.
	RecordID string
}

type attemptKey struct{}

// AttemptFrom returns the attempt that a handler's context belongs to.
func AttemptFrom(ctx context.Context) (Attempt, bool) {
	a, ok := ctx.Value(attemptKey{}).(Attempt)
	return a, ok
}
