package park_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newBook(t *testing.T) *park.Book {
	return must(park.Create(t.Context(), memstore.New(), "billing"))
}

func update(t *testing.T, b *park.Book, fn func(*park.Tx)) (last *park.Tx) {
	t.Helper()
	if err := b.Update(t.Context(), func(tx *park.Tx) error { last = tx; fn(tx); return nil }); err != nil {
		t.Fatal(err)
	}
	return last
}

func TestEntriesAreExact(t *testing.T) {
	b, r := newBook(t), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := park.Entry{Message: holdtest.Random(r), Original: new(holdtest.Random(r))}
		key := park.Key{Value: string(want.Message.Key)}
		var id string
		update(t, b, func(tx *park.Tx) { l := tx.Open(key); id = park.RecordID(l.ID, tx.Append(l, want)) })
		got, l := must(b.Entries(t.Context(), id))[0], must(b.Lines(t.Context(), b.LineID(key)))[0]
		if !reflect.DeepEqual(got.Message, want.Message) || !reflect.DeepEqual(got.Original, want.Original) || l.Key != key {
			t.Fatalf("got %#v, want %#v", got, want)
		}
		if line, seq, err := park.ParseRecordID(id); line != l.ID || seq != got.Seq || err != nil {
			t.Fatalf("%s parsed as %s, %d, %v", id, line, seq, err)
		}
	}
}

func TestIndexesAgreeWithARecount(t *testing.T) {
	b, r := newBook(t), rand.New(rand.NewPCG(3, 4))
	model := map[park.Key][]uint64{}
	for range 600 {
		update(t, b, func(tx *park.Tx) {
			for range 1 + r.IntN(6) {
				key := park.Key{Kind: park.Kind(r.IntN(4)), Value: holdtest.Key(r.IntN(2))}
				l, seqs := tx.Open(key), model[key]
				switch op := r.IntN(10); {
				case op < 4 || len(seqs) == 0:
					model[key] = append(seqs, tx.Append(l, park.Entry{Message: holdtest.Random(r)}))
				case op < 8:
					i := r.IntN(len(seqs)) * r.IntN(2)
					tx.Remove(l, tx.Entry(l, seqs[i]))
					model[key] = slices.Delete(seqs, i, i+1)
				case op == 8:
					l.State, l.Due, l.Failure = park.Quarantined, time.Time{}, &park.Failure{}
					l.Failure.Note(holdtest.Cause(r.IntN(3)), tx.Now)
				default:
					l.Replay(tx.Now, 1)
				}
				tx.Save(l)
			}
		})
		recount(t, b, model)
	}
}

func recount(t *testing.T, b *park.Book, model map[park.Key][]uint64) {
	ctx := t.Context()
	var totals park.Totals
	var due, members []string
	tallies := map[string]park.Tally{}
	for key, seqs := range model {
		l := must(b.Lines(ctx, b.LineID(key)))[0]
		items := must(b.Store().Range(ctx, b.Name(), store.Prefix(park.EntryKey(b.LineID(key)), 1000)))
		if len(items) != len(seqs) || (l == nil) != (len(seqs) == 0) || l != nil && (l.Head != seqs[0] || l.Len != int64(len(seqs))) {
			t.Fatalf("line %+v with %d entries, want %v", l, len(items), seqs)
		}
		if l == nil {
			continue
		}
		add := func(tally park.Tally) park.Tally {
			*map[park.State]*int64{park.Delayed: &tally.Delayed, park.Quarantined: &tally.Quarantined}[l.State]++
			if tally.Parked += l.Len - 1; key.Blocks() {
				tally.Keys++
			}
			return tally
		}
		if totals.Tally = add(totals.Tally); l.Failure != nil {
			tallies[l.Failure.Fingerprint] = add(tallies[l.Failure.Fingerprint])
			members = append(members, l.Failure.Fingerprint+string(l.State)+l.ID)
		}
		for _, it := range items {
			if key.Kind != park.Archive {
				totals.Held, totals.Bytes = totals.Held+1, totals.Bytes+int64(len(it.Value))
			}
		}
		if !l.Due.IsZero() {
			due = append(due, l.ID)
		}
	}
	var indexed []string
	for i := range 6 {
		q := park.Members{Fingerprint: holdtest.Cause(i / 2).Fingerprint, State: []park.State{park.Delayed, park.Quarantined}[i%2], PageSize: 2}
		for page, err := range b.Members(ctx, q) {
			for _, m := range must(page, err) {
				indexed = append(indexed, q.Fingerprint+string(q.State)+m.LineID)
			}
		}
	}
	same := func(a, b []string) bool { slices.Sort(a); slices.Sort(b); return slices.Equal(a, b) }
	if got := must(b.Totals(ctx)); got != totals {
		t.Fatalf("totals %+v, recounted %+v", got, totals)
	}
	if got := must(b.Tallies(ctx)); !reflect.DeepEqual(got, tallies) {
		t.Fatalf("tallies %+v, recounted %+v", got, tallies)
	}
	if got := must(b.Due(ctx, b.Now().Add(time.Hour), 100)); !same(got, due) || !same(indexed, members) {
		t.Fatalf("due %v, want %v; members %v, want %v", got, due, indexed, members)
	}
}

func TestMarksOutliveALineUntilTheCommitPasses(t *testing.T) {
	b, key, p := newBook(t), park.Key{Value: "k"}, &transport.Partition{ID: "orders/0"}
	at := func(offset, ms int64) *transport.Delivery {
		return &transport.Delivery{From: p, Positioned: true, Offset: offset, Timestamp: time.UnixMilli(ms)}
	}
	update(t, b, func(tx *park.Tx) {
		l := tx.Open(key)
		l.Admit(at(10, 500), true)
		tx.Remove(l, tx.Entry(l, tx.Append(l, park.Entry{})))
	})
	l := must(b.Lines(t.Context(), b.LineID(key)))[0]
	if !l.Seen(at(10, 500), true) || !l.Seen(at(3, 400), true) || l.Seen(at(11, 500), true) || l.Seen(at(3, 501), true) {
		t.Fatalf("wrong about redeliveries with %+v", l.Marks)
	}
	for _, next := range []int64{10, 11} {
		update(t, b, func(tx *park.Tx) { tx.Sweep(tx.Line(l.ID), map[string]int64{p.ID: next}) })
		if gone := must(b.Lines(t.Context(), l.ID))[0] == nil; gone != (next == 11) {
			t.Fatalf("committed to %d: gone is %v", next, gone)
		}
	}
}

func TestLeases(t *testing.T) {
	b := newBook(t)
	update(t, b, func(tx *park.Tx) {
		l := tx.Open(park.Key{Value: "k"})
		tx.Append(l, park.Entry{})
		if !tx.Take(l, 1) || tx.Take(l, 2) || !l.Busy(tx.Now) || l.SuspectTo != 0 {
			t.Fatalf("a live lease was not kept: %+v", l)
		}
		if tx.Now = tx.Now.Add(park.LeaseTime); !tx.Take(l, 2) || l.SuspectTo != l.Next || tx.Leased(l.ID, 1) != nil {
			t.Fatalf("a dead holder's line must be taken, as suspect: %+v", l)
		}
	})
}

func TestWatchSeesEveryProcess(t *testing.T) {
	b := newBook(t)
	w := b.Watch()
	key := func(i int) park.Key { return park.Key{Value: holdtest.Key(i)} }
	hold := func(i int) *park.Tx {
		return update(t, b, func(tx *park.Tx) { tx.Append(tx.Open(key(i)), park.Entry{}) })
	}
	expect := func(want ...int) {
		t.Helper()
		var got []int
		if err := w.Lookup(t.Context(), 4, key, func(i int) { got = append(got, i) }); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
	hold(0)
	expect(0)
	w.Committed(hold(1))
	expect(0, 1)
	hold(3) // by another process
	expect(0, 1, 3)
}

func TestNamesAndSchemes(t *testing.T) {
	ctx, st := context.Background(), memstore.New()
	if _, err := park.Open(ctx, st, "billing"); !errors.Is(err, park.ErrUnknownName) {
		t.Fatal(err)
	}
	b := must(holdtest.Fill(ctx, st, "billing", holdtest.Spec{Lines: 1}))
	if err := b.UseScheme(ctx, "other", false); !errors.Is(err, park.ErrScheme) || b.UseScheme(ctx, "other", true) != nil {
		t.Fatal(err)
	}
	if names := must(park.Names(ctx, st)); !slices.Equal(names, []string{"billing"}) {
		t.Fatal(names)
	}
}
