package quarantine

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
)

// replayLead is how much work, at the rate, a replay keeps marked.
const replayLead = time.Second

// pacer keeps a replay just ahead of the consumers. What they have been given
// cannot be taken back, so this is what leaves a cancel something to stop.
type pacer struct {
	// rate is in messages a second, and zero for no limit.
	rate float64
	// busyUntil is when what has been marked will have run, at the rate.
	busyUntil time.Time
}

// next waits until half of the lead is used up, and returns the first targets
// that fill it again. A line is marked whole, so there is always at least one.
func (p *pacer) next(ctx context.Context, targets []target) ([]target, error) {
	if p.rate == 0 {
		return targets, nil
	}
	if ahead := time.Until(p.busyUntil.Add(-replayLead / 2)); ahead > 0 && !wait.Sleep(ctx, ahead) {
		return nil, ctx.Err()
	}
	now := time.Now()
	if p.busyUntil.Before(now) {
		p.busyUntil = now
	}
	room := (replayLead - p.busyUntil.Sub(now)).Seconds() * p.rate
	for i := range targets {
		if room -= float64(1 + targets[i].Followers); room <= 0 {
			return targets[:i+1], nil
		}
	}
	return targets, nil
}

// spend counts a head that was marked, and its followers.
func (p *pacer) spend(e effect) {
	if p.rate > 0 && e.fate == done {
		// The bound keeps an absurdly low rate from overflowing a Duration.
		const longest = float64(1 << 62)
		p.busyUntil = p.busyUntil.Add(time.Duration(min(longest, float64(1+e.released)/p.rate*float64(time.Second))))
	}
}
