package core

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/internal/wait"
)

var errKeyHung = errors.New("the key function did not return")

// computeKeys runs Config.Key on a batch. It is the user's code, so it gets the
// handler's precautions: a suspect's call is recorded first, and one that was
// recorded by a process that died is recorded by itself.
func (c *Consumer) computeKeys(ctx context.Context, items []*item) bool {
	record := func(it *item, alone bool) recordJob {
		return recordJob{item: it, stage: "key:", attempt: attempts.Attempt{Process: c.s.process, Alone: alone}}
	}
	var together []*item
	var begins, ends []job
	solo := false
	defer c.do(func(s *scheduler, _ time.Time) {
		if s.jobs = append(s.jobs, ends...); solo {
			s.jobs = append(s.jobs, keysDone{})
		}
	})
	for _, it := range items {
		switch {
		case it.fault != nil:
			it.unkeyed = true
		case it.suspect:
			begins = append(begins, &beginJob{recordJob: record(it, false)})
		default:
			together = append(together, it)
		}
	}
	if len(begins) > 0 && !c.perform(ctx, begins...) {
		// The records are still written, and must not pass for deaths.
		for _, j := range begins {
			ends = append(ends, &endJob{record(j.(*beginJob).item, false), returned})
		}
		return false
	}
	var alone []*item
	for _, j := range begins {
		switch begin := j.(*beginJob); begin.finding.Verdict {
		case attempts.Run:
			together, ends = append(together, begin.item), append(ends, &endJob{begin.recordJob, cleared})
		case attempts.RunAlone:
			alone = append(alone, begin.item)
		case attempts.Convicted:
			begin.item.fault, begin.item.unkeyed = errKiller, true
		}
	}
	if !c.callKey(ctx, together) {
		return false
	}
	if solo = len(alone) > 0; solo && !c.stopHandlers(ctx) {
		return false
	}
	for _, it := range alone {
		begun := c.perform(ctx, append(ends, &beginJob{recordJob: record(it, true)})...)
		if !begun || !c.callKey(ctx, []*item{it}) {
			ends = []job{&endJob{record(it, true), returned}}
			return false
		}
		ends = []job{&endJob{record(it, true), cleared}}
	}
	return true
}

// stopHandlers waits until no handler runs, and lets none start before
// keysDone: a death that one of them caused would be put down to the key.
func (c *Consumer) stopHandlers(ctx context.Context) bool {
	c.do(func(s *scheduler, _ time.Time) { s.soloRecords++ })
	for !c.awaitState(ctx, time.Minute, func() bool { return c.s.busy == 0 }) {
		if ctx.Err() != nil {
			return false
		}
	}
	return true
}

// keysDone follows the jobs that take the keys computed alone off the record.
type keysDone struct{ barrier }

func (keysDone) done(s *scheduler, _ time.Time) { s.soloRecords-- }

type keyResult struct {
	key []byte
	err error
}

// callKey sets the items' keys. A transient failure holds up the whole batch:
// until the key is known, nothing is known to be free to overtake it.
func (c *Consumer) callKey(ctx context.Context, items []*item) bool {
	for pause := newBackoff(); len(items) > 0; {
		n, err := c.callKeyUntilError(ctx, items)
		if items = items[n:]; ctx.Err() != nil {
			return false
		}
		if err == nil {
			break
		}
		if c.cfg.describe(err, items[0].m, false).cause.Class == ClassTransient {
			c.sourceFailed(fmt.Errorf("Config.Key keeps failing at %s with %s", items[0].position(), failure.TypeOf(err)))
			wait.Sleep(ctx, pause.NextBackOff())
			continue
		}
		items[0].fault, items[0].unkeyed = Malformed(fmt.Errorf("key: %w", err)), true
		items = items[1:]
	}
	return true
}

// callKeyUntilError returns how many keys it set, and why it could not set the
// next. The calls are made on another goroutine, which may hang or exit.
func (c *Consumer) callKeyUntilError(ctx context.Context, items []*item) (int, error) {
	results := make(chan keyResult, len(items)+1)
	var stop atomic.Bool
	defer stop.Store(true)
	calling, finished := context.WithCancel(context.Background())
	go func() {
		defer finished()
		returned := false
		defer func() {
			if v := recover(); !returned {
				results <- keyResult{err: recovered(v)}
			}
		}()
		for _, it := range items {
			m := it.m.Clone()
			m.ID = it.id
			key, err := c.cfg.Key(&m)
			if results <- (keyResult{key, err}); err != nil || stop.Load() {
				break
			}
		}
		returned = true
	}()
	watchdog := time.NewTicker(c.cfg.Timeout)
	defer watchdog.Stop()
	for n, checked := 0, -1; n < len(items); {
		select {
		case r := <-results:
			if r.err != nil {
				return n, r.err
			}
			items[n].setKey(r.key, OrderByKey)
			n++
		case <-watchdog.C:
			if checked == n {
				c.do(func(*scheduler, time.Time) { c.hungKeyCalls++ })
				context.AfterFunc(calling, func() { c.do(func(*scheduler, time.Time) { c.hungKeyCalls-- }) })
				return n, errKeyHung
			}
			checked = n
		case <-ctx.Done():
			return n, ctx.Err()
		}
	}
	return len(items), nil
}
