package core

import (
	"context"
	"errors"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
)

const (
	outboxBatch = 500
	// outboxClaim is how long other processes leave a claimed copy alone. It is
	// longer than one send can take.
	outboxClaim = callTimeout + 5*time.Second
)

// outbox sends the DLQ the copies that it is owed. A DLQ that is down delays
// only the copies: the messages are safe in the store. Once stop has ended it
// makes a last round, and returns.
func (c *Consumer) outbox(ctx, stop context.Context) {
	pause := newBackoff()
	for last := false; ; {
		more, err := c.sendCopies(ctx)
		switch {
		case ctx.Err() != nil || last && (err != nil || !more):
			return
		case err != nil:
			last = !wait.Sleep(stop, pause.NextBackOff())
		case !more:
			pause.Reset()
			last = !c.outboxBell.Wait(stop, time.Second)
		}
	}
}

func (c *Consumer) sendCopies(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, outboxClaim)
	defer cancel()
	claimed, err := c.book.ClaimCopies(ctx, outboxBatch, outboxClaim)
	if errors.Is(err, store.ErrConflict) {
		return true, nil
	}
	if err != nil || len(claimed) == 0 {
		if owed, err := c.owesCopies(ctx); err == nil && !owed {
			c.do(func(s *scheduler, _ time.Time) { s.trouble.dlq = nil })
		}
		return false, err
	}
	sending, records, done, again, err := c.readCopies(ctx, claimed)
	if err != nil {
		return false, errors.Join(err, c.book.SettleCopies(ctx, nil, claimed))
	}
	more = len(again) > 0 || len(claimed) == outboxBatch
	var sent int64
	if len(records) > 0 {
		_ = within(ctx, func(ctx context.Context) error {
			for i, failed := range quarantine.SendCopies(ctx, c.cfg.DLQ, records, c.cfg.DLQReferences) {
				if failed != nil {
					err, again = failed, append(again, sending[i])
				} else {
					sent, done = sent+1, append(done, sending[i])
				}
			}
			return nil
		})
	}
	c.do(func(s *scheduler, _ time.Time) { s.trouble.dlq, s.counts.Copied = err, s.counts.Copied+sent })
	return more, errors.Join(err, c.book.SettleCopies(ctx, done, again))
}

// owesCopies is asked only while the DLQ is failing: another process may have
// sent what this one could not.
func (c *Consumer) owesCopies(ctx context.Context) (owed bool, err error) {
	c.mu.Lock()
	failing := c.s.trouble.dlq != nil
	c.mu.Unlock()
	if !failing {
		return true, nil
	}
	return c.book.OwesCopies(ctx)
}

// readCopies reads as many claimed records as fit one batch. Those that have
// left the store are done with, and the rest are for later.
func (c *Consumer) readCopies(ctx context.Context, claimed []park.Copy) (sending []park.Copy, records []*quarantine.Record, done, later []park.Copy, err error) {
	ids := make([]string, len(claimed))
	for i, cp := range claimed {
		ids[i], _, _ = park.ParseRecordID(cp.RecordID) // we wrote it
	}
	lines, err := c.book.Lines(ctx, ids...)
	if err != nil {
		return nil, nil, nil, nil, err
	}
	var chosen []int
	var bytes int64
	ids = ids[:0]
	for i, l := range lines {
		switch {
		case l == nil || l.Failure == nil || l.HeadID() != claimed[i].RecordID:
			done = append(done, claimed[i])
		case bytes >= batchBytes:
			later = append(later, claimed[i])
		default:
			chosen, ids, bytes = append(chosen, i), append(ids, l.HeadID()), bytes+l.Bytes/l.Len
		}
	}
	entries, err := c.book.Entries(ctx, ids...)
	for n, e := range entries {
		if i := chosen[n]; e == nil {
			done = append(done, claimed[i])
		} else {
			sending, records = append(sending, claimed[i]), append(records, quarantine.NewRecord(c.cfg.Name, lines[i], e))
		}
	}
	return sending, records, done, later, err
}
