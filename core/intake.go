package core

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// intake fetches batches while the window has room, and prepares each for the
// scheduler: owner tokens, suspicion, keys, and the look for lines.
func (c *Consumer) intake(ctx context.Context) {
	pause := newBackoff()
	var made uint64 // IDs made for a source that has none
	for {
		limit := c.awaitRoom(ctx)
		if limit == 0 {
			return
		}
		if c.book == nil {
			c.flushRedelivery(ctx)
		}
		ds, err := c.cfg.Source.Fetch(ctx, limit)
		if len(ds) > 0 {
			pause.Reset()
			c.take(ctx, c.items(ds, &made))
		}
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, transport.ErrFatal):
			c.abort(fmt.Errorf("source: %w", err))
			return
		case err != nil:
			c.sourceFailed(err)
			wait.Sleep(ctx, pause.NextBackOff())
		}
	}
}

func (c *Consumer) sourceFailed(err error) {
	c.do(func(s *scheduler, now time.Time) { s.trouble.source, s.trouble.sourceAt = err, now })
}

// awaitRoom returns how many messages to fetch, or zero once ctx has ended.
func (c *Consumer) awaitRoom(ctx context.Context) int {
	for ctx.Err() == nil {
		c.mu.Lock()
		limit := c.s.room(time.Now())
		c.intakeWaiting = limit == 0
		c.mu.Unlock()
		if limit > 0 {
			return limit
		}
		c.intakeBell.Wait(ctx, 0)
	}
	return 0
}

func (c *Consumer) items(ds []*transport.Delivery, made *uint64) []*item {
	items, now := make([]*item, len(ds)), time.Now()
	for i, d := range ds {
		it := spareItems.Get().(*item)
		items[i] = it
		it.d, it.m, it.id, it.size, it.arrived = d, &d.Message, d.ID, int64(d.Size()), now
		if it.id == "" || !c.s.info.StableIDs && !d.Positioned {
			*made++
			it.id = c.s.process + "-" + strconv.FormatUint(*made, 10)
		}
		if d.Fault != nil {
			it.fault = Malformed(d.Fault)
		} else {
			it.fault = c.cfg.Limits.refuse(it.m, it.size)
		}
		it.setKey(d.Key, c.cfg.Order)
	}
	return items
}

func (it *item) setKey(key []byte, order Order) {
	switch {
	case order == OrderByPartition:
		it.key = park.Key{Kind: park.ByPartition, Value: it.d.From.ID}
	case order == OrderByKey && key != nil:
		it.key = park.Key{Kind: park.ByKey, Value: string(key)}
	default:
		it.key = park.Key{Kind: park.Single, Value: it.id}
	}
}

// take admits a batch, or releases it if ctx ends first.
func (c *Consumer) take(ctx context.Context, items []*item) {
	q := &lookup{items: items}
	var claims []job
	admitted := false
	c.do(func(s *scheduler, now time.Time) {
		claims = c.enter(items)
		if len(claims) == 0 && c.cfg.Key == nil {
			s.suspect(items)
			admitted = c.submit(q, now)
		}
	})
	if !admitted && q.admitted == nil && c.prepare(ctx, items, claims) {
		c.do(func(_ *scheduler, now time.Time) { admitted = c.submit(q, now) })
	}
	if admitted {
		return
	}
	select {
	case <-q.admitted:
	case <-ctx.Done():
		c.do(func(s *scheduler, _ time.Time) {
			if q.admitted == nil || c.lookup == q {
				c.lookup = nil
				for _, it := range items {
					s.release(it)
				}
			}
		})
	}
}

// prepare claims a batch's new partitions, and computes its keys.
func (c *Consumer) prepare(ctx context.Context, items []*item, claims []job) bool {
	if len(claims) > 0 && !c.perform(ctx, claims...) {
		return false
	}
	c.do(func(s *scheduler, _ time.Time) { s.suspect(items) })
	return c.cfg.Key == nil || c.computeKeys(ctx, items)
}

// enter counts a batch into the window, and returns the claims that its new
// partitions need. It is called with c.mu held.
func (c *Consumer) enter(items []*item) (claims []job) {
	s := &c.s
	s.counts.Fetched += int64(len(items))
	s.trouble.source = nil
	var p *partition
	for _, it := range items {
		if p == nil || p.Partition != it.d.From {
			if p = s.partitions[it.d.From]; p == nil {
				if p = c.watchPartition(it.d.From); s.owned(p) {
					claims = append(claims, &claimJob{part: p, first: it.d.Offset})
				}
			}
		}
		it.part = p
		p.load.add(1, it.size)
		s.window.add(1, it.size)
	}
	return claims
}

func (c *Consumer) watchPartition(from *transport.Partition) *partition {
	p := &partition{Partition: from}
	if c.s.owned(p) {
		p.token, p.ownerKey = park.NewToken(), attempts.OwnerKey(from.ID)
	}
	ctx, cancel := context.WithCancel(c.s.base)
	unguard := from.Guard()
	unwatch := context.AfterFunc(from.Context(), func() {
		cancel()
		c.do(func(s *scheduler, now time.Time) { s.revoked(p, now) })
	})
	p.ctx, p.close = ctx, func() { unwatch(); cancel(); unguard() }
	c.s.partitions[from] = p
	return p
}

func (s *scheduler) suspect(items []*item) {
	for _, it := range items {
		it.suspect = s.book != nil && attempts.Suspect(it.d, it.part.suspectTo)
	}
}

// submit admits a batch at once if no read is needed, and otherwise gives it
// to the ledger. It is called with c.mu held.
func (c *Consumer) submit(q *lookup, now time.Time) (admitted bool) {
	s := &c.s
	if s.book == nil {
		s.admit(q.items, now)
		return true
	}
	if s.recalled = s.info.Sole && s.watch.Recall(now, len(q.items), q.key, q.maybe); s.recalled {
		s.admit(q.items, now)
		if c.lookup == nil && s.watch.Fading(now) {
			// An empty lookup renews the memory before a batch has to wait for that.
			c.lookup = &lookup{admitted: make(chan struct{})}
			c.ledgerBell.Ring()
		}
		return true
	}
	q.admitted, c.lookup = make(chan struct{}), q
	c.ledgerBell.Ring()
	return false
}
