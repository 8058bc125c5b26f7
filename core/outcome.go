package core

import (
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
)

const (
	// longestSleep is the longest wait spent in memory, and the first delay.
	longestSleep = 5 * time.Second
	longestDelay = 5 * time.Minute
	longestWait  = time.Hour
	// provenAfter is how long a message must fail while others succeed to be
	// quarantined without the allowance.
	provenAfter = 15 * time.Minute
	// A success confirms a quarantine if it began within confirmWithin of it, and
	// fewer than confirmStreak keys had failed in a row. Otherwise it may only
	// show that a general fault has ended, and a probe decides.
	confirmWithin = time.Second
	confirmStreak = 3
	// killsAlone of the service behind the handler convict a message.
	killsAlone = 2
)

// outcome is how an attempt failed.
type outcome struct {
	cause failure.Cause
	// wait is what RetryAfter asked for.
	wait time.Duration
	// cancelled: the failure came after a shutdown or a revocation had ended the
	// handler's context.
	cancelled bool
	// convicted: the cause is final, and not one more death to count.
	convicted bool
	// hung is set if the handler was abandoned.
	hung *hung
}

// verdict is how a failed head is to be kept in the store.
type verdict struct {
	story park.Failure
	state park.State
	// wait is the time until it is due. A quarantined head without one never is.
	wait time.Duration
	// fresh: this is a new quarantine, not a failed probe of an old one.
	fresh bool
	// spent: it took a token, when the process had had this many successes.
	spent     bool
	successes int64
	// key is the line that it goes to, which under Skip is one of its own.
	key  park.Key
	hung *hung
}

// finish takes the outcome of an attempt, which is nil for a success.
func (s *scheduler) finish(r *run, o *outcome, now time.Time) {
	l, it := r.lane, r.item
	l.run = nil
	s.freeSlot()
	if o == nil {
		s.succeeded(r, now)
		return
	}
	if r.probe && s.breaker.open() {
		s.breaker.probed(now)
	}
	lost := it.part != nil && it.part.Revoked()
	if (o.cancelled || lost || s.drain.begun) && o.hung == nil {
		s.interrupted(l, o.cancelled && !lost, now)
		return
	}
	s.endAttempt(it, returned)
	s.failed(l, *o, r.solo, now)
}

func (s *scheduler) succeeded(r *run, now time.Time) {
	l, it := r.lane, r.item
	s.counts.Succeeded++
	s.lastSuccess = now
	s.allowance.earn()
	if len(s.unconfirmed) > 0 {
		s.confirm(r.started)
	}
	if s.breaker.succeeded(it.story == nil, r.probe) {
		s.emit(Event{Kind: EventBreakerClosed}, now)
		s.healing.probe = true
	}
	// An operator's replay covers what was previewed, and nothing more.
	if it.story != nil && (it.excused || it.e != nil) && it.story.Replays == 0 {
		s.healing.want(it.story.Fingerprint, now)
	}
	s.endAttempt(it, cleared)
	if l.lease != nil {
		s.remove(l, now)
		return
	}
	s.ack(l.pop())
	s.reuse(it)
	s.advance(l, now)
}

// failed routes a lane whose head has failed.
func (s *scheduler) failed(l *lane, o outcome, solo bool, now time.Time) {
	it, class := l.head, o.cause.Class
	first := it.story == nil
	if first {
		it.story = &park.Failure{Topic: it.m.Topic}
	}
	story, budget, previous := it.story, &it.story.Budget, it.story.Cause
	outlived := !first && s.lastSuccess.After(story.Last) && !s.breaker.open()
	if outlived {
		budget.Outlived += min(now.Sub(story.Last), max(2*longestDelay, o.wait))
	}
	story.Note(o.cause, now)
	s.counts.Failed++
	s.emit(s.eventOf(EventFailed, l), now)

	if class == ClassCrash && !o.convicted {
		it.alone = true
		if budget.Kills++; solo {
			budget.KillsAlone++
		}
		o.convicted, class = budget.KillsAlone >= killsAlone, ClassTransient
	}
	accepted := slices.ContainsFunc(s.orders.Accepts, func(a control.Accept) bool { return a.Fingerprint == o.cause.Fingerprint })
	excused := s.breaker.open() && !accepted
	if excused {
		s.breaker.fingerprint = o.cause.Fingerprint
	} else if first && !accepted && s.breaker.failed(l.key, class == ClassTransient, now) {
		s.breaker.fingerprint = o.cause.Fingerprint
		s.emit(s.eventOf(EventBreakerOpened, l), now)
	}

	policy := s.cfg.Policies[class]
	switch {
	case l.lease != nil && l.lease.probing:
		if class == ClassTransient && !o.convicted {
			story.Cause = previous // an outage says nothing about why it was quarantined
		} else if o.convicted || accepted || outlived && len(s.breaker.streak) == 0 {
			story.Provisional, story.Manual = false, story.Manual || o.convicted
		}
		s.keep(l, s.quarantineVerdict(l, o), now)
	case o.convicted || o.hung != nil:
		s.poison(l, o, accepted, now)
	case excused:
		s.excuse(l, o, now)
	case budget.Charged < policy.Retries:
		wait := policy.Backoff
		for range budget.Charged {
			wait = min(3*wait, longestWait)
		}
		budget.Charged++
		s.retry(l, max(s.jitter(wait), o.wait), now)
	case budget.Outlived < policy.Patience:
		budget.Charged++
		s.delay(l, o, now)
	default:
		budget.Charged++
		s.poison(l, o, accepted, now)
	}
}

// excuse keeps a message that failed while everything was failing, and charges
// it nothing.
func (s *scheduler) excuse(l *lane, o outcome, now time.Time) {
	l.head.excused = true
	s.minimal.tried(l.head)
	// A source with few messages in flight sends no newer one to probe with
	// until this one is out of its way.
	starved := s.book != nil && o.cause.Class != ClassTransient && o.cause.Class != ClassCrash &&
		l.head.fault == nil && s.room(now) > 0 && s.busy == 0 && !s.hasUntried()
	if l.lease != nil || starved {
		s.keep(l, verdict{state: park.Delayed, wait: max(longestSleep, o.wait)}, now)
	} else {
		s.retry(l, o.wait, now)
	}
}

func (s *scheduler) hasUntried() bool {
	for l := s.ready.front; l != nil; l = l.next {
		if l.head.story == nil {
			return true
		}
	}
	return false
}

// retry runs the head again after a wait, which occupies no worker.
func (s *scheduler) retry(l *lane, wait time.Duration, now time.Time) {
	switch {
	case wait > longestSleep:
		s.keep(l, verdict{state: park.Delayed, wait: wait}, now)
	case wait <= 0 || l.blocked || l.evacuate:
		s.advance(l, now)
	default:
		s.sleep(l, now.Add(wait))
	}
}

func (s *scheduler) delay(l *lane, o outcome, now time.Time) {
	s.keep(l, verdict{state: park.Delayed, wait: max(s.nextDelay(l.head.story), o.wait), hung: o.hung}, now)
}

func (s *scheduler) nextDelay(story *park.Failure) time.Duration {
	wait := min(longestSleep<<min(story.Budget.Delays, 10), longestDelay)
	story.Budget.Delays++
	return min(s.jitter(wait), longestDelay)
}

// jitter spreads a wait by a tenth either way.
func (s *scheduler) jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.9 + 0.2*s.rand.Float64()))
}

// poison routes a head that has used up its policy.
func (s *scheduler) poison(l *lane, o outcome, accepted bool, now time.Time) {
	it, story := l.head, l.head.story
	if !o.convicted && o.hung == nil && !accepted {
		switch {
		case s.cfg.OnPoison == KeepRetrying:
			s.delay(l, o, now)
			return
		case s.cfg.OnPoison == Halt && l.lease == nil:
			s.halt(l, now)
			return
		}
	}
	known := !story.QuarantinedAt.IsZero()
	proven := accepted || story.Budget.Outlived >= provenAfter
	spent := !known && !proven && s.allowance.spend()
	// A killer goes even without a token, unless nothing has succeeded since the
	// last quarantine: then it is the deployment that crashes.
	allowed := known || proven || spent || o.convicted && (!s.allowance.Barren || s.book == nil)
	if !allowed {
		s.emit(s.eventOf(EventAllowanceSpent, l), now)
		if o.convicted {
			story.Budget.KillsAlone = 0
			s.endAttempt(it, cleared)
		}
		s.delay(l, o, now)
		return
	}
	if o.convicted {
		s.allowance.Barren, s.allowance.changed = true, true
	}
	story.QuarantinedAt, story.Budget.Delays = now, 0
	story.Manual = o.convicted || it.fault != nil
	story.Provisional = !story.Manual && !proven && (!known || story.Provisional)
	v := s.quarantineVerdict(l, o)
	v.fresh, v.spent, v.successes = true, spent && !o.convicted, s.counts.Succeeded
	if s.cfg.OnPoison == Skip && l.key.Blocks() {
		v.key = park.Key{Kind: park.Single, Value: it.id}
	}
	if story.Provisional && s.book != nil {
		s.unconfirmed = append(s.unconfirmed, confirmJob{line: s.book.LineID(v.key), at: now})
	}
	s.keep(l, v, now)
}

func (s *scheduler) quarantineVerdict(l *lane, o outcome) verdict {
	v := verdict{state: park.Quarantined, key: l.key, hung: o.hung}
	if story := l.head.story; story.Provisional {
		v.wait = s.nextDelay(story)
	}
	return v
}

// keep sends the failed head to the store, with the rest of its lane behind it.
func (s *scheduler) keep(l *lane, v verdict, now time.Time) {
	if v.state == park.Delayed {
		if s.book == nil {
			s.minimal.tried(l.head)
			s.sleep(l, now.Add(v.wait))
			return
		}
		v.key = l.key
	}
	v.story = *l.head.story
	if v.hung != nil && s.book != nil {
		token := park.NewToken()
		v.hung.leases = nil // those of a verdict that was refused
		for _, key := range slices.Compact([]park.Key{v.key, l.key}) {
			v.hung.leases = append(v.hung.leases, &lease{line: s.book.LineID(key), token: token})
		}
	}
	l.verdict = &v
	s.advance(l, now)
}

// confirm settles the provisional quarantines that came before a success.
func (s *scheduler) confirm(started time.Time) {
	s.unconfirmed = slices.DeleteFunc(s.unconfirmed, func(j confirmJob) bool {
		if started.Before(j.at) {
			return false
		}
		if started.Sub(j.at) <= confirmWithin && len(s.breaker.streak) < confirmStreak && !s.breaker.open() {
			s.jobs = append(s.jobs, &j)
		}
		return true
	})
}

// healing is the work that successes have called for.
type healing struct {
	fingerprints []string
	last         map[string]time.Time
	// probe: provisional quarantines should be tried now.
	probe bool
}

// want asks for a fingerprint's quarantines to be healed. Its delayed messages
// tend to succeed together, and must not use up every heal at once.
func (h *healing) want(fingerprint string, now time.Time) {
	const gap, remembered = 10 * time.Second, 1000
	if now.Sub(h.last[fingerprint]) < gap {
		return
	}
	if h.last == nil || len(h.last) > remembered {
		h.last = map[string]time.Time{}
	}
	h.last[fingerprint], h.fingerprints = now, append(h.fingerprints, fingerprint)
}
