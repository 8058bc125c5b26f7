package core

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// minimal is the state of a consumer without a store, where the broker's count
// alone convicts. That is fair only if a crash raises no other count, so for as
// long as redeliveries can arrive they are fetched, and run, one at a time.
type minimal struct {
	// fresh: the last delivery was a first one.
	fresh bool
	// until is when the deliveries of a dead process will all have come back.
	until time.Time
	// untried is a redelivery that is neither settled nor through its quick
	// retries, and unflushed says that its ack may still be on the way.
	untried   *item
	unflushed bool
	// survived lists what this process gave back alive: those counts prove nothing.
	survived map[string]struct{}
}

func (m *minimal) single(now time.Time) bool { return !m.fresh || now.Before(m.until) }

func (m *minimal) admit(it *item, info transport.Info, now time.Time) {
	if m.fresh = it.d.Count == 1; m.fresh {
		return
	}
	m.until, m.untried, m.unflushed, it.alone = now.Add(info.Lapse), it, true, true
	identity := it.identity()
	_, survived := m.survived[identity]
	delete(m.survived, identity)
	last := info.DeliveryLimit > 0 && it.d.Count >= info.DeliveryLimit
	if it.fault == nil && (last || it.d.Count > attempts.NativeDeaths && !survived) {
		it.fault = errKiller
	}
}

// tried lets the next delivery be fetched, if it was waiting for this one.
func (m *minimal) tried(it *item) {
	if it == m.untried {
		m.untried = nil
	}
}

// flushRedelivery sends a redelivery's ack before the next message can kill the
// process. If that fails the message comes again, as it would have anyway.
func (c *Consumer) flushRedelivery(ctx context.Context) {
	owed := false
	c.do(func(s *scheduler, _ time.Time) { owed, s.minimal.unflushed = s.minimal.unflushed, false })
	if owed {
		_ = within(ctx, c.cfg.Source.Flush)
	}
}

func (m *minimal) released(it *item) {
	if it.fault != nil {
		return // it has not run, so it has survived nothing
	}
	const remembered = 100_000
	if m.survived == nil || len(m.survived) > remembered {
		m.survived = map[string]struct{}{}
	}
	m.survived[it.identity()] = struct{}{}
}

// sendDirect copies poison messages to the DLQ, and acks each only once its
// copy is confirmed.
func (c *Consumer) sendDirect(ctx context.Context) {
	for pause := newBackoff(); c.outboxBell.Wait(ctx, 0); {
		var lanes []*lane
		var records []*quarantine.Record
		c.do(func(s *scheduler, _ time.Time) {
			lanes, s.direct = s.direct, nil
			for _, l := range lanes {
				records = append(records, &quarantine.Record{
					ID: l.head.id, Consumer: c.cfg.Name, Entry: l.head.entry(s.info.Group), Failure: &l.verdict.story,
				})
			}
		})
		if len(lanes) == 0 {
			continue
		}
		// There is no record for a reference to point at, so the copy must fit.
		copies := make([]*Message, len(records))
		for i, r := range records {
			copies[i] = r.Copy()
		}
		err := within(ctx, func(ctx context.Context) error { return c.cfg.DLQ.Send(ctx, copies...) })
		c.do(func(s *scheduler, now time.Time) {
			s.trouble.dlq = err
			for i, l := range lanes {
				if transport.ErrorAt(err, i) == nil {
					s.counts.Copied++
					s.kept(l, l.verdict, "", now)
					s.ack(l.pop())
				}
				s.advance(l, now)
			}
		})
		if err == nil {
			pause.Reset()
		} else if !wait.Sleep(ctx, pause.NextBackOff()) {
			return
		}
	}
}
