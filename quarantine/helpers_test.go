package quarantine

import (
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

type fixture struct {
	*Consumer
	t   *testing.T
	ctx context.Context
}

func fill(t *testing.T, lines, perLine int) fixture {
	book := must(holdtest.Fill(t.Context(), memstore.New(), "billing", holdtest.Spec{Lines: lines, PerLine: perLine}))
	return fixture{&Consumer{book, "ann"}, t, t.Context()}
}

func key(i int) park.Key { return park.Key{Value: holdtest.Key(i)} }

func (f fixture) update(fn func(*park.Tx)) {
	equal(f.t, f.book.Update(f.ctx, func(tx *park.Tx) error { fn(tx); return nil }), nil)
}

func (f fixture) edit(i int, fn func(*park.Tx, *park.Line)) {
	f.update(func(tx *park.Tx) { l := tx.Open(key(i)); fn(tx, l); tx.Save(l) })
}

func (f fixture) hold(k park.Key, m transport.Message) {
	f.update(func(tx *park.Tx) { holdtest.Hold(tx, k, holdtest.Cause(0), m) })
}

func (f fixture) lease(i int, hung bool) {
	f.edit(i, func(tx *park.Tx, l *park.Line) {
		l.Lease = park.Lease{Token: 7, Until: tx.Now.Add(time.Hour), Hung: hung}
	})
}

func (f fixture) line(i int) *park.Line { return must(f.book.Lines(f.ctx, f.book.LineID(key(i))))[0] }
func (f fixture) totals() park.Totals   { return must(f.book.Totals(f.ctx)) }
func (f fixture) plan(r Request) *Plan  { return must(f.Plan(f.ctx, r)) }

// list reads all pages, and fails if a record comes twice.
func (f fixture) list(filter Filter, limit int) (all []*Record) {
	seen := map[string]bool{}
	for cursor := ""; ; {
		page := must(f.List(f.ctx, filter, cursor, limit))
		for _, r := range page.Records {
			equal(f.t, seen[r.ID], false)
			seen[r.ID], all = true, append(all, r)
		}
		if cursor = page.Next; cursor == "" {
			return all
		}
	}
}

type sinkFunc func([]*transport.Message) error

func (s sinkFunc) Send(_ context.Context, ms ...*transport.Message) error { return s(ms) }
func (sinkFunc) Close(context.Context) error                              { return nil }

func headers(pairs ...string) (hs []transport.Header) {
	for i := 0; i < len(pairs); i += 2 {
		hs = append(hs, transport.Header{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return hs
}
