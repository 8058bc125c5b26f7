package quarantine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// Replay makes the plan's heads due, each with a fresh budget of attempts.
// Running consumers then feed them and their followers to the handler, in order
// and at the rate. It returns once all are marked; Track and Wait tell what
// became of them.
//
// Marking stays about a second ahead of the rate, so a cancel leaves the rest
// untouched. A line that is marked runs to its end. If no consumer is running,
// or the name is paused, everything is marked at once.
func (c *Consumer) Replay(ctx context.Context, p *Plan, opts Options) (Result, error) {
	return c.carryOut(ctx, p, job{action: ActionReplay, opts: opts}, func(tx *park.Tx, l *park.Line, t *target, rate float64, audit *AuditEntry) effect {
		l.Replay(tx.Now, rate)
		audit.add(t.ID, 1)
		return effect{fate: done, released: l.Len - 1}
	})
}

// Discard removes the plan's heads for good, and releases their followers at
// the rate. With Plan.WholeLine it removes the previewed followers too, none of
// which runs meanwhile: a long line goes from its end, and its head last. If
// that is interrupted, what is left stays quarantined.
func (c *Consumer) Discard(ctx context.Context, p *Plan, opts Options) (Result, error) {
	return c.carryOut(ctx, p, job{action: ActionDiscard, opts: opts, reads: true}, func(tx *park.Tx, l *park.Line, t *target, rate float64, audit *AuditEntry) effect {
		end := min(t.end, l.Next)
		from := end - min(end-l.Head, uint64(fit(l, stepEntries)))
		seqs := make([]uint64, end-from)
		for i := range seqs {
			seqs[i] = from + uint64(i)
		}
		last := from == l.Head
		e := effect{removed: remove(tx, l, seqs), end: from}
		if e.removed > 0 {
			audit.add(park.RecordID(l.ID, from), e.removed)
		}
		if !last {
			detain(l, ActionDiscard, tx.Now)
			return e
		}
		e.fate, e.released = done, release(l, rate)
		return e
	})
}

// release paces what is left of a line whose head has been removed.
func release(l *park.Line, rate float64) int64 {
	if l.Len > 0 {
		l.Rate, l.PacedTo = rate, l.Next
	}
	return l.Len
}

func (c *Consumer) carryOut(ctx context.Context, p *Plan, j job, apply func(*park.Tx, *park.Line, *target, float64, *AuditEntry) effect) (Result, error) {
	targets, rate, res, err := c.begin(ctx, p, j.action, j.opts)
	if err != nil {
		return res, err
	}
	if j.action == ActionReplay && !j.opts.AtOnce && !res.NoConsumer && !res.Paused {
		j.pace.rate = rate
	}
	j.stale = (*target).stale
	j.apply = func(tx *park.Tx, l *park.Line, t *target, audit *AuditEntry) (effect, error) {
		return apply(tx, l, t, rate, audit), nil
	}
	err = c.run(ctx, j, targets, &res)
	return res, err
}

func (c *Consumer) begin(ctx context.Context, p *Plan, action Action, opts Options) (targets []target, rate float64, res Result, err error) {
	if targets, err = c.targets(p, action); err != nil {
		return nil, 0, res, err
	}
	if rate, err = opts.rate(); err != nil {
		return nil, 0, res, err
	}
	res.Total = len(targets)
	res.NoConsumer, res.Paused, err = c.idle(ctx)
	return targets, rate, res, err
}

// idle says why nothing would run.
func (c *Consumer) idle(ctx context.Context) (noConsumer, paused bool, err error) {
	s, err := c.Status(ctx)
	if err != nil {
		return false, false, err
	}
	return len(s.Processes) == 0, s.Orders.Paused, nil
}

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
		if err := pause(ctx, max(pollEvery, 4*c.book.Now().Sub(start))); err != nil {
			return o, err
		}
	}
}

// Replace puts m's body in place of a held message's, and its headers and
// properties too where those are not nil. The record keeps its ID and place,
// and the message as it first arrived. The key cannot change, since the
// message's line was chosen by it. Replace does not replay.
func (c *Consumer) Replace(ctx context.Context, id string, m *transport.Message) error {
	line, seq, err := park.ParseRecordID(id)
	if err != nil {
		return refusal{err}
	}
	id = park.RecordID(line, seq)
	var res Result
	err = c.run(ctx, job{
		action: ActionEdit,
		stale: func(_ *target, l *park.Line) fate {
			if l == nil || seq < l.Head || seq >= l.Next {
				return gone
			}
			return pending
		},
		apply: func(tx *park.Tx, l *park.Line, _ *target, audit *AuditEntry) (effect, error) {
			e := tx.Entry(l, seq)
			if e == nil {
				return effect{fate: gone}, nil
			}
			if m.Key != nil && string(m.Key) != string(e.Message.Key) {
				return effect{}, refusal{errors.New("the replacement has another key than the record; leave the key out, or discard the record and send a new message")}
			}
			if e.Original == nil {
				e.Original = new(e.Message)
			}
			e.Message.Body, e.Unreadable = m.Body, false
			if m.Headers != nil {
				e.Message.Headers = m.Headers
			}
			if m.Properties != nil {
				e.Message.Properties = m.Properties
			}
			tx.Rewrite(l, e)
			audit.add(id, 1)
			return effect{fate: done}, nil
		},
	}, []target{{PlanItem: PlanItem{ID: id}, line: line}}, &res)
	switch {
	case err != nil:
		return err
	case res.Gone > 0:
		return c.notFound(id)
	case len(res.Busy) > 0:
		return fmt.Errorf("%s: %w", id, ErrBusy)
	}
	return nil
}
