package core

import (
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

// hung is a handler that ignored its deadline. A goroutine cannot be stopped,
// so its key stays held until it returns: here by this record, and in other
// processes by a lease.
type hung struct {
	key park.Key
	// leases share a token. Under Skip the message and its key have a line each.
	leases []*lease
}

// hangAfter is how long an attempt may take before it is abandoned.
func (c *Config) hangAfter() time.Duration {
	return c.Timeout + min(5*time.Second, max(time.Second, c.Timeout))
}

func hangOutcome() outcome {
	cause := failure.Cause{Class: ClassHang, Type: "hang", Text: "the handler did not return after its deadline"}
	cause.Fingerprint = quarantine.Fingerprint(cause, &Message{})
	return outcome{cause: cause}
}

func (s *scheduler) abandonHung(now time.Time) {
	if s.busy == 0 {
		return
	}
	var overdue []*run
	for _, l := range s.lanes {
		if l.run != nil && now.Sub(l.run.started) >= s.cfg.hangAfter() {
			overdue = append(overdue, l.run)
		}
	}
	for _, r := range overdue {
		o := hangOutcome()
		o.hung = &hung{key: r.lane.key}
		r.hung, s.hung = o.hung, append(s.hung, o.hung)
		s.finish(r, &o, now)
	}
}

func (s *scheduler) isHung(key park.Key) bool {
	return len(s.hung) > 0 && slices.ContainsFunc(s.hung, func(h *hung) bool { return h.key == key })
}

// unhang frees the key of an abandoned handler that has returned. What it
// returned no longer counts.
func (s *scheduler) unhang(h *hung, now time.Time) {
	s.hung = slices.DeleteFunc(s.hung, func(other *hung) bool { return other == h })
	for _, ls := range h.leases {
		s.jobs = append(s.jobs, &yieldJob{lease: ls})
	}
	s.unstick(now)
}
