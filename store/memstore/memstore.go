// Package memstore is a store in memory, for tests. It forgets everything when
// the process ends, so it keeps no promise across a restart.
package memstore

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/bezoar-go/bezoar/store"
)

// Store is a [store.Store] in memory. It starts no goroutine and works inside a
// testing/synctest bubble.
type Store struct {
	mu      sync.RWMutex
	spaces  map[string]*table
	version int64
}

// table finds a key through the map, and needs the tree only for order.
type table struct {
	items map[string]store.Item
	keys  *btree.BTreeG[string]
}

// New returns an empty store.
func New() *Store { return &Store{spaces: map[string]*table{}} }

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.spaces[space]
	items := make([]store.Item, len(keys))
	for i, key := range keys {
		items[i] = t.read(key)
	}
	return items, nil
}

// Range implements [store.Store].
func (s *Store) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if span.Limit <= 0 {
		return nil, fmt.Errorf("memstore: Span.Limit is %d; it must be positive", span.Limit)
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	t := s.spaces[space]
	if t == nil {
		return nil, nil
	}
	var items []store.Item
	visit := func(key string) bool {
		if key < span.From {
			return false
		}
		if key < span.To {
			items = append(items, t.read(key))
		}
		return len(items) < span.Limit
	}
	if span.Reverse {
		t.keys.DescendLessOrEqual(span.To, visit)
	} else {
		t.keys.AscendRange(span.From, span.To, visit)
	}
	return items, nil
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, space string, c store.Commit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.spaces[space]
	if t == nil {
		t = &table{items: map[string]store.Item{}, keys: btree.NewOrderedG[string](32)}
		s.spaces[space] = t
	}
	for _, cond := range c.If {
		if t.items[cond.Key].Version != cond.Version {
			return store.ErrConflict
		}
	}
	s.version++
	for _, put := range c.Puts {
		t.set(put.Key, store.Item{Value: bytes.Clone(put.Value), Version: s.version})
	}
	for _, key := range c.Deletes {
		t.remove(key)
	}
	for _, add := range c.Adds {
		if count := t.items[add.Key].Count + add.Delta; count != 0 {
			t.set(add.Key, store.Item{Count: count, Version: s.version})
		} else {
			t.remove(add.Key)
		}
	}
	return nil
}

// Now is [time.Now].
func (s *Store) Now(ctx context.Context) (time.Time, error) { return time.Now(), ctx.Err() }

// Close does nothing, so a test can hand one store to a consumer after another.
func (s *Store) Close() error { return nil }

func (t *table) read(key string) store.Item {
	var it store.Item
	if t != nil {
		it = t.items[key]
	}
	it.Key, it.Value = key, bytes.Clone(it.Value)
	return it
}

func (t *table) set(key string, it store.Item) {
	before := len(t.items)
	t.items[key] = it
	if len(t.items) > before {
		t.keys.ReplaceOrInsert(key)
	}
}

func (t *table) remove(key string) {
	delete(t.items, key)
	t.keys.Delete(key)
}
