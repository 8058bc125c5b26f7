package store

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"time"
)

// Tx is an optimistic transaction on one space. Reads are cached and become
// conditions of the commit; writes are buffered, and later reads see them.
//
// A failed read poisons the transaction: reads then give absent items, and
// Update returns the error instead of committing.
type Tx struct {
	ctx   context.Context
	st    Store
	space string
	cells map[string]*cell
	order []*cell
	err   error
}

type cell struct {
	key     string
	value   []byte
	version int64
	delta   int64
	present bool
	known   bool // value and present are valid
	loaded  bool // version is valid
	checked bool // the commit depends on version
	written bool
}

// Update runs fn and commits what it wrote. After a conflict it runs fn again
// on fresh data, so fn must have no other effects. Because a conflict can be
// the echo of this very commit, fn must also recognise its own earlier work.
func Update(ctx context.Context, st Store, space string, fn func(*Tx) error) error {
	for try := 0; ; try++ {
		err := Try(ctx, st, space, fn)
		if !errors.Is(err, ErrConflict) {
			return err
		}
		// Jitter parts two writers that keep colliding. It comes from crypto/rand,
		// which a simulation can pin.
		var jitter [1]byte
		_, _ = rand.Read(jitter[:]) // never fails
		select {
		case <-time.After(100 * time.Microsecond << min(try, 8) * time.Duration(jitter[0]) / 256):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Try is Update without the retries: it returns ErrConflict.
func Try(ctx context.Context, st Store, space string, fn func(*Tx) error) error {
	tx := &Tx{ctx: ctx, st: st, space: space, cells: map[string]*cell{}}
	err := fn(tx)
	if tx.err != nil {
		return tx.err
	}
	if err != nil {
		return err
	}
	var c Commit
	for _, x := range tx.order {
		if x.checked {
			c.If = append(c.If, Condition{x.key, x.version})
		}
		switch {
		case x.written && x.present:
			c.Puts = append(c.Puts, Put{x.key, x.value})
		case x.written:
			c.Deletes = append(c.Deletes, x.key)
		case x.delta != 0:
			c.Adds = append(c.Adds, Add{x.key, x.delta})
		}
	}
	if len(c.Puts)+len(c.Deletes)+len(c.Adds) == 0 {
		return nil
	}
	return st.Commit(ctx, space, c)
}

func (tx *Tx) cell(key string) *cell {
	x := tx.cells[key]
	if x == nil {
		x = &cell{key: key}
		tx.cells[key] = x
		tx.order = append(tx.order, x)
	}
	return x
}

// Load reads keys ahead of Get, in one round trip.
func (tx *Tx) Load(keys ...string) {
	var missing []string
	for _, key := range keys {
		if x := tx.cell(key); !x.known {
			x.known = true
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 || tx.err != nil {
		return
	}
	items, err := tx.st.Get(tx.ctx, tx.space, missing...)
	tx.Fail(err)
	for i, it := range items {
		x := tx.cells[missing[i]]
		x.value, x.version, x.present, x.loaded = it.Value, it.Version, it.Version != 0, true
	}
}

// Get reads a value, and makes the commit depend on its not changing.
func (tx *Tx) Get(key string) (value []byte, ok bool) {
	x := tx.cell(key)
	if !x.known {
		tx.Load(key)
	}
	x.checked = x.loaded
	return x.value, x.present
}

// First returns the lowest key of a span that this transaction has not deleted.
// It is no condition, so some other key must guard the span.
func (tx *Tx) First(span Span) (string, bool) {
	for page, err := range Pages(tx.ctx, tx.st, tx.space, span) {
		tx.Fail(err)
		for _, it := range page {
			if x := tx.cells[it.Key]; x == nil || !x.written || x.present {
				return it.Key, true
			}
		}
	}
	return "", false
}

// Put sets a value.
func (tx *Tx) Put(key string, value []byte) {
	x := tx.cell(key)
	x.value, x.present, x.known, x.written = value, true, true, true
}

// Delete removes a value or a counter.
func (tx *Tx) Delete(key string) {
	x := tx.cell(key)
	x.value, x.present, x.known, x.written = nil, false, true, true
}

// Add changes a counter.
func (tx *Tx) Add(key string, delta int64) { tx.cell(key).delta += delta }

// Err is the error that has poisoned the transaction, or nil.
func (tx *Tx) Err() error { return tx.err }

// Fail poisons the transaction, unless err is nil.
func (tx *Tx) Fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// Pages reads a whole span, span.Limit items at a time. It ends after an error.
func Pages(ctx context.Context, st Store, space string, span Span) iter.Seq2[[]Item, error] {
	return func(yield func([]Item, error) bool) {
		for span := span; ; {
			page, err := st.Range(ctx, space, span)
			if err != nil {
				yield(nil, err)
				return
			}
			if len(page) == 0 || !yield(page, nil) || len(page) < span.Limit {
				return
			}
			span = span.After(page[len(page)-1].Key)
		}
	}
}
