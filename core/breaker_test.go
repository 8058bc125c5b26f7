package core_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// during fails every message while broken is set. Each call takes a moment.
func during(broken *atomic.Bool, err error) script {
	return func(context.Context, string, int) error {
		time.Sleep(time.Millisecond)
		if broken.Load() {
			return err
		}
		return nil
	}
}

func badData(_ context.Context, name string, _ int) error {
	time.Sleep(time.Millisecond)
	if strings.HasPrefix(name, "bad") {
		return errBad
	}
	return nil
}

func TestOutagePausesAndQuarantinesNothing(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		var broken atomic.Bool
		before, after := stream("a", 3000, 100), stream("b", 1000, 100)
		r.send(before...)
		p := r.start(during(&broken, errDown))
		r.pass(10 * time.Second)
		broken.Store(true)
		r.send(after...)
		r.pass(10 * time.Minute)
		equal(r.T, "paused", slices.Contains(p.Status().Paused, control.PausedByBreaker), true)
		// Two rounds of the workers, and a probe every 5 s.
		if calls := r.allCalls() - len(before); calls > 64+130 {
			r.Errorf("%d calls during the outage", calls)
		}
		broken.Store(false)
		r.pass(10 * time.Second)
		r.wantHandled(append(before, after...)...)
		equal(r.T, "quarantines", r.saw(core.EventQuarantined), 0)
	})
}

func TestMostlyTransientFailuresOpenTheBreaker(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Concurrency = 1
		all := stream("k", 60, 60)
		r.send(all...)
		r.start(func(_ context.Context, name string, call int) error {
			if call == 1 && slices.Index(all, name)%4 != 0 {
				return errDown
			}
			return nil
		})
		r.pass(time.Minute)
		equal(r.T, "opened", r.saw(core.EventBreakerOpened) > 0, true)
		r.wantHandled(all...)
	})
}

func TestOutageLongerThanTheHoldTimeLosesNothing(t *testing.T) {
	test(t, memory.Config{Family: memory.Queue, DeliveryLimit: 3, HoldTime: 2 * time.Minute}, func(r *rig) {
		r.cfg.Limits.Window = 50
		var broken atomic.Bool
		broken.Store(true)
		all := stream("k", 500, 25)
		r.send(all...)
		r.start(during(&broken, errDown))
		r.pass(20 * time.Minute)
		if held := r.held().Held; held == 0 || held > 100 {
			r.Errorf("%d messages moved into the store, want about one window", held)
		}
		broken.Store(false)
		r.pass(time.Minute)
		r.wantHandled(all...)
		equal(r.T, "dropped", len(r.topic.Dropped()), 0)
	})
}

func TestBadDeployIsContainedAcrossRestartsAndHeals(t *testing.T) {
	for name, err := range map[string]error{"unknown": errBug, "invalid": errBad} {
		t.Run(name, func(t *testing.T) {
			onEachFamily(t, func(r *rig) {
				var broken atomic.Bool
				broken.Store(true)
				all := stream("k", 1000, 50)
				r.send(all...)
				for range 3 {
					p := r.start(during(&broken, err))
					r.pass(time.Minute)
					r.ok(p.stop())
				}
				if n := r.saw(core.EventQuarantined); n > 10 {
					r.Fatalf("%d quarantines", n)
				}
				broken.Store(false)
				r.start(during(&broken, err))
				r.pass(time.Minute)
				r.wantHandled(all...)
				r.wantHeld(0, 0, 0)
			})
		})
	}
}

func TestBadDeployCostsNoMoreOnThreeProcesses(t *testing.T) {
	for _, strategy := range []core.Strategy{core.ParkKey, core.Skip} {
		test(t, memory.Config{Partitions: 6}, func(r *rig) {
			r.cfg.OnPoison = strategy
			var broken atomic.Bool
			for range 3 {
				r.start(during(&broken, errBug))
			}
			r.pass(time.Second)
			broken.Store(true)
			all := stream("k", 21, 21)
			r.send(all...)
			r.pass(time.Minute)
			equal(r.T, "quarantines", r.saw(core.EventQuarantined), 10)
			broken.Store(false)
			r.pass(6 * time.Minute)
			r.wantHandled(all...)
		})
	}
}

func TestQuarantinesOfAQuietBadSpellComeBack(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		var broken atomic.Bool
		broken.Store(true)
		r.start(during(&broken, errBad))
		r.send("a-1", "b-1", "c-1", "c-2")
		r.pass(100 * time.Millisecond)
		r.wantHeld(3, 0, 1)
		// A success just after the spell must not pass for proof against them.
		broken.Store(false)
		r.send("d-1")
		r.pass(10 * time.Second)
		r.wantHandled("a-1", "b-1", "c-1", "c-2", "d-1")
	})
}

func TestConfirmedQuarantineIsLeftAlone(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.start(badData)
		r.send("bad1-1")
		r.pass(10 * time.Millisecond)
		r.send("a-1")
		r.pass(time.Minute)
		equal(r.T, "calls when a success followed at once", r.callsOf("bad1-1"), 1)

		r.send("bad2-1")
		r.pass(3 * time.Second)
		r.send("a-2")
		r.pass(10 * time.Minute)
		equal(r.T, "calls when a probe had to decide", r.callsOf("bad2-1"), 2)
		equal(r.T, "DLQ copies", len(r.dlq.Messages()), 2)
	})
}

func TestHealingReplaysAMessageAtMostFiveTimes(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.start(func(_ context.Context, name string, call int) error {
			if name == "x-1" || strings.HasPrefix(name, "flaky") && call == 1 {
				return errBad
			}
			return nil
		})
		r.send("x-1")
		r.pass(10 * time.Millisecond)
		r.send("a-1")
		for _, name := range stream("flaky", 8, 8) {
			r.pass(time.Minute)
			r.send(name)
		}
		r.pass(time.Minute)
		equal(r.T, "calls", r.callsOf("x-1"), 1+5)
		r.wantHeld(1, 0, 0)
	})
}

func TestARunOfBadDataDoesNotHoldThePause(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		good := stream("k", 300, 30)
		r.send(stream("bad", 20, 20)...)
		r.send(good...)
		r.start(badData)
		r.pass(2 * time.Minute)
		r.wantHandled(good...)
		r.wantHeld(20, 0, 0)
	})
}

func TestARunLongerThanTheWindowNeedsAccepting(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Limits.Window = 50
		r.send(stream("bad", 500, 500)...)
		r.send("a-1")
		p := r.start(badData)
		r.pass(time.Minute)
		r.wantHandled()
		r.ok(r.admin().Resume(r.Context(), quarantine.ResumeOptions{Accept: []string{p.Status().BreakerFingerprint}}))
		r.pass(10 * time.Second)
		r.wantHandled("a-1")
		r.wantHeld(500, 0, 0)
	})
}

func TestWithoutATokenAMessageIsDelayedUntilItHasOutlivedOthers(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Concurrency = 1
		r.start(badData)
		for i, name := range stream("bad", 60, 60) {
			if r.send(name); i%5 == 4 {
				r.send("a" + name)
			}
			r.pass(10 * time.Millisecond)
		}
		r.pass(time.Second)
		r.wantHeld(11, 49, 0)
		equal(r.T, "alerted", r.saw(core.EventAllowanceSpent), 49)
		for _, name := range stream("b", 25, 1) {
			r.send(name)
			r.pass(time.Minute)
		}
		r.wantHeld(60, 0, 0)
	})
}

func TestManualPauseHoldsForEveryProcess(t *testing.T) {
	test(t, memory.Config{Partitions: 4}, func(r *rig) {
		r.start(succeed)
		r.pass(time.Second)
		r.ok(r.admin().Pause(r.Context()))
		r.pass(time.Second)
		r.start(succeed)
		all := stream("k", 100, 20)
		r.send(all...)
		r.pass(time.Minute)
		r.wantHandled()
		r.ok(r.admin().Resume(r.Context(), quarantine.ResumeOptions{}))
		r.pass(time.Second)
		r.wantHandled(all...)
	})
}
