package quarantine

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/park"
)

// Expire removes the quarantined and archived records that have been held for
// longer than retention and block no key, and returns how many. A record that
// blocks a key is never expired: its followers would run without it.
func Expire(ctx context.Context, book *park.Book, retention time.Duration) (int, error) {
	tallies, err := book.Tallies(ctx)
	if err != nil {
		return 0, err
	}
	cutoff, total := book.Now().Add(-retention), 0
	for fingerprint, t := range tallies {
		if t.Delayed+t.Quarantined+t.Archived == t.Keys {
			continue
		}
		for _, state := range []park.State{park.Quarantined, park.Archived} {
			for page, err := range book.Members(ctx, park.Members{Fingerprint: fingerprint, State: state, Until: cutoff, PageSize: 100}) {
				if err != nil {
					return total, err
				}
				n, err := expire(ctx, book, page, cutoff)
				if total += n; err != nil {
					return total, err
				}
			}
		}
	}
	return total, nil
}

func expire(ctx context.Context, book *park.Book, members []park.Member, cutoff time.Time) (int, error) {
	ids := lineIDs(members)
	removed := 0
	err := book.Update(ctx, func(tx *park.Tx) error {
		removed = 0
		tx.Load(ids...)
		var old []*park.Line
		var keys []string
		for _, id := range ids {
			l := tx.Line(id)
			if l != nil && !l.Key.Blocks() && l.Failure != nil && l.Due.IsZero() && l.Failure.QuarantinedAt.Before(cutoff) {
				old, keys = append(old, l), append(keys, park.EntryKey(l.HeadID()))
			}
		}
		tx.KV.Load(keys...)
		for _, l := range old {
			if e := tx.Entry(l, l.Head); e != nil && e.HeldAt.Before(cutoff) {
				tx.Remove(l, e)
				removed++
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return removed, nil
}
