package sealed

import (
	"context"
	"errors"

	"github.com/bezoar-go/bezoar/store"
)

const (
	rotatePage  = 256
	rotateBytes = 16 << 20
)

// Rotate rewrites under the first key every value of the spaces that is plain
// or under another key, and returns how many. Name the space "" too. It is safe
// beside running consumers, and can be stopped and run again.
func (s *Store) Rotate(ctx context.Context, spaces ...string) (rewritten int, err error) {
	for _, space := range spaces {
		for page, err := range store.Pages(ctx, s.inner, space, store.Prefix("", rotatePage)) {
			if err != nil {
				return rewritten, err
			}
			n, err := s.rewrite(ctx, space, page)
			if rewritten += n; err != nil {
				return rewritten, err
			}
		}
	}
	return rewritten, nil
}

// rewrite halves a batch that is too large or that conflicts, so that one busy
// key cannot hold up the rest.
func (s *Store) rewrite(ctx context.Context, space string, items []store.Item) (int, error) {
	size := 0
	for _, it := range items {
		size += len(it.Value)
	}
	for size <= rotateBytes || len(items) == 1 {
		c, err := s.outdated(space, items)
		if err != nil || len(c.Puts) == 0 {
			return 0, err
		}
		if err = s.Commit(ctx, space, c); err == nil {
			return len(c.Puts), nil
		}
		if !errors.Is(err, store.ErrConflict) {
			return 0, err
		}
		if len(items) > 1 {
			break
		}
		if items, err = s.inner.Get(ctx, space, items[0].Key); err != nil {
			return 0, err
		}
	}
	first, err := s.rewrite(ctx, space, items[:len(items)/2])
	if err != nil {
		return first, err
	}
	second, err := s.rewrite(ctx, space, items[len(items)/2:])
	return first + second, err
}

// outdated is the commit, in plaintext, of the items not under the first key.
func (s *Store) outdated(space string, items []store.Item) (c store.Commit, err error) {
	o := s.opener(space)
	for _, it := range items {
		value, key := it.Value, -1
		if len(value) == 0 {
			continue
		}
		if !isPlain(value) {
			if value, key, err = o.open(it); err != nil {
				return c, err
			}
		}
		if key != 0 {
			c.If = append(c.If, store.Condition{Key: it.Key, Version: it.Version})
			c.Puts = append(c.Puts, store.Put{Key: it.Key, Value: value})
		}
	}
	return c, nil
}
