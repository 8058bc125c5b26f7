package quarantine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// Republish sends each of the plan's lines to a sink, in order and at the rate,
// and removes a message only once the sink has confirmed it. It stops at the
// first failure; what is left of a line then stays quarantined, and carrying
// the plan out again goes on from there. A crash can send a message twice.
//
// Messages that were parked after the preview are released to the consumer.
func (c *Consumer) Republish(ctx context.Context, p *Plan, to transport.Sink, opts Options) (Result, error) {
	queue, perSecond, res, err := c.begin(ctx, p, ActionRepublish, opts)
	if err != nil {
		return res, err
	}
	size, limit := auditIDs, rate.Inf
	if perSecond > 0 {
		size, limit = int(max(1, min(auditIDs, perSecond/10))), rate.Limit(perSecond)
	}
	limiter := rate.NewLimiter(limit, size)
	for len(queue) > 0 && err == nil {
		n := min(size, len(queue))
		if err = limiter.WaitN(ctx, size); err != nil {
			break
		}
		var rest []target
		rest, err = c.republish(ctx, queue[:n], size, to, opts, &res)
		queue = queue[n-len(rest):]
		if copy(queue, rest); opts.Progress != nil {
			opts.Progress(res)
		}
	}
	return res, err
}

// republish sends at most size messages, and returns the unfinished targets.
func (c *Consumer) republish(ctx context.Context, targets []target, size int, to transport.Sink, opts Options, res *Result) ([]target, error) {
	var fenced []target
	var lines []*park.Line
	read := map[string]*park.Line{}
	err := c.run(ctx, job{
		action: ActionRepublish, opts: Options{Patience: opts.Patience}, stale: (*target).stale,
		apply: func(tx *park.Tx, l *park.Line, _ *target, _ *AuditEntry) (effect, error) {
			l.Recall, read[l.ID] = tx.Now.Add(fenceTime), l
			return effect{fate: held}, nil
		},
		committed: func(t *target, e effect) {
			if e.fate == held {
				fenced, lines = append(fenced, *t), append(lines, read[t.line])
			}
		},
	}, slices.Clone(targets), res)
	if len(fenced) == 0 {
		return nil, err
	}
	slices.Reverse(fenced)
	slices.Reverse(lines)
	var sent map[string][]uint64
	if err == nil {
		sent, err = c.send(ctx, fenced, lines, size, to)
	}

	// What the sink confirmed is removed, and the fence lifted, even after a cancel.
	var rest []target
	perSecond, _ := opts.rate() // begin has checked it
	settled := c.run(context.WithoutCancel(ctx), job{
		action: ActionRepublish, opts: Options{Patience: opts.Patience}, reads: true,
		stale: func(t *target, l *park.Line) fate {
			if t.stale(l) == gone {
				return gone
			}
			return pending
		},
		apply: func(tx *park.Tx, l *park.Line, t *target, audit *AuditEntry) (effect, error) {
			head := l.HeadID()
			e := effect{fate: held, removed: remove(tx, l, sent[l.ID])}
			if e.removed == 0 {
				return e, nil
			}
			if audit.add(head, e.removed); t.stale(l) == gone {
				e.fate, e.released = done, release(l, perSecond)
			} else {
				detain(l, ActionRepublish, tx.Now)
			}
			return e, nil
		},
		committed: func(t *target, e effect) {
			if e.fate == held {
				rest = append(rest, *t)
			}
		},
	}, fenced, res)
	if err == nil {
		err = settled
	}
	return rest, err
}

// send publishes the front of each line, and returns the numbers of the
// entries that were confirmed with none missing before them.
func (c *Consumer) send(ctx context.Context, targets []target, lines []*park.Line, size int, to transport.Sink) (map[string][]uint64, error) {
	// The send must end while the fence stands.
	ctx, cancel := context.WithTimeout(ctx, fenceTime/2-time.Second)
	defer cancel()
	fronts, err := c.book.Fronts(ctx, lines, size/len(lines), readBytes/int64(len(lines)))
	if err != nil {
		return nil, err
	}
	var records []*Record
	var messages []*transport.Message
	for i, front := range fronts {
		for _, e := range front {
			if e.Seq >= targets[i].end {
				break
			}
			r := NewRecord(c.Name(), lines[i], e)
			if e.Unreadable {
				err = refusal{fmt.Errorf("%s could not be read from its broker: replace or discard it first", r.ID)}
				break
			}
			// A deduplicating queue must take it again, but not twice.
			m := e.Message
			m.ID = r.ID + "-r" + strconv.Itoa(targets[i].Replays)
			records, messages = append(records, r), append(messages, &m)
		}
	}
	if len(messages) == 0 {
		return nil, err
	}
	outcome := to.Send(ctx, messages...)
	sent, broken := map[string][]uint64{}, map[string]bool{}
	for i, r := range records {
		if failed := transport.ErrorAt(outcome, i); failed != nil {
			if broken[r.Line.ID] = true; err == nil {
				err = fmt.Errorf("republish %s: %w", r.ID, failed)
			}
		} else if !broken[r.Line.ID] {
			sent[r.Line.ID] = append(sent[r.Line.ID], r.Seq)
		}
	}
	return sent, err
}
