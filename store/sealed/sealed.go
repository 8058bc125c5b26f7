// Package sealed encrypts the values of any store with AES-256-GCM.
//
// Counters, empty values, sizes and item keys stay visible. Item keys hold only
// salted hashes, and their salt is in a value.
package sealed

import (
	"context"
	"crypto/cipher"
	"errors"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// Store is a [store.Store] that encrypts the values of another.
type Store struct {
	inner store.Store
	keys  []Key
}

// New wraps inner. The first key writes, and all of them read.
func New(inner store.Store, keys ...Key) (*Store, error) {
	switch {
	case inner == nil:
		return nil, errors.New("sealed: the store to wrap is nil")
	case len(keys) == 0:
		return nil, errors.New("sealed: give at least one key")
	case slices.Contains(keys, Key{}):
		return nil, errors.New("sealed: a key is all zeros; make one with NewKey")
	}
	return &Store{inner: inner, keys: slices.Clone(keys)}, nil
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	items, err := s.inner.Get(ctx, space, keys...)
	if err != nil {
		return nil, err
	}
	return s.openAll(space, items)
}

// Range implements [store.Store].
func (s *Store) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	items, err := s.inner.Range(ctx, space, span)
	if err != nil {
		return nil, err
	}
	return s.openAll(space, items)
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, space string, c store.Commit) (err error) {
	if c.Puts, err = seal(s.keys[0], space, c.Puts); err != nil {
		return err
	}
	return s.inner.Commit(ctx, space, c)
}

// Now is the inner store's clock.
func (s *Store) Now(ctx context.Context) (time.Time, error) { return s.inner.Now(ctx) }

// Close closes the inner store.
func (s *Store) Close() error { return s.inner.Close() }

func (s *Store) opener(space string) *opener {
	return &opener{keys: s.keys, space: space, derived: map[derivation]cipher.AEAD{}}
}

func (s *Store) openAll(space string, items []store.Item) (_ []store.Item, err error) {
	o := s.opener(space)
	for i, it := range items {
		if len(it.Value) == 0 {
			continue
		}
		if items[i].Value, _, err = o.open(it); err != nil {
			return nil, err
		}
	}
	return items, nil
}
