package core_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// hookedStore lets a test step in around each Get and Commit.
type hookedStore struct {
	store.Store
	beforeGet func(keys []string) error
	commit    func(c store.Commit, apply func() error) error
}

func (s hookedStore) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if s.beforeGet != nil {
		if err := s.beforeGet(keys); err != nil {
			return nil, err
		}
	}
	return s.Store.Get(ctx, space, keys...)
}

func (s hookedStore) Commit(ctx context.Context, space string, c store.Commit) error {
	return s.commit(c, func() error { return s.Store.Commit(ctx, space, c) })
}

func puts(c store.Commit, prefix string) bool {
	return slices.ContainsFunc(c.Puts, func(p store.Put) bool { return strings.HasPrefix(p.Key, prefix) })
}

func TestAFailedReadAfterALostReplyFreesNoKey(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.send("a-1")
		var armed, lost atomic.Bool
		r.cfg.Store = hookedStore{
			Store: r.store,
			commit: func(c store.Commit, apply func() error) error {
				if err := apply(); err != nil || !puts(c, park.EntryKey("")) || !armed.Swap(false) {
					return err
				}
				lost.Store(true)
				return errStore
			},
			beforeGet: func(keys []string) error {
				if strings.HasPrefix(keys[len(keys)-1], park.LineKey("")) && lost.Swap(false) {
					return errStore
				}
				return nil
			},
		}
		r.start(failing(errBad, nil, "a-1"))
		r.pass(time.Second)
		armed.Store(true)
		r.send("a-2")
		r.pass(time.Second)
		r.wantHandled()
		r.wantHeld(1, 0, 1)
	})
}

func TestASoleOwnerRemembersALineWhoseReplyWasLost(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue}, func(r *rig) {
		cfg := r.cfg
		cfg.Source = soleSource{r.topic.Source("group")}
		cfg.Store = hookedStore{Store: r.store, commit: func(c store.Commit, apply func() error) error {
			if err := apply(); err != nil || !puts(c, park.EntryKey("")) {
				return err
			}
			return store.ErrConflict
		}}
		c, err := core.New(cfg, func(_ context.Context, m *core.Message) error {
			if string(m.Body) != "a-1" {
				r.Errorf("%s overtook a-1", m.Body)
			}
			return errBad
		})
		r.ok(err)
		go func() { _ = c.Run(r.Context()) }()
		r.send("a-1")
		r.pass(10 * time.Millisecond)
		r.send("a-2")
		r.pass(time.Second)
		r.wantHeld(1, 0, 1)
		r.Cleanup(func() { time.Sleep(time.Minute) })
	})
}

// redeliver makes the broker count one delivery of all that it has.
func (r *rig) redeliver() {
	src := r.topic.Source("group")
	_, err := src.Fetch(r.Context(), 100)
	r.ok(err)
	src.Crash()
}

func TestNoHandlerStartsOnceTheDrainIsOver(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue}, func(r *rig) {
		r.send("a-1")
		r.redeliver()
		r.send("b-1")
		// The store fails a-1's record once, and takes it just after the drain,
		// while the shutdown waits for the outbox.
		var tries atomic.Int32
		r.cfg.Store = slowRange{prefix: "o/", Store: hookedStore{Store: r.store, commit: func(c store.Commit, apply func() error) error {
			if puts(c, "a/") && tries.Add(1) == 1 {
				return errStore
			}
			return apply()
		}}}
		p := r.start(succeed)
		for len(r.done()) == 0 {
			r.pass(time.Millisecond)
		}
		r.ok(p.stop())
		equal(r.T, "tries to record a-1", tries.Load(), 2)
		r.wantHandled("b-1")
	})
}

// slowRange takes its time over the ranges under one prefix.
type slowRange struct {
	store.Store
	prefix string
}

func (s slowRange) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	if strings.HasPrefix(span.From, s.prefix) {
		time.Sleep(200 * time.Millisecond)
	}
	return s.Store.Range(ctx, space, span)
}

func TestNothingStartsWhileASoloAttemptIsOnRecord(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue}, func(r *rig) {
		r.send("a-1")
		r.redeliver()
		r.send("b-1")
		var recorded atomic.Bool
		r.cfg.Concurrency = 1
		r.cfg.Store = hookedStore{Store: r.store, commit: func(c store.Commit, apply func() error) error {
			time.Sleep(10 * time.Millisecond)
			recorded.Store(puts(c, "a/") || recorded.Load() && len(c.Deletes) == 0)
			return apply()
		}}
		r.recordDeath(r.topic.Messages()[0].Digest())
		r.start(func(_ context.Context, name string, _ int) error {
			equal(r.T, "a-1 on record while "+name+" runs", recorded.Load(), name == "a-1")
			return nil
		})
		r.pass(time.Second)
		equal(r.T, "deaths", r.saw(core.EventDeath), 1)
		r.wantHandled("a-1", "b-1")
	})
}

func TestWithoutAStoreARedeliveryIsSettledBeforeTheNextRuns(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue, AckDelay: time.Minute}, func(r *rig) {
		r.cfg.Store, r.cfg.OnPoison = nil, core.Skip
		r.send("a-1", "b-1")
		r.redeliver()
		r.start(func(_ context.Context, name string, call int) error {
			if name == "a-1" && call == 1 {
				return errDown
			}
			if n := len(r.topic.Unacked("group")); name == "b-1" && n != 1 {
				r.Errorf("a death in b-1 would raise the counts of %d messages", n)
			}
			return nil
		})
		r.pass(time.Second)
		r.wantHandled("a-1", "b-1")
	})
}

func TestWithoutAStoreARebalanceAcquitsNoKiller(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue}, func(r *rig) {
		r.cfg.Store, r.cfg.OnPoison = nil, core.Skip
		r.send("a-1")
		for range attempts.NativeDeaths {
			r.redeliver()
		}
		r.dlq.FailSends(errBug)
		p := r.start(succeed)
		r.pass(time.Second)
		p.source.Revoke()
		r.pass(time.Minute)
		equal(r.T, "calls", r.callsOf("a-1"), 0)
	})
}

func TestNoHandlerRunsBesideAKeyThatIsComputedAlone(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue}, func(r *rig) {
		r.send("a-1", "b-1")
		r.redeliver()
		r.recordDeath("key:" + r.topic.Messages()[1].Digest())
		var running atomic.Bool
		r.cfg.Key = func(m *core.Message) ([]byte, error) {
			if time.Sleep(time.Millisecond); running.Load() {
				r.Errorf("a handler runs beside the key of %s", m.Body)
			}
			return m.Key, nil
		}
		cfg := r.cfg
		cfg.Source = oneByOne{r.topic.Source("group")}
		c, err := core.New(cfg, func(context.Context, *core.Message) error {
			running.Store(true)
			time.Sleep(time.Second)
			running.Store(false)
			return nil
		})
		r.ok(err)
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		r.ok(c.Run(ctx))
		equal(r.T, "succeeded", c.Status().Counts.Succeeded, 2)
	})
}

type oneByOne struct{ transport.Source }

func (s oneByOne) Fetch(ctx context.Context, _ int) ([]*transport.Delivery, error) {
	return s.Source.Fetch(ctx, 1)
}

// recordDeath records an attempt by a process that never ends it.
func (r *rig) recordDeath(identity string) {
	book, err := park.Create(r.Context(), r.store, r.cfg.Name)
	r.ok(err)
	r.ok(book.Update(r.Context(), func(tx *park.Tx) error {
		attempts.Attempt{Key: attempts.Key(book, identity), Process: "dead"}.Begin(tx.KV, tx.Now)
		return nil
	}))
}

func TestARedeliveryOfAQuarantinedMessageSpendsNoToken(t *testing.T) {
	test(t, memory.Config{AckDelay: time.Minute}, func(r *rig) {
		r.cfg.OnPoison = core.Skip
		r.send("a-1")
		for range 3 {
			p := r.start(failing(errBad, nil, "a-1"))
			r.pass(time.Second)
			equal(r.T, "allowance", p.Status().Allowance, 9)
			p.source.Crash()
			r.pass(time.Second)
		}
		r.wantHeld(1, 0, 0)
	})
}

func TestTwoFirstStartsDoNotLookLikeAChangeOfScheme(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("a-1")
		quick := r.cfg
		// This process reads the counters long after whatever it read before.
		r.cfg.Store = slowRange{r.store, "n/"}
		slow := r.start(succeed)
		r.pass(time.Millisecond)
		r.cfg = quick
		r.start(failing(errBad, nil, "a-1"))
		r.pass(5 * time.Second)
		r.ok(slow.stop())
	})
}
