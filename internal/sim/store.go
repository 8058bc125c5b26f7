package sim

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

// errDead is one that the engine does not retry, so a dead process ends soon.
var errDead = fmt.Errorf("the process is dead: %w", store.ErrUnreadable)

// Reads are mostly idle polls, so they get fewer of the crashes.
const readWeight, writeWeight = 0.1, 1

// call makes one remote call, with all that can befall it on the way there and
// back. Its delay is all but unique, which puts the goroutines in one order.
func (p *process) call(ctx context.Context, what string, weight float64, outage mishap, do func() error) error {
	d := p.dice(p.id, what)
	stormy := p.storm.Err() == nil
	if p.life.Err() != nil {
		return errDead
	}
	time.Sleep(d.between(50*time.Microsecond, 3*time.Millisecond))
	if stormy && d.chance(p.plan.slowRate) {
		sleep(ctx, d.between(0, 400*time.Millisecond))
	}
	p.mayCrash(d, weight, "before", what)
	var err error
	p.locked(func() {
		switch {
		case p.life.Err() != nil:
			err = errDead
		case p.active[outage] > 0, outage == storeOutage && p.storeCuts > 0:
			err = errInjected
		default:
			err = do()
		}
	})
	if !stormy || err != nil {
		return err
	}
	p.mayCrash(d, weight, "after", what)
	if d.chance(p.plan.slowRate) {
		sleep(ctx, d.between(0, 400*time.Millisecond))
	}
	if !d.chance(weight * p.plan.lossRate) {
		return nil
	}
	p.note(p.id, "lost the reply to "+what)
	if strings.HasPrefix(what, commit) && d.chance(0.5) {
		return store.ErrConflict // the client sent it again
	}
	return errInjected
}

const commit = "commit "

// faultyStore is one process's connection to the store.
type faultyStore struct{ p *process }

// kind tells apart the calls that one process makes at one instant.
func kind(key string) string { return key[:min(len(key), 2)] }

func (s faultyStore) Get(ctx context.Context, space string, keys ...string) (items []store.Item, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	err = s.p.call(ctx, "get "+kind(keys[0]), readWeight, storeOutage, func() (err error) {
		items, err = s.p.store.Get(ctx, space, keys...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

func (s faultyStore) Range(ctx context.Context, space string, span store.Span) (items []store.Item, err error) {
	err = s.p.call(ctx, "range "+kind(span.From), readWeight, storeOutage, func() (err error) {
		items, err = s.p.store.Range(ctx, space, span)
		return err
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

func (s faultyStore) Commit(ctx context.Context, space string, c store.Commit) error {
	what := commit
	if len(c.If) > 0 {
		what += kind(c.If[0].Key)
	}
	p := s.p
	return p.call(ctx, what, writeWeight, storeOutage, func() error {
		d := p.dice(p.id, "late "+what)
		if p.storm.Err() != nil || !d.chance(p.plan.lateRate) {
			return p.commit(ctx, space, c)
		}
		// The connection breaks, and the store gets to the commit afterwards.
		p.add(event{process: p.id, verb: noted, message: noMessage, note: "left in flight: " + what})
		time.AfterFunc(d.between(0, 300*time.Millisecond), func() {
			p.locked(func() { _ = p.commit(context.WithoutCancel(ctx), space, c) })
		})
		return errInjected
	})
}

func (s faultyStore) Now(ctx context.Context) (now time.Time, err error) {
	err = s.p.call(ctx, "now", readWeight, storeOutage, func() (err error) {
		now, err = s.p.store.Now(ctx)
		return err
	})
	return now, err
}

func (faultyStore) Close() error { return nil }

// head is what has been seen of a record at the head of its line.
type head struct {
	quarantined bool
	replays     int
}

// commit applies c, and adds what it did to the history. It is called with the
// world's lock held.
func (p *process) commit(ctx context.Context, space string, c store.Commit) error {
	direct := context.WithoutCancel(ctx)
	var removed []event
	for _, key := range c.Deletes {
		if id, ok := strings.CutPrefix(key, park.EntryKey("")); ok && p.id == operator {
			removed = append(removed, event{verb: discarded, message: p.held(direct, id), record: id})
		}
	}
	if err := p.store.Commit(ctx, space, c); err != nil {
		return err
	}
	for _, e := range removed {
		p.add(e)
	}
	if p.opts.Trace {
		p.trace(direct, c)
	}
	for _, put := range c.Puts {
		if id, ok := strings.CutPrefix(put.Key, park.LineKey("")); ok {
			p.observe(direct, id)
		}
	}
	return nil
}

// held is the message that a record holds.
func (w *world) held(ctx context.Context, recordID string) int {
	if es, err := w.book.Entries(ctx, recordID); err == nil && es[0] != nil {
		return index(&es[0].Message)
	}
	return noMessage
}

func (p *process) observe(ctx context.Context, lineID string) {
	lines, err := p.book.Lines(ctx, lineID)
	if err != nil || lines[0] == nil || lines[0].Failure == nil {
		return
	}
	l := lines[0]
	id := l.HeadID()
	was, is := p.heads[id], head{l.State == park.Quarantined, l.Failure.Replays}
	p.heads[id] = is
	switch {
	case is.replays > was.replays:
		p.add(event{process: p.id, verb: replayed, message: p.held(ctx, id), record: id})
	case is.quarantined && !was.quarantined:
		p.add(event{process: p.id, verb: quarantined, message: p.held(ctx, id), record: id, class: l.Failure.Class})
	}
}

func (p *process) trace(ctx context.Context, c store.Commit) {
	var parts []string
	for _, put := range c.Puts {
		switch id := put.Key[2:]; kind(put.Key) {
		case park.EntryKey(""):
			parts = append(parts, fmt.Sprintf("+m%d", p.held(ctx, id)))
		case park.LineKey(""):
			if ls, err := p.book.Lines(ctx, id); err == nil && ls[0] != nil {
				l := ls[0]
				parts = append(parts, fmt.Sprintf("line(%.4s %s len=%d leased=%t)", id, l.State, l.Len, l.Lease.Token != 0))
			}
		case "a/", "p/":
			parts = append(parts, fmt.Sprintf("%.6s=%s", put.Key, put.Value))
		}
	}
	for _, key := range c.Deletes {
		if strings.Contains("a/ e/ l/", kind(key)) {
			parts = append(parts, fmt.Sprintf("-%.6s", key))
		}
	}
	if len(parts) > 0 {
		p.add(event{process: p.id, verb: noted, message: noMessage, note: commit + strings.Join(parts, " ")})
	}
}
