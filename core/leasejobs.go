package core

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/park"
)

// takeJob leases lines that are due, and sweeps the drained ones.
type takeJob struct {
	ids   []string
	token uint64
	// bytes is about how much the heads of the taken lines may come to.
	bytes int64
	// committed is nil if the source's commits are not known.
	committed map[string]int64

	at    time.Time
	lines []*park.Line
	swept int
}

func (j *takeJob) reads(keys []string) []string {
	for _, id := range j.ids {
		keys = append(keys, park.LineKey(id))
	}
	return keys
}

func (j *takeJob) weight() load { return load{items: len(j.ids)} }

func (j *takeJob) apply(tx *park.Tx, e *env) {
	j.at, j.lines, j.swept = e.began, nil, 0
	bytes := j.bytes
	for _, id := range j.ids {
		switch l := tx.Line(id); {
		case l == nil:
		case l.Len == 0:
			tx.Sweep(l, j.committed)
			j.swept++
		case bytes > 0 && tx.Take(l, j.token):
			bytes -= l.Bytes / l.Len
			j.lines = append(j.lines, l)
		}
	}
}

func (j *takeJob) done(s *scheduler, _ time.Time) {
	for _, line := range j.lines {
		ls := &lease{line: line.ID, token: j.token, until: j.at.Add(park.LeaseTime)}
		if s.replays.lines[line.ID] != nil || s.drain.begun {
			// A handler is still running under the lease that ran out.
			s.jobs = append(s.jobs, &yieldJob{lease: ls, wait: time.Second})
			continue
		}
		l := s.newLane(line.Key)
		ls.ctx, ls.cancel = context.WithCancel(s.base)
		l.lease, l.state, s.replays.lines[line.ID] = ls, waiting, l
		s.replays.refills = append(s.replays.refills, refill{l, line})
	}
}

func (ls *lease) reads(keys []string) []string { return append(keys, park.LineKey(ls.line)) }
func (ls *lease) weight() load                 { return load{items: 1} }

// removeJob takes a message that has succeeded out of its line.
type removeJob struct {
	*lease
	entry     *park.Entry
	committed map[string]int64
	// lane is set if it has nothing more to run, and waits to hear what is left.
	lane *lane

	// rest is nil if the line has drained, or is no longer ours.
	rest     *park.Line
	recalled bool
}

func (j *removeJob) apply(tx *park.Tx, _ *env) {
	l := tx.Leased(j.line, j.token)
	if j.rest = nil; l == nil {
		return
	}
	j.recalled = l.Recall.After(tx.Now)
	if l.Head == j.entry.Seq {
		tx.Remove(l, j.entry)
	}
	if l.Len > 0 {
		j.rest = l
	} else if j.committed != nil {
		l.DropMarks(j.committed)
	}
}

func (j *removeJob) done(s *scheduler, _ time.Time) {
	if j.rest == nil {
		j.lose()
	}
	j.over = j.over || j.recalled
	switch {
	case j.lane == nil:
	case j.rest == nil:
		s.drop(j.lane)
	case j.over || s.drain.begun:
		s.yield(j.lane, 0)
	default:
		s.replays.refills = append(s.replays.refills, refill{j.lane, j.rest})
	}
}

// verdictJob stores the failure of a leased line's head, and ends the lease.
type verdictJob struct {
	lane    *lane
	lease   *lease
	entry   *park.Entry
	verdict *verdict
	// line is where the head ends up, which under Skip is a line of its own.
	line  string
	token uint64

	recordID string
	refused  bool
}

func (j *verdictJob) reads(keys []string) []string {
	return append(j.lease.reads(keys), park.LineKey(j.line))
}

func (j *verdictJob) weight() load { return load{1, int64(j.entry.Message.Size())} }

func (j *verdictJob) apply(tx *park.Tx, e *env) {
	if tx.Line(j.line).Stamped(j.token) {
		return
	}
	l := tx.Leased(j.lease.line, j.lease.token)
	if j.recordID, j.refused = "", false; l == nil || l.Head != j.entry.Seq {
		return
	}
	if j.refused = j.verdict.refused(tx, e); j.refused {
		return
	}
	if j.line != l.ID {
		tx.Remove(l, j.entry)
		l.Lease = park.Lease{}
		if l = tx.Open(j.verdict.key); l.Len > 0 {
			return // a redelivery of a message that is quarantined already
		}
		tx.Append(l, *j.entry)
	}
	l.Stamp(j.token)
	j.verdict.write(tx, l, e)
	j.recordID = l.HeadID()
}

func (j *verdictJob) done(s *scheduler, now time.Time) {
	if j.refused {
		s.refund(j.lane, now)
		return
	}
	if j.recordID != "" {
		s.kept(j.lane, j.verdict, j.recordID, now)
	}
	s.drop(j.lane)
}

// yieldJob ends a lease in good order.
type yieldJob struct {
	*lease
	wait time.Duration
}

func (j *yieldJob) done(*scheduler, time.Time) {}

func (j *yieldJob) apply(tx *park.Tx, _ *env) {
	if l := tx.Leased(j.line, j.token); l != nil {
		if l.Lease = (park.Lease{}); j.wait > 0 && !l.Due.IsZero() {
			l.Due = tx.Now.Add(j.wait)
		}
		tx.Save(l)
	}
}

// renewJob extends a lease, and learns whether an operator wants it back.
type renewJob struct {
	*lease
	at             time.Time
	gone, recalled bool
}

func (j *renewJob) apply(tx *park.Tx, e *env) {
	l := tx.Leased(j.line, j.token)
	if j.at, j.gone = e.began, l == nil; !j.gone {
		j.recalled, l.Lease.Until = l.Recall.After(tx.Now) && !l.Lease.Hung, tx.Now.Add(park.LeaseTime)
		tx.Save(l)
	}
}

func (j *renewJob) done(*scheduler, time.Time) {
	if j.renewing = false; j.gone {
		j.lose()
		return
	}
	j.until, j.over = j.at.Add(park.LeaseTime), j.over || j.recalled
}
