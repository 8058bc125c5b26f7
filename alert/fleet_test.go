package alert_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/alert"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBook(t *testing.T) (*park.Book, alert.Config) {
	book, err := park.Create(t.Context(), memstore.New(), "billing")
	must(t, err)
	return book, alert.Config{Store: book.Store()}
}

func quarantine(t *testing.T, book *park.Book, key park.Key) (recordID string) {
	must(t, book.Update(t.Context(), func(tx *park.Tx) error {
		line := tx.Open(key)
		tx.Append(line, park.Entry{})
		line.State, line.Failure = park.Quarantined, &park.Failure{}
		line.Failure.Note(failure.Cause{Class: failure.ClassUnknown, Fingerprint: "fp"}, tx.Now)
		tx.Save(line)
		recordID = line.HeadID()
		return nil
	}))
	return recordID
}

// faultyStore counts writes, and can stop answering.
type faultyStore struct {
	store.Store
	writes atomic.Int64
	hung   atomic.Bool
}

func (s *faultyStore) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if s.hung.Load() {
		<-ctx.Done()
	}
	return s.Store.Get(ctx, space, keys...)
}

func (s *faultyStore) Commit(ctx context.Context, space string, c store.Commit) error {
	s.writes.Add(1)
	return s.Store.Commit(ctx, space, c)
}

func TestWithAStore(t *testing.T) {
	const raised, resolved = "critical breaker_open", "resolved breaker_open"
	bubble(t, "one alert until no process sees the cause", func(t *testing.T) {
		_, cfg := newBook(t)
		var in inbox
		a, b := start(t, cfg, &in), start(t, cfg, &in)
		a.status.BreakerSince = time.Now()
		run(time.Minute, a, b)
		a.status, b.status = b.status, a.status
		run(5*time.Minute, a, b)
		in.want(t, raised)
		b.status = healthy()
		run(5*time.Minute, a, b)
		in.want(t, raised, resolved)
	})
	bubble(t, "the next process takes over", func(t *testing.T) {
		_, cfg := newBook(t)
		var in inbox
		dead := start(t, cfg, &in)
		dead.status.BreakerSince = time.Now()
		run(time.Minute, dead)
		time.Sleep(time.Hour)
		next := start(t, cfg, &in)
		run(time.Minute, next)
		next.status.BreakerSince = time.Now()
		run(3*time.Minute, next)
		in.want(t, raised)
		next.status = healthy()
		run(3*time.Minute, next)
		in.want(t, raised, resolved)
	})
	bubble(t, "an undelivered alert silences nobody", func(t *testing.T) {
		_, cfg := newBook(t)
		var in inbox
		cutOff := start(t, cfg, &inbox{gate: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }})
		other := start(t, cfg, &in)
		cutOff.status.BreakerSince = time.Now()
		run(time.Minute, cutOff, other)
		other.status = cutOff.status
		run(time.Minute, cutOff, other)
		in.want(t, raised)
	})
	bubble(t, "a wrong resolve is taken back", func(t *testing.T) {
		_, cfg := newBook(t)
		var in inbox
		st := &faultyStore{Store: cfg.Store}
		a, b := start(t, alert.Config{Store: st}, &in), start(t, cfg, &in)
		a.status.BreakerSince = time.Now()
		run(time.Minute, a, b)
		st.hung.Store(true)
		run(3*time.Minute, a, b)
		st.hung.Store(false)
		run(time.Minute, a, b)
		in.want(t, raised, resolved, raised)
	})
	bubble(t, "a healthy consumer writes nothing, and a hung store is raised", func(t *testing.T) {
		_, cfg := newBook(t)
		var in inbox
		st := &faultyStore{Store: cfg.Store}
		p := start(t, alert.Config{Store: st}, &in)
		if run(5*time.Minute, p); st.writes.Load() != 0 {
			t.Errorf("%d writes", st.writes.Load())
		}
		st.hung.Store(true)
		p.status.StoreError = "timeout"
		run(31*time.Second, p)
		in.want(t, "critical store_down")
	})
	bubble(t, "inflow counts every process", func(t *testing.T) {
		book, cfg := newBook(t)
		var in inbox
		p := start(t, cfg, &in)
		for n := range 10 {
			quarantine(t, book, park.Key{Value: fmt.Sprint(n)})
		}
		run(8*time.Minute, p)
		in.want(t, "warning inflow", "resolved inflow")
	})
	bubble(t, "a key held too long", func(t *testing.T) {
		book, cfg := newBook(t)
		var in inbox
		for n := range 30 { // older, but they block no key
			quarantine(t, book, park.Key{Kind: park.Single, Value: fmt.Sprint(n)})
		}
		time.Sleep(time.Minute)
		id := quarantine(t, book, park.Key{Value: "customer"})
		time.Sleep(55 * time.Minute)
		p := start(t, cfg, &in)
		run(4*time.Minute, p)
		in.want(t)
		run(4*time.Minute, p)
		if a := in.want(t, "warning key_held/fp")[0]; a.Command != "bezoar show "+id+" --name billing" {
			t.Errorf("command %q", a.Command)
		}
	})
	bubble(t, "near the cap", func(t *testing.T) {
		book, cfg := newBook(t)
		must(t, control.WriteProfile(t.Context(), book, control.Profile{MaxHeld: 100, MaxHeldBytes: 1000}))
		var in inbox
		p := start(t, cfg, &in)
		p.status.Held.Held, p.status.Held.Bytes = 79, 799
		run(time.Minute, p)
		in.want(t)
		p.status.Held.Bytes = 800
		run(time.Second, p)
		in.want(t, "warning held_cap")
	})
	bubble(t, "skew against other processes' partitions", func(t *testing.T) {
		book, cfg := newBook(t)
		var in inbox
		p := start(t, cfg, &in)
		all := lags(9000, 5, 8)
		p.status.Partitions = all[:1]
		for range 70 {
			must(t, control.Beat(t.Context(), book, core.Status{Process: "peer", Running: true, Partitions: all[1:]}))
			run(control.BeatEvery, p)
		}
		in.want(t, "warning lag_skew/orders")
	})
}
