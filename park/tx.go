package park

import (
	"context"
	"fmt"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// markLinger is how long a drained line waits between looks at the commit.
const markLinger = 5 * time.Second

// Tx changes any number of lines in one atomic write. Every change to a line's
// entries also rewrites the line, so that reading the line guards them all.
type Tx struct {
	// KV is the underlying transaction, for other items of the same space.
	KV *store.Tx
	// Now is the store's time when the transaction began.
	Now time.Time

	lines  map[string]*Line
	saved  []*Line
	book   *Book
	births []Key
}

// Update runs fn and commits. It runs fn again after a conflict; see
// store.Update.
func (b *Book) Update(ctx context.Context, fn func(*Tx) error) error {
	return store.Update(ctx, b.st, b.name, b.within(fn))
}

// Try is Update without the retries: it returns store.ErrConflict.
func (b *Book) Try(ctx context.Context, fn func(*Tx) error) error {
	return store.Try(ctx, b.st, b.name, b.within(fn))
}

func (b *Book) within(fn func(*Tx) error) func(*store.Tx) error {
	return func(kv *store.Tx) error {
		tx := &Tx{KV: kv, Now: b.Now(), book: b, lines: map[string]*Line{}}
		if err := fn(tx); err != nil {
			return err
		}
		for _, l := range tx.saved {
			tx.write(l)
		}
		return nil
	}
}

// LineKey is the store key of a line, for store.Tx.Load.
func LineKey(lineID string) string { return linePrefix + lineID }

// EntryKey is the store key of an entry, for store.Tx.Load.
func EntryKey(recordID string) string { return entryPrefix + recordID }

// Load reads lines ahead of Line, in one round trip.
func (tx *Tx) Load(lineIDs ...string) { tx.KV.Load(convert(lineIDs, LineKey)...) }

// Line returns the line with that ID, or nil. It may be Drained.
func (tx *Tx) Line(id string) *Line {
	l, cached := tx.lines[id]
	if !cached {
		key := LineKey(id)
		if value, ok := tx.KV.Get(key); ok {
			var err error
			l, err = decodeLine(key, value)
			tx.KV.Fail(err)
		}
		tx.lines[id] = l
	}
	return l
}

// Open returns a key's line, or a new, drained one.
func (tx *Tx) Open(key Key) *Line {
	id := tx.book.LineID(key)
	l := tx.Line(id)
	if l == nil {
		// A random start keeps a later line of this key from reusing record IDs.
		start := randomSeq()
		l = &Line{ID: id, Key: key, Head: start, Next: start, State: Drained}
		tx.lines[id] = l
	}
	l.Key = key // an erasure may have blanked it
	return l
}

// Save writes the line when the transaction commits.
func (tx *Tx) Save(l *Line) {
	if !l.dirty {
		l.dirty = true
		tx.saved = append(tx.saved, l)
	}
}

// Entry reads an entry, or returns nil.
func (tx *Tx) Entry(l *Line, seq uint64) *Entry {
	key := entryKey(l.ID, seq)
	value, ok := tx.KV.Get(key)
	if !ok {
		return nil
	}
	e, err := decodeEntry(key, value)
	tx.KV.Fail(err)
	return e
}

// Append adds a copy of e to the end of the line, and returns its number. The
// first entry of a drained line is delayed, and due now.
func (tx *Tx) Append(l *Line, e Entry) uint64 {
	if l.Len == 0 {
		l.Head, l.State, l.Due = l.Next, Delayed, tx.Now
	}
	e.Seq, e.size = l.Next, 0
	if e.HeldAt.IsZero() {
		e.HeldAt = tx.Now
	}
	l.Next++
	l.Len++
	tx.Rewrite(l, &e)
	return e.Seq
}

// Rewrite stores a changed entry, which was read from this line.
func (tx *Tx) Rewrite(l *Line, e *Entry) {
	value, err := encodeEntry(e)
	tx.KV.Fail(err)
	tx.KV.Put(entryKey(l.ID, e.Seq), value)
	l.Bytes += int64(len(value)) - e.size
	e.size = int64(len(value))
	tx.Save(l)
}

// Remove takes an entry, which was read from this line, out of it. If it was
// the head, the next one is due now. Removing the last one unblocks the key.
func (tx *Tx) Remove(l *Line, e *Entry) {
	tx.KV.Delete(entryKey(l.ID, e.Seq))
	l.Len--
	l.Bytes -= e.size
	tx.Save(l)
	if e.Seq != l.Head {
		return
	}
	l.Head++
	l.State, l.Due, l.Failure = Delayed, tx.Now, nil
	switch {
	case l.Len == 0:
		l.Head, l.State, l.Due, l.Recent = l.Next, Drained, tx.Now.Add(markLinger), nil
		l.Recall, l.Rate, l.PacedTo = time.Time{}, 0, 0
		if !l.Hung(tx.Now) {
			l.Lease = Lease{}
		}
	case uint64(l.Len) < l.Next-l.Head:
		l.Head = tx.firstEntry(l)
	}
}

// firstEntry finds the head of a line that has holes.
func (tx *Tx) firstEntry(l *Line) uint64 {
	if _, ok := tx.KV.Get(entryKey(l.ID, l.Head)); ok {
		return l.Head
	}
	key, ok := tx.KV.First(store.Span{From: entryKey(l.ID, l.Head), To: entryKey(l.ID, l.Next), Limit: 16})
	if !ok {
		// The only entries left were appended by this transaction.
		return l.Next - uint64(l.Len)
	}
	_, seq, err := ParseRecordID(key[len(entryPrefix):])
	tx.KV.Fail(err)
	return seq
}

func (tx *Tx) write(l *Line) {
	was, is := l.stored, footprint{}
	if l.Len > 0 || len(l.Marks) > 0 || l.Hung(tx.Now) {
		is = l.footprint()
		value, err := encoder.Marshal(l)
		if err != nil {
			tx.KV.Fail(fmt.Errorf("encode line %s: %w", l.ID, err))
		}
		tx.KV.Put(LineKey(l.ID), value)
	} else {
		tx.KV.Delete(LineKey(l.ID))
	}
	tx.move(was.dueKey, is.dueKey)
	tx.move(was.memberKey, is.memberKey)
	was.count(tx.KV.Add, -1)
	is.count(tx.KV.Add, +1)
	hangs := is.hungToken != 0 && is.hungToken != was.hungToken
	if (is.len > 0 && was.len == 0 || hangs) && !is.archive {
		tx.KV.Add(totalPrefix+countBirths, 1)
		tx.births = append(tx.births, l.Key)
	}
	if is.fingerprint != "" && is.fingerprint != was.fingerprint && !is.archive {
		tx.KV.Add(inflowPrefix+stamp(tx.Now.Truncate(time.Minute))+is.fingerprint, 1)
	}
}

func (tx *Tx) move(from, to string) {
	if from == to {
		return
	}
	if from != "" {
		tx.KV.Delete(from)
	}
	if to != "" {
		tx.KV.Put(to, nil)
	}
}
