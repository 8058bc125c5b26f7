package core_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// onSoleLog runs a test on a source like Kafka's.
func onSoleLog(t *testing.T, body func(*rig)) {
	test(t, memory.Config{}, func(r *rig) {
		r.sole = true
		body(r)
	})
}

func TestALogIsFetchedOnlyAsTheWorkersNeedIt(t *testing.T) {
	onSoleLog(t, func(r *rig) {
		r.cfg.Concurrency = 8
		names := stream("k", 20_000, 5000)
		r.send(names...)
		p := r.start(func(context.Context, string, int) error {
			time.Sleep(time.Millisecond)
			return nil
		})
		r.pass(time.Second)
		counts := p.Status().Counts
		if ahead := counts.Fetched - counts.Succeeded; counts.Succeeded < 7900 || ahead > 1000 {
			r.Errorf("%d handled of a possible 8000, and %d more fetched", counts.Succeeded, ahead)
		}
		r.pass(2 * time.Second)
		r.wantHandled(names...)
	})
}

func TestALogIsFetchedPastASlowKey(t *testing.T) {
	onSoleLog(t, func(r *rig) {
		r.send(stream("slow", 8000, 1)...)
		r.send("a-1")
		r.start(func(ctx context.Context, name string, _ int) error {
			if name != "a-1" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.pass(time.Second)
		r.wantHandled("a-1")
	})
}

func TestAReplayDoesNotStarveALog(t *testing.T) {
	onSoleLog(t, func(r *rig) {
		r.cfg.Concurrency = 4
		var fixed atomic.Bool
		r.start(func(_ context.Context, name string, _ int) error {
			switch {
			case !strings.HasPrefix(name, "bad"):
			case fixed.Load():
				time.Sleep(100 * time.Millisecond)
			default:
				return errBad
			}
			return nil
		})
		bad := stream("bad", 8000, 400)
		for _, head := range bad[:400] {
			r.send(head)
			r.send(stream("ok", 20, 20)...)
			r.pass(time.Second)
		}
		r.send(bad[400:]...)
		r.pass(time.Second)
		r.wantHeld(400, 0, 7600)
		fixed.Store(true)
		r.replayAll(10_000)
		r.pass(time.Second)
		for _, name := range []string{"x-1", "y-1", "z-1"} {
			r.send(name)
			r.pass(10 * time.Millisecond)
		}
		r.pass(30 * time.Second)
		equal(r.T, "the last new message was handled", slices.Contains(r.done(), "z-1"), true)
		equal(r.T, "the replay is still running", r.held().Parked > 0, true)
	})
}

func TestAnOpenBreakerOnALogProbesWithNewerMessages(t *testing.T) {
	onSoleLog(t, func(r *rig) {
		r.send(stream("bad", 5000, 5000)...)
		r.send("a-1")
		r.start(func(_ context.Context, name string, _ int) error {
			if name != "a-1" {
				return errBug
			}
			return nil
		})
		r.pass(time.Minute)
		equal(r.T, "the breaker opened", r.saw(core.EventBreakerOpened) > 0, true)
		r.wantHandled("a-1")
	})
}
