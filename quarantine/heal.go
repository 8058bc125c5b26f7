package quarantine

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/park"
)

const (
	// healWindow is how recent a quarantine must be for Heal to replay it.
	healWindow = time.Hour
	// healLimit is how often Heal replays one message.
	healLimit = 5
	// healBatch is the most lines that one Heal wakes, latest first.
	healBatch = 1000
	// healRate keeps the messages that Heal releases from flooding the handler.
	healRate = 1000
)

// Heal gives one more attempt to the messages lately quarantined with a
// fingerprint, now that another which failed in that way has succeeded. It
// returns how many it woke.
func Heal(ctx context.Context, book *park.Book, fingerprint string) (int, error) {
	query := park.Members{Fingerprint: fingerprint, State: park.Quarantined, Newest: true, PageSize: healBatch}
	members, err := first(book.Members(ctx, query))
	if err != nil {
		return 0, err
	}
	return wake(ctx, book, lineIDs(members), func(l *park.Line, now time.Time) bool {
		f := l.Failure
		if f.Fingerprint != fingerprint || f.Heals >= healLimit || now.Sub(f.QuarantinedAt) > healWindow && !f.Provisional {
			return false
		}
		f.Heals++
		l.Rate, l.PacedTo = healRate, l.Next
		return true
	})
}

// ProbeProvisional makes provisional quarantines due now. A process calls it
// when it starts, since it may bring the fix.
func ProbeProvisional(ctx context.Context, book *park.Book) (int, error) {
	ids, err := book.Due(ctx, book.Now().Add(healWindow), healBatch)
	if err != nil {
		return 0, err
	}
	return wake(ctx, book, ids, func(l *park.Line, _ time.Time) bool { return l.Failure.Provisional })
}

// wake makes the chosen quarantined lines due for a probe.
func wake(ctx context.Context, book *park.Book, ids []string, choose func(*park.Line, time.Time) bool) (int, error) {
	total := 0
	for chunk := range slices.Chunk(ids, 100) {
		woken := 0
		err := book.Update(ctx, func(tx *park.Tx) error {
			woken = 0
			tx.Load(chunk...)
			for _, id := range chunk {
				l := tx.Line(id)
				if l == nil || l.State != park.Quarantined || l.Failure.Manual || !l.Due.IsZero() && !l.Due.After(tx.Now) {
					continue
				}
				if choose(l, tx.Now) {
					l.Due = tx.Now
					tx.Save(l)
					woken++
				}
			}
			return nil
		})
		if err != nil {
			return total, err
		}
		total += woken
	}
	return total, nil
}
