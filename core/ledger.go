package core

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// job is one change to the store. The ledger applies jobs in the order in
// which the scheduler made them, many to a commit, until they succeed.
type job interface {
	// reads appends the keys that apply will read, so that one round trip
	// fetches them for the whole batch.
	reads(keys []string) []string
	weight() load
	// apply runs without the lock, and again after a conflict or a lost reply. It
	// must recognise its own earlier work.
	apply(tx *park.Tx, e *env)
	// done runs under the lock, once the last apply is durable.
	done(s *scheduler, now time.Time)
}

// env is what a job may use without the lock.
type env struct {
	book *park.Book
	info transport.Info
	dlq  bool
	// computedKeys: Config.Key is set.
	computedKeys bool
	// began is this process's time before the transaction read the store's.
	began time.Time
	// successes is the count when the batch was taken.
	successes int64
	// owned is what the holds since the last other job have read of owner tokens.
	owned map[*partition]bool
}

// batchItems and batchBytes bound one commit.
const (
	batchItems = 4096
	batchBytes = 8 << 20
)

// barrier is a job that only tells a goroutine that those before it are done.
type barrier chan struct{}

func (barrier) reads(keys []string) []string { return keys }
func (barrier) weight() load                 { return load{} }
func (barrier) apply(*park.Tx, *env)         {}
func (b barrier) done(*scheduler, time.Time) { close(b) }

// perform queues jobs and waits until they are done, or ctx ends.
func (c *Consumer) perform(ctx context.Context, jobs ...job) bool {
	b := make(barrier)
	c.do(func(s *scheduler, _ time.Time) { s.jobs = append(append(s.jobs, jobs...), b) })
	select {
	case <-b:
		return true
	case <-ctx.Done():
		return false
	}
}

// lookup is a fetched batch that waits to learn which of its keys have lines.
type lookup struct {
	items    []*item
	admitted chan struct{}
	begun    bool // the ledger has it, and gives up only if the consumer stops
}

func (q *lookup) key(i int) park.Key { return q.items[i].key }
func (q *lookup) maybe(i int)        { q.items[i].maybeHeld = true }

// ledger is the one goroutine that writes lines and looks keys up. The
// scheduler hears of both in the order in which they happened, so it never
// takes a key for free on the word of a read older than its own hold.
func (c *Consumer) ledger(ctx context.Context) {
	e := &env{book: c.book, info: c.s.info, dlq: c.cfg.DLQ != nil, computedKeys: c.cfg.Key != nil, owned: map[*partition]bool{}}
	for c.ledgerBell.Wait(ctx, 0) {
		for busy := true; busy && ctx.Err() == nil; {
			var batch []job
			var spent *allowance
			var q *lookup
			var count bool
			c.do(func(s *scheduler, _ time.Time) {
				batch, spent, e.successes = s.takeJobs(), s.allowance.take(), s.counts.Succeeded
				if c.lookup != nil && !c.lookup.begun {
					q, c.lookup.begun = c.lookup, true
				}
				count, c.countWanted = c.countWanted, false
				busy = len(batch) > 0 || spent != nil || q != nil || count
				c.ledgerBusy = busy
			})
			if q != nil {
				c.look(ctx, q)
			}
			if len(batch) > 0 || spent != nil {
				c.commit(ctx, e, batch, spent)
			}
			if count {
				c.count(ctx)
			}
		}
	}
}

func (s *scheduler) takeJobs() (batch []job) {
	var total load
	n := 0
	for ; n < len(s.jobs) && total.items < batchItems && total.bytes < batchBytes; n++ {
		w := s.jobs[n].weight()
		total.add(w.items, w.bytes)
	}
	batch = slices.Clone(s.jobs[:n])
	s.jobs = slices.Delete(s.jobs, 0, n)
	return batch
}

func (c *Consumer) look(ctx context.Context, q *lookup) {
	if !c.persist(ctx, func(ctx context.Context) error { return c.s.watch.Lookup(ctx, len(q.items), q.key, q.maybe) }) {
		return
	}
	c.do(func(s *scheduler, now time.Time) {
		if c.lookup == q {
			c.lookup = nil
			s.admit(q.items, now)
			close(q.admitted)
		}
	})
}

func (c *Consumer) count(ctx context.Context) {
	var totals park.Totals
	if !c.persist(ctx, func(ctx context.Context) (err error) {
		totals, err = c.book.Totals(ctx)
		return err
	}) {
		return
	}
	c.do(func(s *scheduler, now time.Time) {
		// What others have taken from the store is no longer there to probe with.
		if totals.Delayed < max(s.held.Delayed, 1) && s.holding.items == 0 {
			s.breaker.evacuated = false
		}
		if s.held = totals; !s.capped() {
			s.unstick(now)
		}
	})
}

func (c *Consumer) commit(ctx context.Context, e *env, batch []job, spent *allowance) {
	var keys []string
	for _, j := range batch {
		if r, ok := j.(interface{ prepare(*env) }); ok {
			r.prepare(e)
		}
		keys = j.reads(keys)
	}
	var committed *park.Tx
	apply := func(tx *park.Tx) error {
		committed = tx
		if tx.KV.Load(keys...); tx.KV.Err() != nil {
			// A job would take the failed read for an empty store, and forget the
			// result of an earlier try that did commit.
			return tx.KV.Err()
		}
		if spent != nil {
			spent.write(tx)
		}
		clear(e.owned)
		for _, j := range batch {
			if _, holds := j.(*holdJob); !holds {
				clear(e.owned) // it may claim or resign a partition
			}
			j.apply(tx, e)
		}
		return nil
	}
	contended := false
	if !c.persist(ctx, func(ctx context.Context) error {
		if e.began = time.Now(); len(batch) <= 1 {
			return c.book.Update(ctx, apply)
		}
		err := c.book.Try(ctx, apply)
		if errors.Is(err, store.ErrConflict) {
			err = c.book.Try(ctx, apply)
		}
		if contended = errors.Is(err, store.ErrConflict); contended {
			return nil
		}
		return err
	}) {
		return
	}
	if contended {
		// A line that another process keeps changing must not hold up the rest.
		c.commit(ctx, e, batch[:len(batch)/2], spent)
		c.commit(ctx, e, batch[len(batch)/2:], nil)
		return
	}
	c.do(func(s *scheduler, now time.Time) {
		s.watch.Committed(committed)
		quarantined := s.counts.Quarantined
		for _, j := range batch {
			j.done(s, now)
		}
		if s.counts.Quarantined != quarantined {
			c.outboxBell.Ring()
		}
		if len(s.replays.refills) > 0 || c.replayHungry {
			c.replayBell.Ring()
		}
	})
}

// persist repeats a call to the store until it succeeds. It reports false if
// the consumer stops first. Intake is paused for as long as the call fails.
func (c *Consumer) persist(ctx context.Context, call func(context.Context) error) bool {
	err := within(ctx, call)
	if err == nil {
		return true
	}
	for pause := newBackoff(); err != nil; err = within(ctx, call) {
		if ctx.Err() != nil || c.fatal(err) {
			return false
		}
		c.do(func(s *scheduler, _ time.Time) { s.trouble.writing = err })
		if !wait.Sleep(ctx, pause.NextBackOff()) {
			return false
		}
	}
	c.do(func(s *scheduler, _ time.Time) { s.trouble.writing = nil })
	return true
}
