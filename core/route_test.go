package core_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestPoisonParksOnlyItsKeyAndReplayReleasesItInOrder(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		all := stream("k", 300, 30)
		var fixed atomic.Bool
		r.send(all...)
		r.start(failing(errBad, &fixed, "k7-000003"))
		r.pass(time.Second)
		r.wantHeld(1, 0, 6)
		equal(r.T, "handled", len(r.done()), 293)
		equal(r.T, "DLQ copies", len(r.dlq.Messages()), 1)
		equal(r.T, "left at the broker", len(r.topic.Unacked("group")), 0)

		r.send("k7-000010")
		r.pass(time.Second)
		r.wantHeld(1, 0, 7)
		fixed.Store(true)
		r.replayAll(0)
		r.pass(time.Second)
		r.send("k7-000011")
		r.pass(time.Second)
		r.wantHandled(append(all, "k7-000010", "k7-000011")...)
		r.wantHeld(0, 0, 0)
	})
}

type typedNil struct{ text string }

func (e *typedNil) Error() string { return e.text }

func TestEachClassTakesItsRoute(t *testing.T) {
	errRule := errors.New("known to a rule")
	for name, c := range map[string]struct {
		fail  func(call int) error
		calls int
		class core.Class
		frame string
	}{
		"malformed": {func(int) error { return core.Malformed(errBug) }, 1, core.ClassMalformed, ""},
		"invalid":   {func(int) error { return fmt.Errorf("wrapped: %w", errBad) }, 1, core.ClassInvalid, ""},
		"unknown":   {func(int) error { return errBug }, 2, core.ClassUnknown, ""},
		"rule":      {func(int) error { return errRule }, 1, core.ClassInvalid, ""},
		"panic":     {func(int) error { panic("boom") }, 2, core.ClassUnknown, "route_test.go"},
		"Goexit":    {func(int) error { runtime.Goexit(); return nil }, 2, core.ClassUnknown, "route_test.go"},
		"typed nil": {func(int) error { return (*typedNil)(nil) }, 2, core.ClassUnknown, ""},
		"timeouts and then a joined permanent error": {func(call int) error {
			if call < 3 {
				return fmt.Errorf("call: %w", context.DeadlineExceeded)
			}
			return errors.Join(context.DeadlineExceeded, errBad)
		}, 3, core.ClassInvalid, ""},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, memory.Config{}, func(r *rig) {
				r.cfg.Concurrency = 1
				r.cfg.Rules = []func(error) core.Class{func(err error) core.Class {
					if errors.Is(err, errRule) {
						return core.ClassInvalid
					}
					return ""
				}}
				r.send("a-1", "b-1")
				r.start(func(_ context.Context, name string, call int) error {
					if name == "a-1" {
						return c.fail(call)
					}
					return nil
				})
				r.pass(3 * time.Second)
				r.wantHeld(1, 0, 0)
				r.wantHandled("b-1")
				f := r.only().Failure
				equal(r.T, "calls", r.callsOf("a-1"), c.calls)
				equal(r.T, "recorded attempts", f.Attempts, c.calls)
				equal(r.T, "class", f.Class, c.class)
				if !strings.Contains(f.Frame, c.frame) {
					r.Errorf("frame %q, want one in %s", f.Frame, c.frame)
				}
			})
		})
	}
}

func TestTransientFailureGoesThroughThreeTiers(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("a-1", "a-2")
		r.start(func(_ context.Context, name string, call int) error {
			if name == "a-1" {
				// A change of error does not reset the budget.
				return []error{errDown, context.DeadlineExceeded}[call%2]
			}
			return nil
		})
		r.pass(2 * time.Second)
		equal(r.T, "calls in the first tier so far", r.callsOf("a-1"), 3)
		equal(r.T, "at the broker", len(r.topic.Unacked("group")), 2)
		r.pass(2 * time.Second)
		equal(r.T, "calls in the first tier", r.callsOf("a-1"), 4)
		r.wantHeld(0, 1, 1)
		equal(r.T, "at the broker", len(r.topic.Unacked("group")), 0)
		r.pass(5 * time.Second)
		equal(r.T, "calls after the first delay", r.callsOf("a-1"), 5)
	})
}

func TestPatienceCountsOnlyWhileOthersSucceed(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Policies = map[core.Class]core.Policy{core.ClassTransient: {Patience: 20 * time.Minute}}
		r.send("a-1")
		r.start(failing(errDown, nil, "a-1"))
		r.pass(40 * time.Minute)
		r.wantHeld(0, 1, 0)
		for i, name := range stream("b", 30, 1) {
			if r.send(name); i == 13 {
				r.wantHeld(0, 1, 0)
			}
			r.pass(time.Minute)
		}
		r.wantHeld(1, 0, 0)
	})
}

func TestRetryAfterIsHonouredWithoutAWorker(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Concurrency = 1
		r.send("a-1", "a-2", "b-1")
		r.start(func(_ context.Context, name string, call int) error {
			if name == "a-1" && call < 3 {
				return core.RetryAfter([]time.Duration{3 * time.Second, time.Minute}[call-1], errBug)
			}
			return nil
		})
		r.pass(2900 * time.Millisecond)
		r.wantHandled("b-1")
		equal(r.T, "calls", r.callsOf("a-1"), 1)
		r.pass(59 * time.Second)
		equal(r.T, "calls", r.callsOf("a-1"), 2)
		r.pass(2 * time.Second)
		r.wantHandled("a-1", "a-2", "b-1")
	})
}

func TestEachAttemptGetsAFreshContextAndMessage(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Timeout = 50 * time.Millisecond
		r.send("a-1")
		var seen []string
		p := r.startHandler(func(ctx context.Context, m *core.Message) error {
			attempt, _ := core.AttemptFrom(ctx)
			seen = append(seen, fmt.Sprint(attempt.Number, " ", string(m.Body), " ", ctx.Err()))
			if m.Body[0] = '!'; attempt.Number == 1 {
				<-ctx.Done()
				return errors.New("some library's word for a timeout")
			}
			return nil
		})
		r.pass(time.Second)
		r.ok(p.stop())
		equal(r.T, "attempts", strings.Join(seen, "; "), "1 a-1 <nil>; 2 a-1 <nil>")
		r.wantHeld(0, 0, 0)
	})
}

func TestSkipLetsTheKeyGoOn(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.cfg.OnPoison = core.Skip
		var fixed atomic.Bool
		r.send("a-1", "a-2", "b-1", "b-2", "b-3")
		r.start(func(ctx context.Context, name string, call int) error {
			if name == "b-1" && call < 5 {
				return errDown // so that b-2 fails from the store
			}
			return failing(errBad, &fixed, "a-1", "b-2")(ctx, name, call)
		})
		r.pass(10 * time.Second)
		r.wantHandled("a-2", "b-1", "b-3")
		r.wantHeld(2, 0, 0)
		equal(r.T, "blocked keys", r.held().Keys, 0)
		equal(r.T, "DLQ copies", len(r.dlq.Messages()), 2)
		fixed.Store(true)
		r.replayAll(0)
		r.pass(time.Second)
		r.wantHandled("a-2", "a-1", "b-1", "b-3", "b-2")
	})
}

func TestHaltStopsOnePartitionUntilResumed(t *testing.T) {
	test(t, memory.Config{Partitions: 2}, func(r *rig) {
		r.cfg.OnPoison, r.cfg.Limits.Window = core.Halt, 16
		var fixed atomic.Bool
		all := stream("k", 400, 20)
		r.send(all...)
		p := r.start(failing(errBad, &fixed, "k0-000001"))
		r.pass(time.Minute)
		r.wantHeld(0, 0, 0)
		equal(r.T, "halted", len(p.Status().Halted), 1)
		equal(r.T, "calls", r.callsOf("k0-000001"), 1)
		left := map[int32]bool{}
		for _, m := range r.topic.Unacked("group") {
			left[m.Partition] = true
		}
		equal(r.T, "partitions with a backlog", len(left), 1)
		fixed.Store(true)
		r.ok(r.admin().Resume(r.Context(), quarantine.ResumeOptions{}))
		r.pass(time.Second)
		r.wantHandled(all...)
	})
}

func TestKeepRetryingNeverQuarantines(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.OnPoison = core.KeepRetrying
		var fixed atomic.Bool
		r.send("a-1", "a-2", "b-1")
		r.start(failing(errBad, &fixed, "a-1"))
		r.pass(20 * time.Minute)
		r.wantHeld(0, 1, 1)
		fixed.Store(true)
		r.pass(6 * time.Minute)
		r.wantHandled("a-1", "a-2", "b-1")
	})
}

func TestCapPausesAndDropsNothing(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Limits = core.Limits{Held: 10, Window: 20}
		var fixed atomic.Bool
		all := stream("a", 100, 1)
		r.send(all...)
		p := r.start(failing(errBad, &fixed, all[0]))
		r.pass(2 * time.Second)
		r.wantHeld(1, 0, 9)
		equal(r.T, "paused by the cap", slices.Contains(p.Status().Paused, control.PausedByCap), true)
		fixed.Store(true)
		r.replayAll(0)
		r.pass(time.Minute)
		r.wantHandled(all...)
	})
}

func TestReplayIsRateLimitedFollowersToo(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		var fixed atomic.Bool
		all := stream("k", 100, 5)
		r.send(all...)
		r.start(failing(errBad, &fixed, all[:5]...))
		r.pass(time.Second)
		r.wantHeld(5, 0, 95)
		fixed.Store(true)
		r.replayAll(10)
		r.pass(5 * time.Second)
		if n := len(r.done()); n < 35 || n > 60 {
			r.Fatalf("%d messages in 5 s at 10 a second", n)
		}
		r.pass(8 * time.Second)
		r.wantHandled(all...)
	})
}

func TestReplayThatFailsAgainEndsAndGetsAFreshBudget(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.send("a-1")
		r.start(failing(errBug, nil, "a-1"))
		r.pass(time.Second)
		r.send("b-1")
		r.pass(time.Second)
		id := r.only().ID
		for round := 1; round <= 15; round++ {
			r.replayAll(0)
			r.pass(2 * time.Second)
			r.wantHeld(1, 0, 0)
			equal(r.T, "calls", r.callsOf("a-1"), 2+2*round)
			equal(r.T, "DLQ copies", len(r.dlq.Messages()), 1+round)
		}
		equal(r.T, "ID", r.only().ID, id)
		equal(r.T, "replays", r.only().Failure.Replays, 15)
	})
}

func TestErrorTextIsBoundedRedactedAndNeverLogged(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		const marker = "s3cret"
		r.cfg.Redact = func(text string) string { return strings.ReplaceAll(text, marker, "***") }
		key := []byte(marker + strings.Repeat("\x00\xff", 5000))
		r.sendMessage(&core.Message{Key: key, Body: []byte(marker), Headers: []core.Header{{Key: "h", Value: []byte(marker)}}})
		p := r.start(func(_ context.Context, _ string, call int) error {
			if call == 1 {
				panic(marker)
			}
			return errors.New(marker + "\x00\xff" + strings.Repeat("é", 500_000))
		})
		r.pass(2 * time.Second)
		record := r.only()
		text := record.Failure.Text
		if len(text) > failure.MaxText || !utf8.ValidString(text) || !strings.HasPrefix(text, "***") || !strings.HasSuffix(text, "[cut]") {
			r.Errorf("stored %d bytes of text: %.40q", len(text), text)
		}
		equal(r.T, "key", string(record.Message.Key), string(key))
		r.ok(p.stop())
		if told := r.logged() + fmt.Sprint(r.events, p.Status()); strings.Contains(told, marker) || !strings.Contains(told, "quarantined") {
			r.Errorf("want a quarantine and no marker in:\n%s", told)
		}
	})
}

func TestMessagesPastALimitAreQuarantinedWithoutRunning(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Limits = core.Limits{MessageBytes: 100, Headers: 2}
		r.sendMessage(&core.Message{Body: make([]byte, 101)})
		r.sendMessage(&core.Message{Body: []byte("x"), Headers: make([]core.Header, 3)})
		r.sendMessage(&core.Message{Body: make([]byte, 100)})
		r.start(succeed)
		r.pass(time.Minute)
		r.wantHeld(2, 0, 0)
		equal(r.T, "calls", r.allCalls(), 1)
	})
}
