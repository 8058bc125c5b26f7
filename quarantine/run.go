package quarantine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// DefaultRate is the messages a second that a replay releases.
	DefaultRate = 100
	// Unlimited is the Rate that sets no limit.
	Unlimited = -1

	defaultPatience = 10 * time.Second
	// recallTime is how long a recalled line waits for the operator.
	recallTime = 3 * time.Second
	// fenceTime keeps consumers off a line between the steps of one action.
	fenceTime = time.Minute
	pollEvery = 100 * time.Millisecond
	// stepEntries is about the most entries that one transaction removes.
	stepEntries = 2000
)

// Options steers Replay, Discard and Republish. The zero value is the defaults.
type Options struct {
	// Rate limits what is replayed, released or republished, in messages a
	// second. Default DefaultRate; see also Unlimited.
	Rate float64
	// Patience is how long to wait for lines that a consumer is running. Default 10 s.
	Patience time.Duration
	// AtOnce makes Replay mark every line without waiting for the rate, which
	// the consumers still keep to. A cancel then has little left to stop.
	AtOnce bool
	// Progress, if set, is called after each batch.
	Progress func(Result)
}

// rate is the limit as a line stores it: zero for none.
func (o Options) rate() (float64, error) {
	switch {
	case o.Rate == Unlimited:
		return 0, nil
	case o.Rate < 0 || math.IsNaN(o.Rate) || math.IsInf(o.Rate, 0):
		return 0, refusal{fmt.Errorf("rate %v: want a positive number of messages a second", o.Rate)}
	}
	return cmp.Or(o.Rate, DefaultRate), nil
}

// Result is what has become of a plan's items. It is valid also beside an
// error, as after a cancel; the items that it does not count are untouched,
// but for a long line that was in progress.
type Result struct {
	// Total is the number of items, and Done those that the action was applied to.
	Total int `json:"total"`
	Done  int `json:"done"`
	// Gone were no longer held, and Changed had been replayed since the preview.
	Gone    int `json:"gone"`
	Changed int `json:"changed"`
	// Busy are the IDs that a consumer would not let go of. Carrying the same
	// plan out again tries them again.
	Busy []string `json:"busy,omitempty"`
	// Removed counts the messages discarded or republished, followers included.
	Removed int64 `json:"removed"`
	// Released counts the followers that may now run.
	Released int64 `json:"released"`
	// NoConsumer and Paused say why what was released is not running yet.
	NoConsumer bool `json:"no_consumer,omitempty"`
	Paused     bool `json:"paused,omitempty"`
}

// Settled is the number of items that have been dealt with, of Total.
func (r Result) Settled() int { return r.Done + r.Gone + r.Changed + len(r.Busy) }

// fate is what one transaction did with one target.
type fate int

const (
	pending fate = iota // more is to be done
	done
	gone
	changed
	busy
	held // the caller goes on with it
)

// effect is a fate with its numbers.
type effect struct {
	fate
	removed, released int64
	// end, if not zero, is the target's new end.
	end uint64
}

// job applies one action to lines that no consumer is running.
type job struct {
	action Action
	opts   Options
	// reads: apply reads the head's entry.
	reads bool
	// stale gives pending for a line that the action still applies to.
	stale func(*target, *park.Line) fate
	// apply may run more than once, so it changes nothing but the transaction.
	apply func(*park.Tx, *park.Line, *target, *AuditEntry) (effect, error)
	// committed, if set, hears of each effect that took place.
	committed func(*target, effect)
	// pace spreads the batches over time. The zero value does not.
	pace pacer
}

// run carries out a job in batches, then waits for the lines that were busy.
func (c *Consumer) run(ctx context.Context, j job, queue []target, res *Result) error {
	var deadline time.Time
	for {
		var later []target
		for len(queue) > 0 {
			batch, err := j.pace.next(ctx, queue[:min(len(queue), auditIDs)])
			if err != nil {
				return err
			}
			effects, err := c.batch(ctx, j, batch)
			if err != nil {
				return err
			}
			// Unfinished targets stay at the front.
			next := len(effects)
			for i := next - 1; i >= 0; i-- {
				t, e := queue[i], effects[i]
				j.pace.spend(e)
				if res.count(e); j.committed != nil {
					j.committed(&t, e)
				}
				switch t.end = cmp.Or(e.end, t.end); e.fate {
				case pending:
					next--
					queue[next] = t
				case busy:
					later = append(later, t)
				}
			}
			if queue = queue[next:]; j.opts.Progress != nil {
				j.opts.Progress(*res)
			}
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(cmp.Or(j.opts.Patience, defaultPatience))
		}
		if queue = later; len(queue) == 0 || time.Now().After(deadline) {
			for _, t := range queue {
				res.Busy = append(res.Busy, t.ID)
			}
			return nil
		}
		if !wait.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}

func (r *Result) count(e effect) {
	r.Removed += e.removed
	r.Released += e.released
	switch e.fate {
	case done:
		r.Done++
	case gone:
		r.Gone++
	case changed:
		r.Changed++
	}
}

// batch runs one transaction over as many of the targets as fit in one.
func (c *Consumer) batch(ctx context.Context, j job, targets []target) ([]effect, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// A commit that a cancel cut short would leave the result in doubt.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fenceTime/2)
	defer cancel()
	var effects []effect
	err := c.change(ctx, j.action, func(tx *park.Tx, audit *AuditEntry) error {
		effects = nil
		n := load(tx, targets, j.reads)
		for i, removed := 0, int64(0); i < n && removed < stepEntries; i++ {
			t := &targets[i]
			l := tx.Line(t.line)
			e := effect{fate: j.stale(t, l)}
			if e.fate == pending && l.Busy(tx.Now) {
				if e.fate = busy; l.Recall.Before(tx.Now.Add(recallTime * 2 / 3)) {
					l.Recall = tx.Now.Add(recallTime)
					tx.Save(l)
				}
			} else if e.fate == pending {
				var err error
				takeOver(l)
				if e, err = j.apply(tx, l, t, audit); err != nil {
					return err
				}
				tx.Save(l)
			}
			effects, removed = append(effects, e), removed+e.removed
		}
		return nil
	})
	return effects, err
}

// takeOver ends a recall, and revokes a lease that has run out: its holder may
// only have stalled, and must not write what it read before the change.
func takeOver(l *park.Line) {
	if l.Recall = (time.Time{}); l.Lease.Token != 0 && !l.Lease.Hung {
		l.Lease, l.SuspectTo = park.Lease{}, l.Next
	}
}

// load reads the targets' lines, and with heads their first entries. It returns
// how many of the targets fit in one transaction.
func load(tx *park.Tx, targets []target, heads bool) int {
	ids := make([]string, len(targets))
	for i := range targets {
		ids[i] = targets[i].line
	}
	tx.Load(ids...)
	if !heads {
		return len(ids)
	}
	var keys []string
	n := 0
	for size := int64(0); n < len(ids) && size < readBytes; n++ {
		if l := tx.Line(ids[n]); l != nil && l.Len > 0 {
			keys, size = append(keys, park.EntryKey(l.HeadID())), size+l.Bytes/l.Len
		}
	}
	tx.KV.Load(keys...)
	return n
}

// remove takes the entries with these numbers out of a line. It goes from the
// last to the first, so that the head moves once. Holes are passed over.
func remove(tx *park.Tx, l *park.Line, seqs []uint64) (removed int64) {
	preload(tx, l, seqs)
	for _, seq := range slices.Backward(seqs) {
		if e := tx.Entry(l, seq); e != nil {
			tx.Remove(l, e)
			removed++
		}
	}
	return removed
}

func preload(tx *park.Tx, l *park.Line, seqs []uint64) {
	keys := make([]string, len(seqs))
	for i, seq := range seqs {
		keys[i] = park.EntryKey(park.RecordID(l.ID, seq))
	}
	tx.KV.Load(keys...)
}

// detain quarantines a line that an action has not finished with. If the action
// is never finished, nothing of the line runs until an operator says so.
func detain(l *park.Line, action Action, now time.Time) {
	if l.Failure == nil {
		cause := failure.Cause{Class: failure.ClassUnknown, Type: "interrupted", Text: fmt.Sprintf("an operator began to %s this line and has not finished", action)}
		cause.Fingerprint = Fingerprint(cause, &transport.Message{})
		l.Failure = &park.Failure{Cause: cause, First: now, Last: now}
	}
	if l.Failure.QuarantinedAt.IsZero() {
		l.Failure.QuarantinedAt = now
	}
	l.State, l.Due, l.Failure.Manual, l.Failure.Provisional = park.Quarantined, time.Time{}, true, false
}
