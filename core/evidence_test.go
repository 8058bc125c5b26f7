package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestACrashingDeploymentIsContainedWithTheAllowanceSpent(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		r.start(func(ctx context.Context, name string, call int) error {
			if strings.HasPrefix(name, "crash") {
				return core.Crashed(errBug)
			}
			return badData(ctx, name, call)
		})
		for _, names := range [][]string{stream("bad", 5, 5), {"a-1"}, stream("badder", 5, 5), {"a-2"}} {
			r.send(names...)
			r.pass(time.Second)
		}
		r.wantHeld(10, 0, 0)
		r.send(stream("crash", 30, 30)...)
		r.pass(time.Hour)
		equal(r.T, "quarantined", r.held().Quarantined, 11)
	})
}

// A line's highest offset vouches for the lower ones of its key only if they
// had that key when it was written.
func TestAMessageWhoseKeyChangesIsNotTakenForADuplicate(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		var fixed atomic.Bool
		r.cfg.Key = func(m *core.Message) ([]byte, error) {
			if fixed.Load() {
				return []byte("bad"), nil
			}
			return m.Key, nil
		}
		r.send("a-1", "bad-1")
		p := r.start(func(ctx context.Context, name string, call int) error {
			if name == "a-1" {
				<-ctx.Done()
				return ctx.Err()
			}
			return errBad
		})
		r.pass(time.Second)
		r.ok(p.stop())
		r.wantHeld(1, 0, 0)

		fixed.Store(true)
		r.start(succeed)
		r.pass(10 * time.Second)
		r.replayAll(0)
		r.pass(10 * time.Second)
		equal(r.T, "calls of a-1", r.callsOf("a-1"), 2)
		r.wantHeld(0, 0, 0)
	})
}
