package core

import (
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	// allowanceSize bounds the quarantines of a process in which nothing succeeds.
	allowanceSize = 10
	// successesPerToken earn one quarantine back.
	successesPerToken = 10
	allowanceKey      = "m/allowance"
	// barrenKey counts the quarantines, by all processes, that no success has followed.
	barrenKey = "m/barren"
)

// allowance limits quarantines to a share of successes. It is stored whenever
// it changes, so that a restart earns nothing.
type allowance struct {
	Spent int `json:"spent"`
	// Barren: nothing has succeeded since the last quarantine.
	Barren bool `json:"barren,omitempty"`

	successes int
	changed   bool
	// revived: Barren has ended since the allowance was last stored.
	revived bool
}

func (a *allowance) spend() bool {
	if a.Spent >= allowanceSize {
		return false
	}
	a.Spent++
	a.Barren, a.changed = true, true
	return true
}

func (a *allowance) giveBack() { a.Spent, a.changed = max(0, a.Spent-1), true }

func (a *allowance) earn() {
	if a.Barren {
		a.Barren, a.changed, a.revived = false, true, true
	}
	if a.Spent == 0 {
		return
	}
	if a.successes++; a.successes == successesPerToken {
		a.Spent--
		a.successes, a.changed = 0, true
	}
}

// take returns the allowance if it needs storing.
func (a *allowance) take() *allowance {
	if !a.changed {
		return nil
	}
	changes := *a
	a.changed, a.revived = false, false
	return &changes
}

func (a *allowance) write(tx *park.Tx) {
	store.PutJSON(tx.KV, allowanceKey, a)
	if a.revived {
		tx.KV.Delete(barrenKey)
	}
}

// refused reports whether other processes have used the allowance up, so that
// a bad deploy costs no more on many processes than on one. Only a quarantine
// that no success has followed is counted, which keeps the shared count from
// being fought over while the stream is healthy.
func (v *verdict) refused(tx *park.Tx, e *env) bool {
	if v == nil || !v.spent || v.successes != e.successes {
		return false
	}
	n, _ := store.GetJSON[int](tx.KV, barrenKey)
	if n < allowanceSize {
		store.PutJSON(tx.KV, barrenKey, n+1)
	}
	return n >= allowanceSize
}

// refund delays a head whose quarantine was refused.
func (s *scheduler) refund(l *lane, now time.Time) {
	story := l.head.story
	story.QuarantinedAt, story.Provisional, story.Manual = time.Time{}, false, false
	s.allowance.giveBack()
	s.emit(s.eventOf(EventAllowanceSpent, l), now)
	s.delay(l, outcome{hung: l.verdict.hung}, now)
}
