package conformance

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

// storeBroken is a store in memory with the fault that it names.
type storeBroken struct {
	store.Store
	fault string
}

func (s storeBroken) Commit(ctx context.Context, space string, c store.Commit) error {
	switch s.fault {
	case "forgets a write":
		c.Puts = c.Puts[:min(len(c.Puts), 8000)]
	case "drops empty values":
		c.Puts = slices.DeleteFunc(slices.Clone(c.Puts), func(p store.Put) bool { return len(p.Value) == 0 })
	case "ignores a condition":
		c.If = c.If[:min(len(c.If), 1)]
	case "adds before it checks":
		if err := s.Store.Commit(ctx, space, store.Commit{Adds: c.Adds}); err != nil {
			return err
		}
		c.Adds = nil
	case "ignores its context":
		ctx = context.WithoutCancel(ctx)
	}
	return s.Store.Commit(ctx, space, c)
}

func (s storeBroken) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	items, err := s.Store.Get(ctx, space, keys...)
	if s.fault == "reuses versions" {
		for i := range items {
			items[i].Version %= 5
		}
	}
	return items, err
}

func (s storeBroken) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	items, err := s.Store.Range(ctx, space, span)
	if s.fault == "lists out of order" {
		slices.Reverse(items)
	}
	return items, err
}

func TestStoreSuiteCatchesBrokenStores(t *testing.T) {
	for _, broken := range []struct{ fault, caughtBy, advice string }{
		{"forgets a write", "LargeCommit", "8000 keys"},
		{"drops empty values", "Values", "keep the latest value"},
		{"ignores a condition", "Conditions", "check every condition"},
		{"adds before it checks", "Resend", "only if the conditions hold"},
		{"ignores its context", "EndedContext", "wraps the context's"},
		{"reuses versions", "VersionsNeverReused", "a new one at each put"},
		{"lists out of order", "Range", "sort by bytes"},
	} {
		cases := storeCases()
		c := cases[slices.IndexFunc(cases, func(c storeCase) bool { return c.name == broken.caughtBy })]
		if err := c.check(t.Context(), storeBroken{memstore.New(), broken.fault}); err == nil || !strings.Contains(err.Error(), broken.advice) {
			t.Errorf("on a store that %s, %s gave %v; want %q", broken.fault, c.name, err, broken.advice)
		}
	}
}
