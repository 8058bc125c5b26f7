package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport"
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

// backwardsClock is a log whose producer's clock runs backwards.
type backwardsClock struct {
	transport.Source
	transport.Log
}

func (s backwardsClock) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	ds, err := s.Source.Fetch(ctx, limit)
	for _, d := range ds {
		d.Timestamp = time.Unix(1000-d.Offset, 0)
	}
	return ds, err
}

// A mark does not cover an older message with a later timestamp. Once that has
// run again, the newer one must too.
func TestARedeliveryPastADrainedLineEndsOnTheNewest(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		var order []string
		failed := false
		runStallingAt := func(stall string) {
			source := r.topic.Source("group").Transport()
			r.runFor(3*time.Second, backwardsClock{source, source.(transport.Log)}, func(ctx context.Context, m *core.Message) error {
				switch name := string(m.Body); {
				case name == stall:
					<-ctx.Done()
					return ctx.Err()
				case name == "k-2" && !failed:
					failed = true
					return core.RetryAfter(6*time.Second, errBug)
				case string(m.Key) == "k":
					order = append(order, name)
				}
				return nil
			})
		}
		r.send("first-1", "k-1", "between-1", "k-2")
		runStallingAt("first-1")
		r.cfg.Limits.Window = 1
		runStallingAt("first-1") // runs k-2 from the store
		equal(r.T, "before the redelivery", strings.Join(order, " "), "k-1 k-2")
		runStallingAt("between-1")
		runStallingAt("")
		equal(r.T, "after it", strings.Join(order, " "), "k-1 k-2 k-1 k-2")
	})
}
