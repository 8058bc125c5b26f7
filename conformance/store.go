package conformance

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// Store checks that a driver keeps the contract of [store.Store].
//
// Each case calls open once and closes what it returns. The store need not be
// empty: cases use fresh space names, and one uses the space "" under fresh keys.
func Store(t *testing.T, open func(t *testing.T) store.Store) {
	for _, c := range storeCases() {
		t.Run(c.name, func(t *testing.T) {
			st := open(t)
			defer st.Close()
			if err := c.check(t.Context(), st); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// storePatience is long because it only ever delays a failing case.
const storePatience = 3 * time.Minute

type storeCase struct {
	name string
	run  func(*storeProbe)
}

// check returns the first fault, so that the suite itself can be tested.
func (c storeCase) check(ctx context.Context, st store.Store) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	p := &storeProbe{ctx: ctx, st: st, space: "conformance-" + rand.Text()}
	c.run(p)
	return p.err
}

// storeProbe works on one space and keeps its first fault. After a fault, reads
// give absent items, so a case needs no error handling of its own.
type storeProbe struct {
	ctx   context.Context
	st    store.Store
	space string
	err   error
}

func (p *storeProbe) require(ok bool, format string, args ...any) {
	if !ok && p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *storeProbe) get(keys ...string) []store.Item {
	items, err := p.st.Get(p.ctx, p.space, keys...)
	p.require(err == nil, "Get failed: %w", err)
	p.require(len(items) == len(keys), "Get gave %d items for %d keys: give one for each key, absent and repeated ones too", len(items), len(keys))
	if p.err != nil {
		return make([]store.Item, len(keys))
	}
	for i, it := range items {
		p.require(it.Key == keys[i], "Get gave the key %q in place of %q: keep the order asked for, and set Key on absent items too", it.Key, keys[i])
	}
	return items
}

func (p *storeProbe) item(key string) store.Item { return p.get(key)[0] }

func (p *storeProbe) scan(span store.Span) []store.Item {
	items, err := p.st.Range(p.ctx, p.space, span)
	p.require(err == nil, "Range failed: %w", err)
	return items
}

func (p *storeProbe) commit(c store.Commit) {
	err := p.st.Commit(p.ctx, p.space, c)
	p.require(!errors.Is(err, store.ErrConflict), "Commit gave ErrConflict though its conditions hold: compare the versions that Get gives, as exact 64-bit numbers")
	p.require(err == nil, "Commit failed: %w", err)
}

func (p *storeProbe) conflict(why string, c store.Commit) {
	err := p.st.Commit(p.ctx, p.space, c)
	p.require(errors.Is(err, store.ErrConflict), "Commit gave %v though %s: check every condition before writing, and return store.ErrConflict", err, why)
}

func (p *storeProbe) put(key string, value []byte) {
	p.commit(store.Commit{Puts: []store.Put{{Key: key, Value: value}}})
}

func (p *storeProbe) remove(keys ...string) { p.commit(store.Commit{Deletes: keys}) }

func (p *storeProbe) holds(it store.Item, want []byte) {
	p.require(it.Version != 0, "%q is absent after a commit put it: apply every put before returning, and count an empty value as present", it.Key)
	p.require(bytes.Equal(it.Value, want), "%q holds %d bytes %.32q, want %d bytes %.32q: keep the latest value byte for byte", it.Key, len(it.Value), it.Value, len(want), want)
	p.require(it.Count == 0, "the value %q has Count %d: only a counter has one", it.Key, it.Count)
}

func (p *storeProbe) absent(key, mend string) {
	it := p.item(key)
	p.require(it.Version == 0 && len(it.Value) == 0 && it.Count == 0, "%q should be absent, but has version %d and count %d: %s", key, it.Version, it.Count, mend)
	p.require(len(p.scan(store.Span{From: key, To: key + " ", Limit: 1})) == 0, "Range lists the absent key %q: remove it from the index too", key)
}
