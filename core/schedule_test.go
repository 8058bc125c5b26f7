package core_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func slow(context.Context, string, int) error {
	time.Sleep(time.Second)
	return nil
}

func TestOrderDecidesWhatRunsInParallel(t *testing.T) {
	for order, want := range map[core.Order]int{core.OrderByKey: 4, core.OrderByPartition: 1, core.OrderNone: 8} {
		test(t, memory.Config{}, func(r *rig) {
			r.cfg.Order, r.cfg.Concurrency = order, 8
			r.send(stream("k", 12, 4)...)
			r.start(slow)
			r.pass(1500 * time.Millisecond)
			equal(r.T, "handled in one second by "+string(order), len(r.done()), want)
		})
	}
}

func TestKeylessMessagesAreIndependent(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		for _, body := range []string{"bad", "bad", "good"} {
			r.sendMessage(&core.Message{Body: []byte(body)})
		}
		r.start(badData)
		r.pass(time.Second)
		r.wantHandled("good")
		r.wantHeld(2, 0, 0)
	})
}

func TestHealthyPathWritesNothingAndReadsOnceABatch(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("bad-1")
		r.start(badData)
		r.pass(10 * time.Millisecond)
		r.send(stream("a", 20, 20)...) // earns the token back
		r.pass(1100 * time.Millisecond)
		gets, commits := r.store.gets.Load(), r.store.commits.Load()
		for _, name := range stream("k", 50, 50) {
			r.send(name)
			r.pass(2 * time.Millisecond)
		}
		equal(r.T, "handled", len(r.done()), 70)
		equal(r.T, "reads", r.store.gets.Load()-gets, 50)
		equal(r.T, "writes", r.store.commits.Load()-commits, 0)
	})
}

func TestWindowIsBounded(t *testing.T) {
	for name, limits := range map[string]core.Limits{"messages": {Window: 100}, "bytes": {Window: 100, WindowBytes: 100}} {
		test(t, memory.Config{}, func(r *rig) {
			r.cfg.Limits = limits
			all := stream("a", 5000, 1)
			r.send(all...)
			p := r.start(func(ctx context.Context, name string, _ int) error {
				if name == all[0] {
					time.Sleep(20 * time.Second)
				}
				return nil
			})
			r.pass(10 * time.Second)
			equal(r.T, "fetched, bounded by "+name, p.Status().Counts.Fetched, 100)
			equal(r.T, "committed", r.topic.Committed("group")[0], 0)
			r.pass(20 * time.Second)
			r.wantHandled(all...)
		})
	}
}

func TestStoreOutageStopsIntakeAndAcksNothingUnsafe(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		p := r.start(func(ctx context.Context, name string, call int) error {
			if name == "bad-1" && call == 1 {
				r.store.down.Store(true)
			}
			return badData(ctx, name, call)
		})
		r.send("bad-1", "bad-2")
		r.pass(time.Second)
		r.send("a-1")
		r.pass(time.Minute)
		r.wantHandled()
		equal(r.T, "at the broker", len(r.topic.Unacked("group")), 3)
		equal(r.T, "status", p.Status().StoreError, errStore.Error())
		equal(r.T, "logged", strings.Contains(r.logged(), errStore.Error()), true)
		r.store.down.Store(false)
		r.pass(3 * time.Second)
		r.wantHandled("a-1")
		r.wantHeld(1, 0, 1)
	})
}

func TestLostRepliesDoubleNothing(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		var fixed atomic.Bool
		all := stream("k", 60, 3)
		r.start(failing(errBad, &fixed, all[0]))
		r.pass(time.Second)
		r.store.loseReplies.Store(true)
		r.send(all...)
		r.pass(4 * time.Second)
		r.wantHeld(1, 0, 19)
		fixed.Store(true)
		r.replayAll(0)
		r.pass(10 * time.Second)
		r.wantHandled(all...)
		r.wantHeld(0, 0, 0)
	})
}

func TestDLQOutageDelaysOnlyTheCopy(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.dlq.FailSends(errors.New("no such topic"))
		r.send("bad-1")
		p := r.start(badData)
		r.pass(10 * time.Millisecond)
		r.send("a-1")
		r.pass(time.Minute)
		r.wantHandled("a-1")
		equal(r.T, "status", strings.Contains(p.Status().DLQError, "no such topic"), true)
		r.dlq.FailSends(nil)
		r.pass(time.Minute)
		equal(r.T, "copies", len(r.dlq.Messages()), 1)
		equal(r.T, "calls", r.callsOf("bad-1"), 1)
		equal(r.T, "status", p.Status().DLQError, "")
	})
}

func TestShutdownIsNoFailure(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.cfg.Timeout = time.Minute
		r.send("a-1", "a-2")
		handle := func(ctx context.Context, name string, call int) error {
			if name == "a-1" && call <= 5 {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		for range 5 {
			p := r.start(handle)
			r.pass(2 * time.Second)
			began := time.Now()
			if r.ok(p.stop()); time.Since(began) > 25*time.Second {
				r.Fatalf("the drain took %v", time.Since(began))
			}
			equal(r.T, "at the broker", len(r.topic.Unacked("group")), 2)
		}
		r.start(handle)
		r.pass(2 * time.Second)
		r.wantHandled("a-1", "a-2")
		equal(r.T, "failures", r.saw(core.EventFailed), 0)
		equal(r.T, "interruptions shown", r.saw(core.EventInterrupted), 5)
	})
}

func TestDrainFinishesWhatACommitWouldRepeat(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("a-1", "a-2", "a-3", "b-1", "a-4")
		p := r.start(slow)
		r.pass(500 * time.Millisecond)
		r.ok(p.stop())
		r.wantHandled("a-1", "a-2", "a-3", "b-1")
		equal(r.T, "committed", r.topic.Committed("group")[0], 4)
	})
}

func TestAZombieHoldsNothing(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("a-1", "a-2")
		handle := func(_ context.Context, name string, call int) error {
			if name == "a-1" && call == 1 {
				time.Sleep(10 * time.Second)
				return errBad
			}
			return nil
		}
		zombie := r.start(handle)
		r.pass(time.Second)
		wake := zombie.source.Zombie()
		r.start(handle)
		r.pass(30 * time.Second)
		wake()
		r.pass(time.Second)
		r.wantHandled("a-1", "a-2")
		equal(r.T, "quarantines", r.saw(core.EventQuarantined), 0)
	})
}

func TestHungHandlerIsAbandonedAndItsKeyStaysHeld(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.cfg.Timeout, r.cfg.Concurrency = time.Second, 1
		unhang := make(chan struct{})
		r.send("a-1", "a-2", "b-1")
		handle := func(_ context.Context, name string, call int) error {
			if name == "a-1" && call == 1 {
				<-unhang
				return errBug
			}
			return nil
		}
		p := r.start(handle)
		r.pass(3 * time.Second)
		r.wantHandled("b-1")
		equal(r.T, "class", r.only().Failure.Class, core.ClassHang)
		equal(r.T, "abandoned", p.Status().Abandoned, 1)
		r.start(handle)
		r.replayAll(0)
		r.pass(time.Minute)
		r.wantHandled("b-1")
		close(unhang)
		r.pass(2 * time.Second)
		r.wantHandled("a-1", "a-2", "b-1")
	})
}

func TestDiscardingAHungMessageDoesNotFreeItsKeyElsewhere(t *testing.T) {
	test(t, memory.Config{Family: memory.FIFO}, func(r *rig) {
		r.cfg.Timeout = time.Second
		unhang := make(chan struct{})
		r.send("a-1")
		hung := r.start(func(context.Context, string, int) error { <-unhang; return errBug })
		r.pass(3 * time.Second)
		plan, err := r.admin().Plan(r.Context(), quarantine.Request{Action: quarantine.ActionDiscard})
		r.ok(err)
		_, err = r.admin().Discard(r.Context(), plan, quarantine.Options{})
		r.ok(err)
		hung.source.FailFetches(errBug)
		r.start(succeed)
		r.send("a-2")
		r.pass(time.Minute)
		r.wantHandled()
		r.ok(hung.stop())
		close(unhang)
		r.pass(15 * time.Second)
		r.wantHandled("a-2")
	})
}

func TestTooManyHungHandlersEndRun(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Timeout, r.cfg.Limits.Abandoned = time.Second, 2
		unhang := make(chan struct{})
		defer close(unhang)
		r.send("a-1", "b-1", "c-1")
		p := r.start(func(context.Context, string, int) error { <-unhang; return nil })
		<-p.done
		equal(r.T, "ErrAbandoned", errors.Is(p.stop(), core.ErrAbandoned), true)
		r.wantHeld(3, 0, 0)
	})
}

func TestAKillerOfTheServiceBehindTheHandlerIsConvicted(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		var deaths, upAt atomic.Int64
		good := stream("k", 200, 40)
		r.send(good[:20]...)
		r.send("killer-1")
		r.send(good[20:]...)
		r.start(func(_ context.Context, name string, _ int) error {
			if time.Now().UnixNano() < upAt.Load() {
				return errDown
			}
			before := deaths.Load()
			if time.Sleep(time.Millisecond); name == "killer-1" {
				deaths.Add(1)
				upAt.Store(time.Now().Add(time.Second).UnixNano())
			}
			if time.Sleep(time.Millisecond); deaths.Load() != before {
				return core.Crashed(errBug)
			}
			return nil
		})
		r.pass(5 * time.Minute)
		r.wantHandled(good...)
		equal(r.T, "class", r.only().Failure.Class, core.ClassCrash)
		equal(r.T, "deaths", deaths.Load(), 3)
	})
}

func TestConfigKeyOrdersAndRunsInsideTheBoundary(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Timeout = time.Second
		unhang := make(chan struct{})
		defer close(unhang)
		var lookups atomic.Int64
		r.cfg.Key = func(m *core.Message) ([]byte, error) {
			key, _, _ := strings.Cut(string(m.Body), "-")
			switch {
			case key == "panics":
				panic("boom")
			case key == "exits":
				runtime.Goexit()
			case key == "hangs":
				<-unhang
			case key == "registry" && lookups.Add(1) < 4:
				return nil, errDown
			}
			return []byte(key), nil
		}
		for _, body := range []string{"bad-1", "panics", "exits", "hangs", "registry-1", "bad-2", "a-1"} {
			r.sendMessage(&core.Message{Body: []byte(body)})
		}
		r.start(badData)
		r.pass(time.Minute)
		r.wantHandled("registry-1", "a-1")
		r.wantHeld(4, 0, 1)
	})
}

func TestAChangedKeySchemeNeedsAdoption(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("bad-1")
		p := r.start(badData)
		r.pass(time.Second)
		r.ok(p.stop())
		r.cfg.Order = core.OrderByPartition
		p = r.start(badData)
		<-p.done
		equal(r.T, "refused", errors.Is(p.stop(), park.ErrScheme), true)
		r.cfg.AdoptKeyScheme = true
		r.start(badData)
		r.send("a-1")
		r.pass(time.Second)
		r.wantHandled("a-1")
	})
}

func TestCountsAloneDoNotConvictWhereThereIsAStore(t *testing.T) {
	test(t, memory.Config{Family: memory.FIFO}, func(r *rig) {
		r.send("a-1")
		r.bump(8)
		r.start(succeed)
		r.pass(5 * time.Second)
		r.wantHandled("a-1")
	})
}

// bump raises the count of the first message, as a process that dies does.
func (r *rig) bump(times int) {
	for range times {
		src := r.topic.Source("group")
		_, err := src.Fetch(r.Context(), 1)
		r.ok(err)
		src.Crash()
	}
}

func TestWithoutAStoreTheCopyComesBeforeTheAck(t *testing.T) {
	test(t, memory.Config{Family: memory.FIFO}, func(r *rig) {
		r.cfg.Store, r.cfg.OnPoison = nil, core.Skip
		r.send("killer-1")
		r.bump(4)
		r.send("bad-1", "bad-2x", "a-1")
		r.dlq.FailSends(errors.New("no such queue"))
		r.start(func(ctx context.Context, name string, call int) error {
			if name == "bad-2x" {
				return nil
			}
			return badData(ctx, name, call)
		})
		r.pass(time.Minute)
		r.wantHandled("a-1")
		equal(r.T, "at the broker", len(r.topic.Unacked("group")), 3)
		r.dlq.FailSends(nil)
		r.pass(time.Minute)
		r.wantHandled("a-1", "bad-2x")
		equal(r.T, "copies", len(r.dlq.Messages()), 2)
		equal(r.T, "calls", r.callsOf("bad-1")+r.callsOf("killer-1"), 1)
		equal(r.T, "at the broker", len(r.topic.Unacked("group")), 0)
	})
}
