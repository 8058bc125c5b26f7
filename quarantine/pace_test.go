package quarantine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/control"
)

func running(t *testing.T, lines, perLine int) fixture {
	f := fill(t, lines, perLine)
	equal(t, control.Beat(f.ctx, f.book, control.Status{Process: "p1", Running: true}), nil)
	return f
}

func TestReplayStaysASecondAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := running(t, 100, 5)
		ctx, cancel := context.WithTimeout(f.ctx, 3100*time.Millisecond)
		defer cancel()
		p := f.plan(Request{Action: ActionReplay})
		res, err := f.Replay(ctx, p, Options{Rate: 50})
		equal(t, err, context.DeadlineExceeded)
		// Three seconds and one ahead, at ten lines of five a second.
		equal(t, [3]int{res.Done, int(f.totals().Quarantined), must(f.Track(f.ctx, p)).Untouched}, [3]int{40, 60, 60})
	})
}

func TestReplayBatches(t *testing.T) {
	for name, c := range map[string]struct {
		opts    Options
		paused  bool
		batches int
		took    time.Duration
	}{
		"default":   {batches: 7, took: 3 * time.Second},
		"high rate": {opts: Options{Rate: 20_000}, batches: 2},
		"unlimited": {opts: Options{Rate: Unlimited}, batches: 2},
		"at once":   {opts: Options{Rate: 1, AtOnce: true}, batches: 2},
		"paused":    {opts: Options{Rate: 1}, paused: true, batches: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, batches, start := running(t, 400, 1), 0, time.Now()
				if c.paused {
					equal(t, f.Pause(f.ctx), nil)
				}
				c.opts.Progress = func(Result) { batches++ }
				equal(t, must(f.Replay(f.ctx, f.plan(Request{Action: ActionReplay}), c.opts)).Done, 400)
				equal(t, batches, c.batches)
				equal(t, time.Since(start), c.took)
			})
		})
	}
}
