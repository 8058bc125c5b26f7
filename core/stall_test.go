package core_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestAnOpenBreakerFetchesAgainOnceTheStoreHasNothingToProbeWith(t *testing.T) {
	test(t, memory.Config{Family: memory.FIFO, HoldTime: 2 * time.Minute}, func(r *rig) {
		var broken atomic.Bool
		broken.Store(true)
		r.send(stream("k", 20, 20)...)
		r.start(during(&broken, errDown))
		r.pass(90 * time.Second)
		r.wantHeld(0, 20, 0)
		plan, err := r.admin().Plan(r.Context(), quarantine.Request{
			Action: quarantine.ActionDiscard, Filter: quarantine.Filter{States: []park.State{park.Delayed}},
		})
		r.ok(err)
		_, err = r.admin().Discard(r.Context(), plan, quarantine.Options{})
		r.ok(err)
		r.wantHeld(0, 0, 0)

		broken.Store(false)
		r.send("new-1")
		r.pass(time.Minute)
		r.wantHandled("new-1")
	})
}

func TestAHaltEndsWhenItsMessagesHaveMovedIntoTheStore(t *testing.T) {
	for _, family := range []memory.Family{memory.Queue, memory.FIFO} {
		t.Run(string(family), func(t *testing.T) {
			test(t, memory.Config{Family: family, HoldTime: 2 * time.Minute}, func(r *rig) {
				r.cfg.OnPoison = core.Halt
				r.send("bad-1")
				p := r.start(badData)
				r.pass(time.Second)
				r.send("a-1")
				r.pass(30 * time.Second)
				r.wantHandled()
				r.pass(time.Minute)
				equal(r.T, "halts", len(p.Status().Halted), 0)
				r.wantHandled("a-1")
				r.wantHeld(1, 0, 0)
			})
		})
	}
}

func TestUnderSkipAHungHandlerStopsOnlyItsKeyInEveryProcess(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		r.cfg.OnPoison, r.cfg.Timeout, r.cfg.Limits.Window = core.Skip, time.Second, 16
		var hanging atomic.Bool
		hanging.Store(true)
		defer hanging.Store(false)
		handle := func(_ context.Context, name string, call int) error {
			if name != "stuck-1" {
				return nil
			}
			for call == 1 && hanging.Load() {
				time.Sleep(time.Second)
			}
			return errBad
		}
		r.send("stuck-1")
		first := r.start(handle)
		r.pass(5 * time.Second)
		var later []string
		for i := range 40 {
			later = append(later, fmt.Sprintf("stuck-2%02d", i))
		}
		r.send(later[:30]...)
		r.send("a-1")
		r.pass(time.Minute)
		r.wantHandled("a-1")

		r.start(handle)
		first.source.Zombie()
		r.send(later[30:]...)
		r.pass(time.Minute)
		r.wantHandled("a-1")

		hanging.Store(false)
		r.pass(time.Minute)
		r.wantHandled(append(later, "a-1")...)
		r.wantHeld(1, 0, 0)
	})

}

func TestSlowKeyCallsThatHaveReturnedDoNotEndRun(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Timeout, r.cfg.Limits.Abandoned = time.Second, 2
		r.cfg.Key = func(m *core.Message) ([]byte, error) {
			if strings.HasPrefix(string(m.Key), "slow") {
				time.Sleep(5 * time.Second)
			}
			return m.Key, nil
		}
		p := r.start(succeed)
		for _, name := range stream("slow", 4, 4) {
			r.send(name)
			r.pass(10 * time.Second)
		}
		r.ok(p.stop())
	})
}

func TestAHungKeyStaysHeldWhenOtherProcessesHaveSpentTheAllowance(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.cfg.Timeout, r.cfg.OnPoison = time.Second, core.Skip
		r.cfg.Store = slowStore{r.store, "m/allowance", time.Second}
		r.ok(store.Update(r.Context(), r.store, r.cfg.Name, func(tx *store.Tx) error {
			store.PutJSON(tx, "m/barren", 10)
			return nil
		}))
		goOn := make(chan struct{})
		defer close(goOn)
		handle := func(context.Context, string, int) error { <-goOn; return nil }
		r.send("stuck-1")
		r.start(handle)
		r.pass(10 * time.Second)
		r.wantHeld(0, 1, 0)
		r.start(handle)
		r.pass(time.Minute)
		equal(r.T, "calls", r.callsOf("stuck-1"), 1)
	})
}
