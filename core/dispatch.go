package core

import (
	"time"

	"github.com/bezoar-go/bezoar/park"
)

// runnable reports whether next may have something to do.
func (s *scheduler) runnable() bool {
	if s.recorded.front != nil {
		return true
	}
	l := s.ready.front
	switch {
	case l == nil || s.solo || s.soloRecords > 0 || s.orders.Paused || s.rescue.active:
		return false
	case s.breaker.open():
		return s.breaker.probeDue && s.busy == 0
	case l.head.alone:
		return s.busy == 0
	}
	return s.busy < s.cfg.Concurrency
}

// next fills in r with the next attempt to run, if there is one.
func (s *scheduler) next(r *run, now time.Time) bool {
	for s.runnable() {
		if l := s.recorded.front; l != nil {
			s.recorded.remove(l)
			if s.mayRun(l, now) {
				s.start(l, r, now)
				return true
			}
			s.freeSlot()
			s.endAttempt(l.head, returned)
			s.advance(l, now)
			continue
		}
		l := s.ready.front
		if s.breaker.open() {
			l = s.breaker.choose(&s.ready)
		}
		s.ready.remove(l)
		if !s.mayRun(l, now) {
			s.advance(l, now)
			continue
		}
		s.busy++
		s.solo, l.pinned = l.head.alone || s.breaker.open(), 1
		if l.head.suspect && l.head.fault == nil {
			s.beginAttempt(l)
			continue
		}
		s.start(l, r, now)
		return true
	}
	return false
}

// mayRun checks again what can have changed while the lane waited for a
// worker. Whenever it is false, advance does something other than enqueue.
func (s *scheduler) mayRun(l *lane, now time.Time) bool {
	if l.lease != nil {
		return s.keeps(l.lease, now)
	}
	p := l.head.part
	return !p.Revoked() && !p.fenced && !s.isHalted(p) && !l.blocked && !l.evacuate && !s.drain.gives(l)
}

func (s *scheduler) start(l *lane, r *run, now time.Time) {
	it := l.head
	l.state, l.run = running, r
	r.lane, r.item, r.started, r.outcome = l, it, now, nil
	r.probe, r.solo = s.solo && s.breaker.open(), s.solo
	if r.attempt = s.firstAttempt; it.story != nil || l.lease != nil {
		r.attempt = new(*s.firstAttempt)
	}
	if it.story != nil {
		r.attempt.Number += it.story.Attempts
	}
	if l.lease != nil {
		r.parent, r.attempt.RecordID = l.lease.ctx, park.RecordID(l.lease.line, it.e.Seq)
	} else {
		r.parent = it.part.ctx
		s.started = max(s.started, it.order)
	}
}

func (s *scheduler) freeSlot() { s.busy, s.solo = s.busy-1, false }
