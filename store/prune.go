package store

import (
	"context"
	"errors"
)

// Prune deletes the items of a span that are stale. A page in which a stale
// value has changed meanwhile is left for the next time.
func Prune(ctx context.Context, st Store, space string, span Span, stale func(Item) bool) error {
	for page, err := range Pages(ctx, st, space, span) {
		if err != nil {
			return err
		}
		var c Commit
		for _, it := range page {
			if !stale(it) {
				continue
			}
			c.Deletes = append(c.Deletes, it.Key)
			if it.Count == 0 {
				c.If = append(c.If, Condition{it.Key, it.Version})
			}
		}
		if len(c.Deletes) == 0 {
			continue
		}
		if err := st.Commit(ctx, space, c); err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return nil
}
