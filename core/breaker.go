package core

import (
	"math/bits"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/park"
)

const (
	// tripKeys distinct keys that fail with no success between open the breaker.
	tripKeys = 10
	// It also opens when most of the last recentSize messages, and at least
	// recentLeast, failed transiently.
	recentSize  = 40
	recentLeast = 20

	firstProbeGap = 100 * time.Millisecond
	lastProbeGap  = 5 * time.Second
)

// breaker tells "this message fails" from "everything fails". It counts only a
// message's first attempt: retries of a few bad messages would make it flap.
type breaker struct {
	// streak is the distinct keys that have failed since the last success.
	streak []park.Key
	// recent has a bit for each of the last seen first attempts, set if it
	// failed transiently.
	recent uint64
	seen   int

	// since is zero while the breaker is closed.
	since       time.Time
	fingerprint string
	gap         time.Duration
	// probeAt is when the next probe may start, and probeDue that it has come.
	probeAt  time.Time
	probeDue bool
	// retryNext: the next probe should be a message that has failed.
	retryNext bool
	// evacuated: the window has had to move into the store since it opened.
	evacuated bool
}

func (b *breaker) open() bool { return !b.since.IsZero() }

func (b *breaker) note(transient bool) {
	b.recent = b.recent << 1 & (1<<recentSize - 1)
	if transient {
		b.recent |= 1
	}
	b.seen = min(b.seen+1, recentSize)
}

// succeeded reports whether the success closes the breaker. One that began
// before it opened proves nothing.
func (b *breaker) succeeded(first, probe bool) (closed bool) {
	if b.open() {
		if probe {
			*b = breaker{}
		}
		return probe
	}
	b.streak = b.streak[:0]
	if first {
		b.note(false)
	}
	return false
}

// failed counts a message's first failure, and reports whether it opens the breaker.
func (b *breaker) failed(key park.Key, transient bool, now time.Time) (opened bool) {
	if b.open() {
		return false
	}
	if !slices.Contains(b.streak, key) {
		b.streak = append(b.streak, key)
	}
	b.note(transient)
	if len(b.streak) < tripKeys && (b.seen < recentLeast || 2*bits.OnesCount64(b.recent) <= b.seen) {
		return false
	}
	b.since, b.gap, b.probeAt = now, firstProbeGap, now.Add(firstProbeGap)
	return true
}

// probed sets the time of the next probe, after one that did not succeed.
func (b *breaker) probed(now time.Time) {
	b.gap = min(2*b.gap, lastProbeGap)
	b.probeAt, b.probeDue, b.retryNext = now.Add(b.gap), false, !b.retryNext
}

// choose picks the probe from the ready lanes: in turn the newest untried
// message, so that a run of bad ones cannot hold the pause, and the failed one
// that has waited longest.
func (b *breaker) choose(lanes *laneList) *lane {
	var failed, untried *lane
	for l := lanes.front; l != nil; l = l.next {
		switch {
		case l.head.story != nil:
			// One that may have killed the service behind the handler comes last.
			if failed == nil || l.head.story.Budget.KillsAlone < failed.head.story.Budget.KillsAlone {
				failed = l
			}
		case untried == nil || l.head.order > untried.head.order:
			untried = l
		}
	}
	if untried == nil || b.retryNext && failed != nil {
		return failed
	}
	return untried
}
