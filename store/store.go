// Package store defines the storage seam: an ordered, versioned key-value map
// with one atomic conditional write. Lines, leases and indexes are Go code on
// top of it, so a driver knows nothing about messages.
package store

import (
	"context"
	"errors"
	"time"
)

// ErrConflict means that a commit's condition did not hold, and so nothing was
// written by that call.
var ErrConflict = errors.New("store: conflicting write")

// ErrUnreadable marks stored data that this program cannot read: a wrong
// encryption key, a later format, or damage. Trying again does not help.
var ErrUnreadable = errors.New("stored data cannot be read")

// Store keeps independent spaces of items. A space is one consumer's name, or
// "" for the list of names. Keys are printable ASCII of at most 512 bytes, and
// never hold a message's data. Values are any bytes.
//
// Methods are safe for concurrent use, return when ctx ends, and need not
// retry. A read sees every commit that returned before it began. Returned
// values belong to the caller.
type Store interface {
	// Get returns one item for each key, in the same order. An absent key gives
	// an item whose Version is zero. The items need not be one snapshot.
	Get(ctx context.Context, space string, keys ...string) ([]Item, error)

	// Range returns the items of a span in byte order of their keys. It returns
	// fewer than the limit only when the span has no more.
	Range(ctx context.Context, space string, span Span) ([]Item, error)

	// Commit applies all of c, durably, if all of its conditions hold, and
	// otherwise returns ErrConflict. After any other error it may or may not have
	// been applied. It is never applied twice, provided that it changes a key
	// that it has a condition on; a client library's own resend of a commit that
	// had succeeded may therefore surface as ErrConflict.
	Commit(ctx context.Context, space string, c Commit) error

	// Now is the store's clock, which all processes share.
	Now(ctx context.Context) (time.Time, error)

	// Close frees the store.
	Close() error
}

// Item is a value or a counter. One key is only ever used as one of the two.
type Item struct {
	Key   string
	Value []byte
	// Version is zero for an absent key. A key never has the same version twice.
	// For a counter it is some number other than zero, and is no condition.
	Version int64
	// Count is a counter's value, and zero for any other item.
	Count int64
}

// Span selects the keys from From up to, but not including, To.
type Span struct {
	From, To string
	// Limit is the most items to return. It must be positive.
	Limit int
	// Reverse starts at the highest key.
	Reverse bool
}

// Prefix is the span of the keys that start with prefix.
func Prefix(prefix string, limit int) Span {
	return Span{From: prefix, To: prefix + "\x7f", Limit: limit}
}

// After is the rest of the span once key has been read.
func (s Span) After(key string) Span {
	if s.Reverse {
		s.To = key
	} else {
		s.From = key + " " // the lowest printable key above it
	}
	return s
}

// Commit is one atomic write. It may be large: tens of thousands of keys, or a
// value of 64 MiB. A key appears at most once in Puts, Deletes and Adds together.
type Commit struct {
	If   []Condition
	Puts []Put
	// Deletes removes values and counters. An absent key is no error.
	Deletes []string
	Adds    []Add
}

// Condition holds if the key has that version; zero asks that it be absent.
type Condition struct {
	Key     string
	Version int64
}

// Put sets a key's value and gives it a new version.
type Put struct {
	Key   string
	Value []byte
}

// Add changes a counter. An absent counter is zero, and one that reaches zero
// becomes absent.
type Add struct {
	Key   string
	Delta int64
}
