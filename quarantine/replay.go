package quarantine

import (
	"context"

	"github.com/bezoar-go/bezoar/park"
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
