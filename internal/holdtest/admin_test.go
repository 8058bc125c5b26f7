package holdtest_test

import (
	"context"
	"flag"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

var (
	held     = flag.Int("held", 1_000_000, "the messages that BenchmarkAdmin holds")
	storeURL = flag.String("store", "", "a scratch store for BenchmarkAdmin to fill (default a new SQLite file)")
)

// pages are the reads that must stay quick however much is held.
func pages(ctx context.Context, c *quarantine.Consumer) map[string]func() error {
	all := map[string]func() error{
		"status": func() error { _, err := c.Status(ctx); return err },
		"groups": func() error { _, err := c.Groups(ctx, 0); return err },
	}
	for name, f := range map[string]quarantine.Filter{
		"all": {}, "group": {Group: holdtest.Cause(2).Fingerprint}, "class": {Class: "invalid"},
		"parked": {States: []park.State{park.Parked}}, "key": {Key: []byte(holdtest.Key(7))}, "topic": {Topic: "orders"},
	} {
		all["list-"+name] = func() error { _, err := c.List(ctx, f, "", 0); return err }
	}
	return all
}

func filled(t testing.TB, st store.Store, messages int) *quarantine.Consumer {
	name := testenv.Name(t)
	if _, err := holdtest.Fill(t.Context(), st, name, holdtest.Spec{Lines: messages / 4, PerLine: 4}); err != nil {
		t.Fatal(err)
	}
	c, err := quarantine.NewAdmin(st, "test").Open(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func open(t testing.TB, url string) store.Store {
	if url == "" {
		url = "sqlite:" + filepath.Join(t.TempDir(), "held.db")
	}
	st, err := connect.Store(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

// counting counts the items that are read.
type counting struct {
	store.Store
	items atomic.Int64
}

func (c *counting) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	c.items.Add(int64(len(keys)))
	return c.Store.Get(ctx, space, keys...)
}

func (c *counting) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	items, err := c.Store.Range(ctx, space, span)
	c.items.Add(int64(len(items)))
	return items, err
}

func TestFirstPagesReadLittle(t *testing.T) {
	st := &counting{Store: memstore.New()}
	for name, read := range pages(t.Context(), filled(t, st, 12_000)) {
		st.items.Store(0)
		if err := read(); err != nil || st.items.Load() > 600 {
			t.Errorf("%s read %d items: %v", name, st.items.Load(), err)
		}
	}
}

// slow takes a second over each range.
type slow struct{ store.Store }

func (s slow) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	time.Sleep(time.Second)
	return s.Store.Range(ctx, space, span)
}

func TestSlowStoreCutsPagesShortOnlyWhenMuchIsHeld(t *testing.T) {
	for messages, whole := range map[int]bool{200: true, 204: false} {
		synctest.Test(t, func(t *testing.T) {
			page, err := filled(t, slow{memstore.New()}, messages).List(t.Context(), quarantine.Filter{}, "", 1000)
			if err != nil {
				t.Fatal(err)
			}
			if (len(page.Records) == messages) != whole || (page.Next == "") != whole {
				t.Errorf("of %d held, the first page has %d and the cursor %q", messages, len(page.Records), page.Next)
			}
		})
	}
}

func TestAdminOnEachStore(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{
		"sqlite": func(testing.TB) string { return "" }, "redis": testenv.Redis, "postgres": testenv.Postgres,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, c := t.Context(), filled(t, open(t, url(t)), 120)
			listed, err := c.Export(ctx, quarantine.Selection{}, func(*quarantine.Record) error { return nil })
			if err != nil || listed != 120 {
				t.Fatal(listed, err)
			}
			plan, err := c.Plan(ctx, quarantine.Request{Action: quarantine.ActionDiscard, WholeLine: true})
			if err != nil {
				t.Fatal(err)
			}
			if res, err := c.Discard(ctx, plan, quarantine.Options{}); err != nil || res.Removed != 120 {
				t.Fatal(res, err)
			}
			if s, err := c.Status(ctx); err != nil || s.Totals != (park.Totals{}) {
				t.Fatal(s, err)
			}
			if log, err := c.Audit(ctx, "", 1); err != nil || log.Entries[0].Count != 120 {
				t.Fatal(log, err)
			}
		})
	}
}

func BenchmarkAdmin(b *testing.B) {
	c := filled(b, open(b, *storeURL), *held)
	reads := pages(b.Context(), c)
	reads["list-no-match"] = func() error {
		_, err := c.List(b.Context(), quarantine.Filter{Topic: "none"}, "", 0)
		return err
	}
	for name, read := range reads {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
