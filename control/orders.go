// Package control is how operators and running consumers talk through the
// store: orders go one way, and each process's status the other.
package control

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	ordersKey  = "m/orders"
	profileKey = "m/profile"
)

// Orders apply to every process of one name. Processes read them a few times
// a second.
type Orders struct {
	// Paused stops intake and replay until an operator resumes.
	Paused bool `json:"paused,omitempty"`
	// Resumes rises with each resume, which closes open breakers and lets
	// halted partitions try again.
	Resumes int `json:"resumes,omitempty"`
	// Accepts are failures that an operator has declared to be bad data.
	Accepts []Accept `json:"accepts,omitempty"`
	// Skips are unreadable positions that an operator has given up.
	Skips []Skip `json:"skips,omitempty"`
}

// Accept lets messages that fail with one fingerprint be quarantined without
// tripping the breaker or spending the allowance.
type Accept struct {
	Fingerprint string    `json:"fingerprint"`
	Until       time.Time `json:"until"`
}

// Skip moves a partition past the position at which it is stalled.
type Skip struct {
	// Partition is a transport.Progress.ID.
	Partition string    `json:"partition"`
	Offset    int64     `json:"offset"`
	Until     time.Time `json:"until"`
}

// ReadOrders returns the orders in force.
func ReadOrders(ctx context.Context, book *park.Book) (Orders, error) {
	o, err := store.Read[Orders](ctx, book.Store(), book.Name(), ordersKey)
	o.expire(book.Now())
	return o, err
}

// ChangeOrders edits the orders inside a transaction.
func ChangeOrders(tx *park.Tx, change func(*Orders)) {
	o, _ := store.GetJSON[Orders](tx.KV, ordersKey)
	o.expire(tx.Now)
	change(&o)
	store.PutJSON(tx.KV, ordersKey, o)
}

func (o *Orders) expire(now time.Time) {
	o.Accepts = slices.DeleteFunc(o.Accepts, func(a Accept) bool { return !now.Before(a.Until) })
	o.Skips = slices.DeleteFunc(o.Skips, func(s Skip) bool { return !now.Before(s.Until) })
}

// Profile is what the last process to start said about the consumer. It lets
// tools describe a name while nothing is running.
type Profile struct {
	Owner  string `json:"owner,omitempty"`
	System string `json:"system,omitempty"`
	Source string `json:"source,omitempty"`
	// DLQ: quarantined messages are copied to a dead-letter queue, as
	// references only if DLQReferences is set.
	DLQ           bool `json:"dlq,omitempty"`
	DLQReferences bool `json:"dlq_references,omitempty"`
	// Retention is how long a record that blocks no key is kept; zero for ever.
	Retention    time.Duration `json:"retention,omitempty"`
	MaxHeld      int64         `json:"max_held,omitempty"`
	MaxHeldBytes int64         `json:"max_held_bytes,omitempty"`
}

// ReadProfile returns the profile, which is zero if no consumer has started.
func ReadProfile(ctx context.Context, book *park.Book) (Profile, error) {
	return store.Read[Profile](ctx, book.Store(), book.Name(), profileKey)
}

// WriteProfile replaces the profile.
func WriteProfile(ctx context.Context, book *park.Book, p Profile) error {
	return book.Update(ctx, func(tx *park.Tx) error {
		if old, _ := store.GetJSON[Profile](tx.KV, profileKey); old != p {
			store.PutJSON(tx.KV, profileKey, p)
		}
		return nil
	})
}
