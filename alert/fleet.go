package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
)

const (
	pollEvery   = 15 * time.Second
	pollTimeout = 10 * time.Second
	scanEvery   = 2 * time.Minute
	// A scan reads at most scanPages of scanPage heads for each failure and
	// state, however much is held.
	scanPage  = 20
	scanPages = 10
)

// fleet is what the store said about all the processes of a name. While the
// store fails, what it said last stands: silence is no reason to resolve.
type fleet struct {
	inflow    int
	processes []control.Status
	profile   control.Profile
	blocked   []finding

	polling bool
	polled  time.Time

	// Only the running poll uses these.
	book    *park.Book
	scanned time.Time
	failing bool
}

// pollIfDue reads the store on its own goroutine, so that a store that hangs
// does not delay the alert about it.
func (w *watch) pollIfDue(now time.Time) {
	f := &w.fleet
	if f.polling || now.Sub(f.polled) < min(pollEvery, w.cfg.Quiet/4) {
		return
	}
	f.polling, f.polled = true, now
	w.polls.Go(func() {
		ctx, cancel := context.WithTimeout(w.ctx, pollTimeout)
		defer cancel()
		err := errors.Join(w.survey(ctx), w.share(ctx, true))
		if err != nil && !f.failing && w.ctx.Err() == nil {
			w.log.Warn("alerts cannot use the store; those that need it keep their last state", "error", err)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		f.polling, f.failing = false, err != nil
	})
}

func (w *watch) survey(ctx context.Context) error {
	f := &w.fleet
	if f.book == nil {
		book, err := park.Open(ctx, w.cfg.Store, w.name)
		if errors.Is(err, park.ErrUnknownName) {
			return nil // the consumer is still starting
		} else if err != nil {
			return err
		}
		f.book = book
	}
	// Whole minutes inside the window: the store's count may be low, never high.
	since := f.book.Now().Add(-w.cfg.InflowWindow).Truncate(time.Minute).Add(time.Minute)
	minutes, errInflow := f.book.Inflow(ctx, since)
	processes, errProcesses := control.Processes(ctx, f.book)
	profile, errProfile := control.ReadProfile(ctx, f.book)
	if err := cmp.Or(errInflow, errProcesses, errProfile); err != nil {
		return err
	}
	w.mu.Lock()
	f.inflow, f.processes, f.profile = 0, processes, profile
	for _, m := range minutes {
		f.inflow += int(m.Count)
	}
	w.mu.Unlock()

	if time.Since(f.scanned) < scanEvery {
		return nil
	}
	blocked, err := blockedKeys(ctx, f.book, w.cfg.KeyHeldFor)
	if err == nil {
		w.mu.Lock()
		f.blocked, f.scanned = blocked, time.Now()
		w.mu.Unlock()
	}
	return err
}

// blockedKeys finds the failures that have blocked a key for longer than limit,
// among those that block most.
func blockedKeys(ctx context.Context, book *park.Book, limit time.Duration) ([]finding, error) {
	tallies, err := book.Tallies(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(tallies, func(_ string, t park.Tally) bool { return t.Keys == 0 })
	worst := slices.SortedFunc(maps.Keys(tallies), func(a, b string) int {
		return cmp.Or(cmp.Compare(tallies[b].Keys, tallies[a].Keys), cmp.Compare(a, b))
	})
	var found []finding
	for _, fingerprint := range worst[:min(len(worst), maxOfKind)] {
		for _, state := range []park.State{park.Quarantined, park.Delayed} {
			line, err := oldestBlocking(ctx, book, park.Members{Fingerprint: fingerprint, State: state, Until: book.Now().Add(-limit), PageSize: scanPage})
			if err != nil {
				return nil, err
			}
			if line != nil {
				t := tallies[fingerprint]
				found = append(found, finding{
					kind: KeyHeld, severity: Warning, subject: fingerprint, topic: line.Failure.Topic, command: []string{"show", line.HeadID()},
					summary: fmt.Sprintf("A key has been blocked for %v by %s (fingerprint %s). Keys blocked by it: %d; messages parked behind them: %d.",
						book.Now().Sub(line.Failure.First).Round(time.Second), line.Failure.Summary(), fingerprint, t.Keys, t.Parked),
				})
				break
			}
		}
	}
	return found, nil
}

func oldestBlocking(ctx context.Context, book *park.Book, q park.Members) (*park.Line, error) {
	pages := 0
	for members, err := range book.Members(ctx, q) {
		if pages++; err != nil || pages > scanPages {
			return nil, err
		}
		ids := make([]string, len(members))
		for i, m := range members {
			ids[i] = m.LineID
		}
		lines, err := book.Lines(ctx, ids...)
		if err != nil {
			return nil, err
		}
		for _, line := range lines {
			if line != nil && line.Failure != nil && line.Key.Blocks() {
				return line, nil
			}
		}
	}
	return nil, nil
}
