package quarantine

import (
	"context"
	"slices"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
)

// Outcome is where the items of a replayed plan stand.
type Outcome struct {
	// Succeeded are no longer held. One that was discarded meanwhile counts too.
	Succeeded int `json:"succeeded"`
	// Failed have failed again, and are quarantined or delayed.
	Failed int `json:"failed"`
	// Pending are due, and have not run yet.
	Pending int `json:"pending"`
	// Untouched have not been replayed, as after a cancel.
	Untouched int `json:"untouched"`
	// Draining is about how many previewed followers of the succeeded are still
	// to run, and Blocked the lines in which one of those has failed.
	Draining int64 `json:"draining"`
	Blocked  int   `json:"blocked"`

	NoConsumer bool `json:"no_consumer,omitempty"`
	Paused     bool `json:"paused,omitempty"`
}

// Finished reports whether nothing of the plan is still to run.
func (o Outcome) Finished() bool { return o.Pending == 0 && o.Draining == 0 }

// Track reports what has become of a plan that Replay was given.
func (c *Consumer) Track(ctx context.Context, p *Plan) (Outcome, error) {
	var o Outcome
	targets, err := c.targets(p, ActionReplay)
	if err != nil {
		return o, err
	}
	for chunk := range slices.Chunk(targets, 1000) {
		ids := make([]string, len(chunk))
		for i, t := range chunk {
			ids[i] = t.line
		}
		lines, err := c.book.Lines(ctx, ids...)
		if err != nil {
			return o, err
		}
		for i, l := range lines {
			o.count(&chunk[i], l)
		}
	}
	o.NoConsumer, o.Paused, err = c.idle(ctx)
	return o, err
}

func (o *Outcome) count(t *target, l *park.Line) {
	switch {
	case t.stale(l) == gone:
		o.Succeeded++
		if l == nil || l.Len == 0 || l.Head < t.head || l.Head >= t.End {
			return
		}
		if l.Failure != nil {
			o.Blocked++
		} else {
			o.Draining += min(l.Len, int64(t.End-l.Head))
		}
	case l.Failure == nil:
		o.Pending++
	case l.Failure.Replays == t.Replays:
		o.Untouched++
	case l.State != park.Delayed || l.Failure.Attempts > t.Attempts && l.Failure.Budget != park.Budget{}:
		o.Failed++
	default:
		o.Pending++
	}
}

// Wait tracks a replayed plan until it has finished, or until nothing can run
// because no consumer is running or the name is paused, as the Outcome says.
// It calls progress, if set, at each look.
func (c *Consumer) Wait(ctx context.Context, p *Plan, progress func(Outcome)) (Outcome, error) {
	for {
		start := c.book.Now()
		o, err := c.Track(ctx, p)
		if err != nil {
			return o, err
		}
		if progress != nil {
			progress(o)
		}
		if o.Finished() || o.NoConsumer || o.Paused {
			return o, nil
		}
		// A large plan is looked at less often, to leave the store to the consumers.
		if !wait.Sleep(ctx, max(pollEvery, 4*c.book.Now().Sub(start))) {
			return o, ctx.Err()
		}
	}
}
