// Package holdtest puts held messages into a store without running a consumer,
// for tests and benchmarks of the tools that read them.
package holdtest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// Spec describes what Fill writes.
type Spec struct {
	// Lines is the number of keys, named by Key, and PerLine the messages of
	// each: a quarantined head and its followers. PerLine defaults to 1.
	Lines, PerLine int
	// Groups is the number of causes that the lines take in turn. Default 3.
	Groups int
}

// Key is the key of the i'th line.
func Key(i int) string { return fmt.Sprintf("key-%d", i) }

// Cause is the failure of the i'th group.
func Cause(i int) failure.Cause {
	classes := []failure.Class{failure.ClassUnknown, failure.ClassMalformed, failure.ClassInvalid}
	return failure.Cause{
		Class: classes[i%len(classes)], Fingerprint: fmt.Sprintf("%012x", 0xb0b0_0000_0000+i),
		Type: fmt.Sprintf("*billing.Error%d", i), Text: fmt.Sprintf("bug number %d", i),
	}
}

// Message is the n'th message of the i'th line.
func Message(i, n int) transport.Message {
	return transport.Message{
		ID: fmt.Sprintf("m-%d-%d", i, n), Topic: "orders", Key: []byte(Key(i)),
		Body: fmt.Appendf(nil, `{"line":%d,"n":%d}`, i, n),
	}
}

// Hold appends messages to a key's line. If it had no failed head, the head is
// then quarantined with the cause.
func Hold(tx *park.Tx, key park.Key, cause failure.Cause, ms ...transport.Message) *park.Line {
	l := tx.Open(key)
	for _, m := range ms {
		tx.Append(l, park.Entry{Message: m})
	}
	if l.Failure == nil {
		l.State, l.Due, l.Failure = park.Quarantined, time.Time{}, &park.Failure{Topic: ms[0].Topic, QuarantinedAt: tx.Now}
		l.Failure.Note(cause, tx.Now)
	}
	return l
}

// Fill creates the name if need be, and writes Lines × PerLine messages in
// large transactions.
func Fill(ctx context.Context, st store.Store, name string, spec Spec) (*park.Book, error) {
	const batch = 5000
	book, err := park.Create(ctx, st, name)
	perLine, groups := cmp.Or(spec.PerLine, 1), cmp.Or(spec.Groups, 3)
	for from, total := 0, spec.Lines*perLine; from < total && err == nil; from += batch {
		to, token := min(from+batch, total), rand.Uint64()
		err = book.Update(ctx, func(tx *park.Tx) error {
			var ids []string
			for i := from / perLine; i <= (to-1)/perLine; i++ {
				ids = append(ids, book.LineID(park.Key{Value: Key(i)}))
			}
			if tx.Load(ids...); !tx.Open(park.Key{Value: Key(from / perLine)}).Stamp(token) {
				return nil
			}
			for n := from; n < to; n++ {
				i := n / perLine
				Hold(tx, park.Key{Value: Key(i)}, Cause(i%groups), Message(i, n%perLine))
			}
			return nil
		})
	}
	return book, err
}
