package core

import "time"

// pool is the worker goroutines. They start as they are needed, and each that
// finds work wakes at most one more, so cheap handlers keep few of them awake.
type pool struct {
	// workers includes those that have been abandoned.
	workers, idle int
	// waking: one has been told to look for work, and has not yet.
	waking bool
}

// wakeWorker is called with c.mu held.
func (c *Consumer) wakeWorker() {
	p := &c.pool
	if p.waking || !c.s.runnable() {
		return
	}
	if p.idle > 0 {
		p.waking = true
		c.work.Signal()
	} else if p.workers-len(c.s.hung) < c.cfg.Concurrency {
		p.waking = true
		p.workers++
		go c.worker()
	}
}

func (c *Consumer) worker() {
	r := new(run)
	attempting := false
	defer func() {
		// After Goexit in a handler this goroutine ends, and must report from here.
		// A panic anywhere else has the lock, and must end the process.
		if attempting {
			c.do(func(_ *scheduler, now time.Time) {
				c.finish(r, now)
				c.pool.workers--
			})
		}
	}()
	c.mu.Lock()
	c.pool.waking = false
	for now := time.Now(); !c.s.drain.ended; {
		if !c.s.next(r, now) {
			c.flush(now)
			c.pool.idle++
			c.work.Wait()
			c.pool.idle--
			c.pool.waking, now = false, time.Now()
			continue
		}
		c.signal(now)
		c.mu.Unlock()
		attempting = true
		c.attempt(r)
		attempting = false
		now = time.Now()
		c.mu.Lock()
		if !c.finish(r, now) {
			break
		}
	}
	c.pool.workers--
	c.flush(time.Now())
	c.mu.Unlock()
}

// finish hands an outcome to the scheduler, and reports whether the worker is
// still wanted.
func (c *Consumer) finish(r *run, now time.Time) bool {
	switch {
	case c.s.drain.ended:
		return false
	case r.hung != nil:
		c.s.unhang(r.hung, now)
		return false
	}
	if c.s.finish(r, r.outcome, now); r.outcome != nil {
		c.flush(now)
	}
	r.lane, r.item = nil, nil // an idle worker keeps no message alive
	return true
}

// attempt is the boundary around one message: whatever the handler does, short
// of killing the process, ends here as an outcome.
func (c *Consumer) attempt(r *run) {
	it := r.item
	if it.fault != nil {
		r.outcome = new(c.cfg.describe(it.fault, it.m, false))
		return
	}
	h := &call{message: it.m.Clone(), parent: r.parent, deadline: r.started.Add(c.cfg.Timeout), attempt: r.attempt}
	if h.message.ID = it.id; it.d != nil {
		h.values = it.d.Values
	}
	var err error
	returned := false
	defer func() {
		if v := recover(); !returned {
			err = recovered(v)
		}
		if h.end(); err != nil {
			r.outcome = new(c.cfg.describe(err, it.m, !time.Now().Before(h.deadline)))
			r.outcome.cancelled = r.parent.Err() != nil
		}
	}()
	err = c.handle(h, &h.message)
	returned = true
}
