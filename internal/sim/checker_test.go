package sim

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// brokenStore changes each commit before the real store gets it.
type brokenStore struct {
	store.Store
	spoil func(*store.Commit)
}

func (s brokenStore) Commit(ctx context.Context, space string, c store.Commit) error {
	s.spoil(&c)
	return s.Store.Commit(ctx, space, c)
}

func withStore(spoil func(*store.Commit)) Options {
	return Options{Store: func(st store.Store) store.Store { return brokenStore{st, spoil} }}
}

// brokenSource changes each batch before the consumer gets it.
type brokenSource struct {
	transport.Source
	spoil func(transport.Source, []*transport.Delivery)
}

func (s brokenSource) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	ds, err := s.Source.Fetch(ctx, limit)
	s.spoil(s.Source, ds)
	return ds, err
}

func withSource(spoil func(transport.Source, []*transport.Delivery)) Options {
	return Options{Source: func(src transport.Source) transport.Source { return brokenSource{src, spoil} }}
}

func breaks(h *History, promise string) bool {
	return slices.ContainsFunc(h.Violations, func(v Violation) bool { return v.Promise == promise })
}

func TestABrokenStoreOrDriverIsCaught(t *testing.T) {
	dropPuts := func(prefix string) Options {
		return withStore(func(c *store.Commit) {
			c.Puts = slices.DeleteFunc(c.Puts, func(p store.Put) bool { return strings.HasPrefix(p.Key, prefix) })
		})
	}
	for _, c := range []struct {
		flaw, promise string
		opts          Options
	}{
		{"the store ignores conditions", "Recovered", withStore(func(c *store.Commit) { c.If = nil })},
		{"the store forgets the outbox", "CopiedToDLQ", dropPuts("o/")},
		{"the store forgets attempts", "KillerConvicted", dropPuts("a/")},
		{"the driver acks on receipt", "NothingLost", withSource(func(src transport.Source, ds []*transport.Delivery) {
			for _, d := range ds {
				src.Ack(d)
			}
		})},
		{"the driver reverses batches", "OrderKept", withSource(func(_ transport.Source, ds []*transport.Delivery) { slices.Reverse(ds) })},
		{"the driver loses keys", "OneAtATime", withSource(func(_ transport.Source, ds []*transport.Delivery) {
			for _, d := range ds {
				d.Key = nil
			}
		})},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			const tries = 300
			c.opts.Patience = 15 * time.Second
			for seed := uint64(1); seed <= tries; seed++ {
				if breaks(play(t, seed, c.opts), c.promise) {
					return
				}
			}
			t.Errorf("%d seeds showed no breach of %s", tries, c.promise)
		})
	}
}

// These breaches need a fault in the engine itself, so their histories are written out.
func TestTheCheckerRefuses(t *testing.T) {
	p := &plan{messages: make([]message, 12)}
	p.messages[0].key, p.messages[1].key = "k", "k"
	attempt := func(m int, end verb, class core.Class) []event {
		return []event{{process: 1, verb: began, message: m}, {process: 1, verb: end, message: m, class: class}}
	}
	quarantine := func(m int, class core.Class) []event {
		return []event{{process: 1, verb: quarantined, message: m, class: class, record: string(rune('a' + m))}}
	}
	var spree []event
	for m := range allowance + 1 {
		spree = slices.Concat(spree, attempt(m, failed, core.ClassUnknown), quarantine(m, core.ClassUnknown))
	}
	besideAKiller := []event{{process: 1, verb: began, message: 2}, {process: 1, verb: began, message: 3}, {process: 1, verb: died, message: 3}}
	for _, c := range []struct {
		what, promise string
		events        []event
	}{
		{"a key that ends on an old message", "OrderKept", slices.Concat(attempt(0, succeeded, ""), attempt(1, succeeded, ""), attempt(0, succeeded, ""))},
		{"a quarantine for an outage", "OutageAbsorbed", slices.Concat(attempt(0, failed, core.ClassTransient), quarantine(0, core.ClassTransient))},
		{"a quarantine without a failure", "OutageAbsorbed", quarantine(0, core.ClassInvalid)},
		{"one quarantine too many", "BadDeployContained", spree},
		{"the conviction of a neighbour", "KillerConvicted", slices.Concat(besideAKiller, besideAKiller, quarantine(2, core.ClassCrash))},
	} {
		h := &History{plan: p, events: c.events}
		if h.check(); !breaks(h, c.promise) {
			t.Errorf("%s: got %v, want a breach of %s", c.what, h.Violations, c.promise)
		}
	}
}
