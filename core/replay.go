package core

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// frontSize is the most entries of one line that are read at a time.
const frontSize = 1000

// replay feeds the lines that are due to the scheduler. Retries of delayed
// messages, probes and operators' replays all come this way.
func (c *Consumer) replay(ctx context.Context) {
	var polled, asked time.Time
	for backlog := false; ctx.Err() == nil; {
		var lines int
		var room load
		c.do(func(s *scheduler, _ time.Time) {
			lines, room = s.leaseRoom()
			// With a backlog, wait for room for a good batch, but not for long.
			c.replayHungry = backlog
		})
		if lines > 0 && (backlog && lines >= min(256, c.cfg.Limits.Window/2) || time.Since(polled) >= pollEvery) {
			polled = time.Now()
			backlog = c.takeDue(ctx, lines, room.bytes, &asked)
			c.refill(ctx)
			continue
		}
		c.refill(ctx)
		c.replayBell.Wait(ctx, pollEvery-time.Since(polled)%pollEvery)
	}
}

// takeDue leases up to limit lines, and reports whether more may be due.
func (c *Consumer) takeDue(ctx context.Context, limit int, bytes int64, asked *time.Time) bool {
	j := &takeJob{token: park.NewToken(), bytes: bytes}
	err := within(ctx, func(ctx context.Context) (err error) {
		j.ids, err = c.book.Due(ctx, c.book.Now(), limit)
		return err
	})
	if err != nil || len(j.ids) == 0 {
		return false // the orders' poll reports a store that is down
	}
	j.committed = c.commits(ctx, asked)
	return c.perform(ctx, j) && len(j.ids) == limit && len(j.lines)+j.swept > 0
}

// commits returns the source's commits, or nil while they are unknown. It asks
// at most once a second, and does not wait long: old news only keeps marks longer.
func (c *Consumer) commits(ctx context.Context, asked *time.Time) (committed map[string]int64) {
	log, ok := c.cfg.Source.(transport.Log)
	if !ok {
		return map[string]int64{}
	}
	if time.Since(*asked) > time.Second {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var err error
		if committed, err = log.Committed(ctx); err != nil {
			committed = nil
		}
		*asked = time.Now()
	}
	c.do(func(s *scheduler, _ time.Time) {
		if committed != nil {
			s.replays.committed = committed
		}
		committed = s.replays.committed
	})
	return committed
}

// refill reads the fronts of the lines whose lanes are empty.
func (c *Consumer) refill(ctx context.Context) {
	var refills []refill
	var room load
	c.do(func(s *scheduler, _ time.Time) {
		refills, s.replays.refills = s.replays.refills, nil
		_, room = s.leaseRoom()
	})
	if len(refills) == 0 {
		return
	}
	lines := make([]*park.Line, len(refills))
	for i, r := range refills {
		lines[i] = r.line
	}
	var fronts [][]*park.Entry
	err := within(ctx, func(ctx context.Context) (err error) {
		// Half of the room is left for the lines that come due meanwhile.
		fronts, err = c.book.Fronts(ctx, lines, min(frontSize, room.items/2/len(lines)), room.bytes/2/int64(len(lines)))
		return err
	})
	c.fatal(err)
	c.do(func(s *scheduler, now time.Time) {
		for i, r := range refills {
			if err != nil {
				s.yield(r.lane, time.Second)
			} else {
				s.fill(r.lane, r.line, fronts[i], now)
			}
		}
	})
}

// heal wakes the quarantines that recent successes call into question.
func (c *Consumer) heal(ctx context.Context) {
	var h healing
	c.do(func(s *scheduler, _ time.Time) {
		h, s.healing.fingerprints, s.healing.probe = s.healing, nil, false
	})
	for _, fingerprint := range h.fingerprints {
		var woken int
		err := within(ctx, func(ctx context.Context) (err error) {
			woken, err = quarantine.Heal(ctx, c.book, fingerprint)
			return err
		})
		c.do(func(s *scheduler, now time.Time) {
			if err != nil {
				s.healing.fingerprints = append(s.healing.fingerprints, fingerprint)
			} else if woken > 0 {
				s.emit(Event{Kind: EventHealed, Fingerprint: fingerprint, Count: woken}, now)
			}
		})
	}
	if h.probe {
		// If this fails, their own backoff probes them.
		_ = within(ctx, func(ctx context.Context) error {
			_, err := quarantine.ProbeProvisional(ctx, c.book)
			return err
		})
	}
}
