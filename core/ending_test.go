package core_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// slowStore is slow to write under one prefix, and ignores its context meanwhile.
type slowStore struct {
	store.Store
	prefix string
	delay  time.Duration
}

func (s slowStore) Commit(ctx context.Context, space string, c store.Commit) error {
	if slices.ContainsFunc(c.Puts, func(p store.Put) bool { return strings.HasPrefix(p.Key, s.prefix) }) {
		time.Sleep(s.delay)
	}
	return s.Store.Commit(context.WithoutCancel(ctx), space, c)
}

// watchedSource counts settlements, and notes whether Close had any time.
type watchedSource struct {
	transport.Source
	settled    atomic.Int64
	closedLate atomic.Bool
}

func (s *watchedSource) Ack(d *transport.Delivery)     { s.settled.Add(1); s.Source.Ack(d) }
func (s *watchedSource) Release(d *transport.Delivery) { s.settled.Add(1); s.Source.Release(d) }

func (s *watchedSource) Close(ctx context.Context) error {
	s.closedLate.Store(ctx.Err() != nil)
	return s.Source.Close(ctx)
}

func (r *rig) runFor(d time.Duration, source transport.Source, handle core.Handler) {
	r.Helper()
	r.cfg.Source = source
	c, err := core.New(r.cfg, handle)
	r.ok(err)
	ctx, cancel := context.WithTimeout(r.Context(), d)
	defer cancel()
	r.ok(c.Run(ctx))
}

func TestAWriteThatOutlivesRunSettlesNothing(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.cfg.Store = slowStore{r.store, "e/", time.Minute}
		source := &watchedSource{Source: r.topic.Source("group").Transport()}
		r.send("bad-1")
		r.runFor(time.Second, source, func(context.Context, *core.Message) error { return errBad })
		r.pass(time.Minute)
		equal(r.T, "settlements", source.settled.Load(), 1)
		equal(r.T, "Close had no time to flush acks", source.closedLate.Load(), false)
	})
}

func TestAShutdownBeforeAKeyCallIsNoDeath(t *testing.T) {
	test(t, memory.Config{Family: memory.FIFO}, func(r *rig) {
		r.cfg.Store = slowStore{r.store, "a/", time.Second}
		r.cfg.Key = func(m *core.Message) ([]byte, error) { return m.Key, nil }
		r.send("a-1")
		r.bump(1)
		r.pass(time.Minute)
		r.runFor(500*time.Millisecond, r.topic.Source("group").Transport(), func(context.Context, *core.Message) error { return nil })
		open, err := r.store.Range(r.Context(), r.cfg.Name, store.Prefix("a/", 10))
		r.ok(err)
		equal(r.T, "attempts on record", len(open), 0)
	})
}

type panickingSource struct{ transport.Source }

func (panickingSource) Ack(*transport.Delivery) { panic("a fault in the driver") }

// A process that crashes is restarted. One that hangs with the lock held is not.
func TestAPanicOutsideTheHandlerEndsTheProcess(t *testing.T) {
	const child = "BEZOAR_TEST_PANICKING_DRIVER"
	if os.Getenv(child) != "" {
		test(t, memory.Config{}, func(r *rig) {
			r.send("a-1")
			r.runFor(time.Minute, panickingSource{r.topic.Source("group").Transport()}, func(context.Context, *core.Message) error { return nil })
		})
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=20s")
	cmd.Env = append(os.Environ(), child+"=1")
	if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), "panic: a fault in the driver") {
		t.Fatalf("the process did not end with the panic:\n%.500s", out)
	}
}
