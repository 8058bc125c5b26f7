package core

import (
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
)

// rescue stops handlers while deliveries near the broker's limit move into the
// store. In a crash loop they would otherwise never get there.
type rescue struct {
	active bool
	// first is the time of the process's first counted delivery, and began and
	// last those of the first and the latest near the limit.
	first, began, last time.Time
}

const (
	// A rescue stops handlers only in a process younger than rescueAge, and for
	// at most rescueLongest. It is over after rescueQuiet without such a delivery.
	rescueAge     = 30 * time.Second
	rescueLongest = 10 * time.Second
	rescueQuiet   = 300 * time.Millisecond
)

// counted acts on a delivery's native count, and reports whether its lane must
// now move into the store.
func (s *scheduler) counted(l *lane, it *item, now time.Time) bool {
	if s.book == nil {
		s.minimal.admit(it, s.info, now)
		return false
	}
	r := &s.rescue
	if r.first.IsZero() {
		r.first = now
	}
	if !attempts.NearLimit(it.d, s.info.DeliveryLimit) {
		return false
	}
	if r.last = now; !r.active && it.d.Count > 1 && now.Sub(r.first) < rescueAge {
		r.active, r.began = true, now
	}
	l.evacuate = true
	return true
}

// rescued reports whether the rescue needs only its acks flushed.
func (s *scheduler) rescued(now time.Time) bool {
	r := &s.rescue
	return r.active && (now.Sub(r.began) > rescueLongest ||
		now.Sub(r.last) > rescueQuiet && !slices.ContainsFunc(s.lanes, func(l *lane) bool { return l.evacuate }))
}

// evacuateOld moves lanes into the store before the broker's hold time ends.
func (s *scheduler) evacuateOld(now time.Time) {
	if s.info.HoldTime == 0 || s.book == nil {
		return
	}
	s.review(now, func(l *lane) bool {
		if l.lease != nil || l.evacuate || now.Sub(l.head.arrived) < s.info.HoldTime/2 {
			return false
		}
		l.evacuate, s.breaker.evacuated = true, s.breaker.open()
		return true
	})
}
