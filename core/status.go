package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// sourceErrorLasts is how long a source counts as failing after its last
// error. A Fetch that has recovered on an idle topic just waits.
const sourceErrorLasts = 15 * time.Second

// trouble is the latest error of each part, while that part is failing.
type trouble struct {
	source           error
	sourceAt         time.Time
	reading, writing error
	dlq              error
}

func (t *trouble) storeDown() bool { return t.reading != nil || t.writing != nil }

// Status returns the state now. It does no I/O, and may be called at any time.
func (c *Consumer) Status() Status {
	c.mu.Lock()
	status := c.status()
	c.mu.Unlock()
	if log, ok := c.cfg.Source.(transport.Log); ok && status.Running {
		status.Partitions = log.Progress()
	}
	return status
}

// status is called with c.mu held.
func (c *Consumer) status() Status {
	s, now := &c.s, time.Now()
	text := func(err error) string {
		if err == nil {
			return ""
		}
		return err.Error()
	}
	st := Status{
		Name: s.cfg.Name, Owner: s.cfg.Owner, Process: s.process, Host: c.host,
		Running: c.running, Started: c.started, Seen: now,
		System: s.info.System, Source: s.info.Name, SourceRetention: s.info.Retention,
		BreakerSince: s.breaker.since, BreakerFingerprint: s.breaker.fingerprint,
		Allowance: allowanceSize - s.allowance.Spent,
		Window:    s.window.items + s.leased.items, Busy: s.busy, Abandoned: len(s.hung),
		Counts: s.counts, Held: s.held,
		StoreError: text(cmp.Or(s.trouble.writing, s.trouble.reading)), DLQError: text(s.trouble.dlq),
	}
	if now.Sub(s.trouble.sourceAt) < sourceErrorLasts {
		st.SourceError = text(s.trouble.source)
	}
	pause := func(on bool, reason control.Pause) {
		if on {
			st.Paused = append(st.Paused, reason)
		}
	}
	pause(s.orders.Paused, control.PausedByOperator)
	pause(s.breaker.open(), control.PausedByBreaker)
	pause(s.trouble.storeDown(), control.PausedByStore)
	pause(s.capped(), control.PausedByCap)
	for _, p := range s.halted {
		st.Halted = append(st.Halted, p.halt)
	}
	for _, l := range s.lanes {
		if l.lease != nil {
			continue
		}
		if t := l.head.m.Timestamp; !t.IsZero() && (st.Oldest.IsZero() || t.Before(st.Oldest)) {
			st.Oldest = t
		}
	}
	return st
}

// condition is something lasting that an operator should know of.
type condition struct{ what, detail string }

// conditions lists what is wrong with a process, in words for its log.
func conditions(st Status) (list []condition) {
	add := func(what, detail string) {
		if detail != "" {
			list = append(list, condition{what, detail})
		}
	}
	add("the source is failing", st.SourceError)
	add("the store is failing, so intake has stopped", st.StoreError)
	add("the DLQ is failing, so its copies wait", st.DLQError)
	for _, reason := range st.Paused {
		switch reason {
		case control.PausedByOperator:
			add("an operator has paused the consumer", "run: bezoar resume --name "+st.Name)
		case control.PausedByCap:
			add("the cap on held messages has paused the consumer", "replay or discard some; run: bezoar groups --name "+st.Name)
		}
	}
	for _, p := range st.Partitions {
		if p.Stall != "" {
			add(fmt.Sprintf("partition %s is stalled at offset %d", p.ID, p.StallOffset), p.Stall)
		}
	}
	for _, h := range st.Halted {
		add("partition "+h.Partition+" is halted", "at "+h.Position)
	}
	return list
}

func (s *scheduler) emit(e Event, now time.Time) {
	e.At, e.Consumer = now, s.cfg.Name
	s.notify(e)
}

// eventOf describes a lane's head.
func (s *scheduler) eventOf(kind EventKind, l *lane) Event {
	it := l.head
	e := Event{Kind: kind, Topic: it.m.Topic, Position: it.position()}
	if l.lease != nil {
		e.Line, e.RecordID = l.lease.line, park.RecordID(l.lease.line, it.e.Seq)
	} else if s.book != nil {
		e.Line = s.book.LineID(l.key)
	}
	if f := it.story; f != nil {
		e.Class, e.Fingerprint, e.Summary, e.Attempts = f.Class, f.Fingerprint, f.Summary(), f.Attempts
	}
	return e
}
