package park

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// LeaseTime is how long a lease lasts unless it is renewed, and so how long
// the lines of a dead process wait.
const LeaseTime = 9 * time.Second

// Lease is one process's right to run a line's messages.
type Lease struct {
	// Token names this taking of the lease; zero means no lease.
	Token uint64    `cbor:"1,keyasint"`
	Until time.Time `cbor:"2,keyasint"`
	// Hung: it is kept only because an abandoned handler has not returned. No
	// consumer may run the line, but an operator may change it.
	Hung bool `cbor:"3,keyasint,omitempty"`
}

// NewToken returns a random number other than zero.
func NewToken() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.BigEndian.Uint64(b[:]) | 1<<63
}

func randomSeq() uint64 { return NewToken() & (1<<39 - 1) }

// Busy reports whether a consumer may be running the line's messages now. An
// operator must then leave its entries alone, and can set Recall.
func (l *Line) Busy(now time.Time) bool {
	return l.Lease.Token != 0 && !l.Lease.Hung && now.Before(l.Lease.Until)
}

// Hung reports whether an abandoned handler may still be at work on the line's
// key. The lease then outlives the line's last entry.
func (l *Line) Hung(now time.Time) bool { return l.Lease.Hung && now.Before(l.Lease.Until) }

// wakes is when a consumer should next look at the line; zero for never.
func (l *Line) wakes() time.Time {
	at := l.Due
	if at.IsZero() {
		return at
	}
	for _, t := range []time.Time{l.Lease.Until, l.Recall} {
		if t.After(at) {
			at = t
		}
	}
	return at
}

// Take leases a line that is due, and reports whether the token now holds it.
// A lease that ran out instead of being given back means that its holder died,
// so what the line holds becomes suspect.
func (tx *Tx) Take(l *Line, token uint64) bool {
	if l.Lease.Token != token {
		if at := l.wakes(); l.Len == 0 || at.IsZero() || at.UnixMilli() > tx.Now.UnixMilli() {
			return false
		}
		if l.Lease.Token != 0 && !l.Lease.Hung {
			l.SuspectTo = l.Next
		}
	}
	l.Lease, l.Recall = Lease{Token: token, Until: tx.Now.Add(LeaseTime)}, time.Time{}
	tx.Save(l)
	return true
}

// Hang keeps a line's key from every process, for the sake of an abandoned
// handler. It leaves a line that a consumer is running alone.
func (tx *Tx) Hang(l *Line, token uint64) {
	if l.Busy(tx.Now) {
		return
	}
	l.Lease = Lease{Token: token, Until: tx.Now.Add(LeaseTime), Hung: true}
	if l.Len == 0 {
		l.Due = tx.Now.Add(markLinger)
	}
	tx.Save(l)
}

// Leased returns the line if the token still holds it, or nil.
func (tx *Tx) Leased(lineID string, token uint64) *Line {
	if l := tx.Line(lineID); l != nil && l.Lease.Token == token {
		return l
	}
	return nil
}

// Sweep looks at a drained line again. It goes once it has no marks left. A nil
// map means that the commits are not known.
func (tx *Tx) Sweep(l *Line, committed map[string]int64) {
	if committed != nil {
		l.DropMarks(committed)
	}
	l.Due = tx.Now.Add(markLinger)
	tx.Save(l)
}

// Due returns the IDs of lines that are due by the given time, earliest first.
func (b *Book) Due(ctx context.Context, by time.Time, limit int) ([]string, error) {
	items, err := b.st.Range(ctx, b.name, store.Span{From: duePrefix, To: duePrefix + stamp(by.Add(time.Millisecond)), Limit: limit})
	return convert(items, func(it store.Item) string { return it.Key[len(duePrefix)+stampLen:] }), err
}

// Fronts reads the first entries of each line, which the caller has leased: at
// least one, and otherwise as many as fit count and about bytes.
func (b *Book) Fronts(ctx context.Context, lines []*Line, count int, bytes int64) ([][]*Entry, error) {
	var keys []string
	ends := make([]int, len(lines))
	for i, l := range lines {
		n := max(1, min(int64(count), l.Len, bytes/max(1, l.Bytes/max(1, l.Len))))
		for seq := range uint64(n) {
			keys = append(keys, entryKey(l.ID, l.Head+seq))
		}
		ends[i] = len(keys)
	}
	entries, err := getAll(ctx, b, keys, decodeEntry)
	if err != nil {
		return nil, err
	}
	fronts := make([][]*Entry, len(lines))
	start := 0
	for i, end := range ends {
		for _, e := range entries[start:end] {
			if e != nil {
				fronts[i] = append(fronts[i], e)
			}
		}
		start = end
	}
	return fronts, nil
}
