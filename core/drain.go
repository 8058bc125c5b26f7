package core

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
)

// drain is the state of a shutdown. It first finishes the messages that are
// older than one that has run, because a log commits only a prefix and would
// otherwise deliver the newer ones again. Everything else goes back.
type drain struct {
	begun bool
	// through is the last item.order that may still start.
	through uint64
	// ended: whatever is still running is on its own.
	ended bool
}

// gives reports whether a live lane's deliveries go back to the broker now.
func (d *drain) gives(l *lane) bool {
	if !d.begun || l.head == nil {
		return false
	}
	it := l.head
	return l.verdict == nil && !l.evacuate && (it.order > d.through || it.story != nil || it.excused || it.alone)
}

func (s *scheduler) beginDrain(through uint64, now time.Time) {
	s.drain.begun, s.drain.through = true, through
	if s.breaker.open() || s.orders.Paused || s.rescue.active {
		s.drain.through = 0
	}
	s.review(now, func(*lane) bool { return true })
}

// drained reports whether waiting any longer would gain nothing.
func (s *scheduler) drained() bool {
	blocked := s.trouble.storeDown() || s.trouble.dlq != nil && s.book == nil
	return !slices.ContainsFunc(s.lanes, func(l *lane) bool {
		return l.state == running || !blocked && l.state != stuck && l.state != sleeping
	})
}

// endDrain gives back all that no handler is using.
func (s *scheduler) endDrain() {
	s.drain.ended = true
	for _, l := range s.lanes {
		if l.lease == nil && l.state != running {
			for it := l.head; it != nil; it = it.next {
				s.release(it)
			}
		}
	}
	s.lanes = slices.DeleteFunc(s.lanes, func(l *lane) bool { return l.state != running })
	s.ready, s.recorded, s.sleepers, s.direct = laneList{}, laneList{}, nil, nil
}

// drainHandlers ends the running handlers within nine tenths of DrainTimeout.
func (c *Consumer) drainHandlers(ctx context.Context, cancelHandlers func()) {
	c.do(func(s *scheduler, now time.Time) { s.beginDrain(s.started, now) })
	fifth := c.cfg.DrainTimeout / 5
	if c.awaitState(ctx, fifth, func() bool {
		if !c.s.drained() {
			return false
		}
		c.s.drain.through = 0 // a store that comes back must not start a handler that nobody waits for
		return true
	}) {
		return
	}
	c.do(func(s *scheduler, now time.Time) { s.beginDrain(0, now) })
	if c.awaitState(ctx, 3*fifth, c.s.drained) {
		return
	}
	cancelHandlers()
	c.awaitState(ctx, fifth/2, c.s.drained)
}

// resignAll lets go of the partitions in which nothing is running. The others
// keep their owner token, so that the next owner suspects them.
func (s *scheduler) resignAll() {
	busy := map[*partition]bool{}
	for _, l := range s.lanes {
		if l.lease == nil && l.state == running {
			busy[l.head.part] = true
		}
	}
	for _, p := range s.partitions {
		if s.owned(p) && !busy[p] {
			s.resign(p)
		}
	}
}

// awaitState waits up to limit for a state of the scheduler.
func (c *Consumer) awaitState(ctx context.Context, limit time.Duration, reached func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		c.mu.Lock()
		ok := reached()
		c.mu.Unlock()
		if ok || !wait.Sleep(ctx, 2*time.Millisecond) {
			return ok
		}
	}
}
