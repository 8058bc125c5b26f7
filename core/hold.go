package core

import (
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/park"
)

// holdItems and holdBytes bound one hold. The rest of the lane follows in the next.
const (
	holdItems = 1000
	holdBytes = 4 << 20
)

func (s *scheduler) capped() bool {
	limits := &s.cfg.Limits
	return s.held.Held+int64(s.holding.items) >= limits.Held || s.held.Bytes+s.holding.bytes >= limits.HeldBytes
}

// hold moves the front of a live lane into the store.
func (s *scheduler) hold(l *lane) {
	if s.book == nil {
		l.state, l.pinned, s.direct = waiting, 1, append(s.direct, l)
		return
	}
	j := &holdJob{lane: l, key: l.key, part: l.head.part, token: park.NewToken(), verdict: l.verdict, create: l.evacuate}
	limit, bytes := int64(holdItems), int64(holdBytes)
	if !l.evacuate { // the broker would drop what the cap kept out
		limit = min(limit, s.cfg.Limits.Held-s.held.Held-int64(s.holding.items))
		bytes = min(bytes, s.cfg.Limits.HeldBytes-s.held.Bytes-s.holding.bytes)
	}
	if limit <= 0 || bytes <= 0 {
		l.state = stuck
		return
	}
	if j.verdict == nil && l.evacuate && l.head.story != nil {
		j.verdict = &verdict{story: *l.head.story, state: park.Delayed, key: l.key}
	}
	if j.verdict != nil {
		j.key, j.create = j.verdict.key, true
	}
	if j.key != l.key || !l.key.Blocks() {
		limit = 1
	}
	for it := l.head; it != nil && it.part == j.part && int64(len(j.items)) < limit && j.bytes < bytes; it = it.next {
		j.items, j.bytes = append(j.items, it), j.bytes+it.size
	}
	j.line = s.book.LineID(j.key)
	l.state, l.pinned = waiting, len(j.items)
	s.holding.add(len(j.items), j.bytes)
	s.jobs = append(s.jobs, j)
}

// holdJob appends deliveries to a line. Unless create is set, it does so only
// if the line still has messages: a key that has drained meanwhile is free.
type holdJob struct {
	lane    *lane
	key     park.Key
	line    string
	part    *partition
	items   []*item
	bytes   int64
	token   uint64
	create  bool
	verdict *verdict

	result holdResult
}

type holdResult struct {
	// fenced: this process no longer owns the partition, and nothing was held.
	fenced bool
	// refused: the allowance does not cover the verdict, and nothing was held.
	refused bool
	// The first taken items are safe. Of those, duplicates were already.
	taken, duplicates int
	// headID is set if the first item appended began the line.
	headID string
	// blocked: the line has messages.
	blocked bool
}

func (j *holdJob) reads(keys []string) []string {
	if j.part.Exclusive {
		keys = append(keys, j.part.ownerKey)
	}
	return append(keys, park.LineKey(j.line))
}

func (j *holdJob) weight() load { return load{len(j.items), j.bytes} }

func (j *holdJob) apply(tx *park.Tx, e *env) {
	if tx.Line(j.line).Stamped(j.token) {
		return // the last try was applied, and its result stands
	}
	r := &j.result
	*r = holdResult{}
	if j.part.Revoked() || j.part.Exclusive && !e.owns(tx, j.part) {
		r.fenced = true
		return
	}
	if r.refused = j.verdict.refused(tx, e); r.refused {
		return
	}
	l := tx.Open(j.key)
	for i, it := range j.items {
		// A mark vouches for the lower offsets of a key. A computed key may have been
		// another when the mark was made, so those are repeated rather than dropped.
		tracked := !e.computedKeys || !it.d.Positioned || !j.key.Blocks()
		if tracked && l.Seen(it.d, e.info.StableIDs) {
			r.taken, r.duplicates = r.taken+1, r.duplicates+1
			continue
		}
		begins := l.Len == 0
		// A key whose handler is hung somewhere is not free, even with nothing held.
		if begins && (!j.create && !l.Hung(tx.Now) || j.verdict != nil && i > 0) {
			tx.Pass(l, it.d)
			break
		}
		tx.Append(l, it.entry(e.info.Group))
		if tracked {
			l.Admit(it.d, e.info.StableIDs)
		}
		l.Stamp(j.token)
		if r.taken++; begins {
			r.headID = l.HeadID()
			if j.verdict != nil {
				j.verdict.write(tx, l, e)
			}
		}
	}
	r.blocked = l.Len > 0
}

// owns is [attempts.Owns], decoded once for a run of holds.
func (e *env) owns(tx *park.Tx, p *partition) bool {
	owned, known := e.owned[p]
	if !known {
		owned = attempts.Owns(tx.KV, p.ID, p.token)
		e.owned[p] = owned
	}
	return owned
}

// write makes the verdict the state of the line's head, and ends any lease.
func (v *verdict) write(tx *park.Tx, l *park.Line, e *env) {
	l.State, l.Failure, l.Due, l.Lease = v.state, new(v.story), tx.Now.Add(v.wait), park.Lease{}
	if v.state == park.Quarantined && v.wait == 0 {
		l.Due = time.Time{}
	}
	if v.hung != nil {
		tx.Hang(l, v.hung.leases[0].token)
		tx.Hang(tx.Open(v.hung.key), v.hung.leases[0].token)
	}
	if v.fresh && e.dlq {
		tx.Announce(l)
	}
	tx.Save(l)
}

func (j *holdJob) done(s *scheduler, now time.Time) {
	l, r := j.lane, j.result
	s.holding.add(-len(j.items), -j.bytes)
	if r.fenced {
		s.fence(j.part, now)
		s.advance(l, now)
		return
	}
	if r.refused {
		s.refund(l, now)
		return
	}
	if j.verdict != nil && j.verdict.spent && r.duplicates > 0 && r.headID == "" {
		// It was held already. In a crash loop, paying for it each time would
		// leave no token for the killer.
		s.allowance.giveBack()
	}
	parked := r.taken - r.duplicates
	s.held.Held += int64(parked)
	s.counts.Duplicates += int64(r.duplicates)
	if r.headID != "" {
		parked--
		s.kept(l, j.verdict, r.headID, now)
	}
	if parked > 0 {
		s.counts.Parked += int64(parked)
		s.emit(Event{Kind: EventParked, Topic: l.head.m.Topic, Line: j.line, Count: parked}, now)
	}
	for range r.taken {
		s.held.Bytes += l.head.size
		s.ack(l.pop())
	}
	if r.blocked {
		s.watch.Blocked(j.key) // after a lost reply, Committed has not seen the line begin
	}
	if j.key == l.key {
		// After a run of nothing but duplicates, more may follow.
		if l.blocked = r.blocked || r.taken == len(j.items); !l.blocked {
			s.watch.Free(j.key)
		}
	} else if j.verdict.hung != nil {
		l.blocked = true
		s.watch.Blocked(l.key)
	}
	s.advance(l, now)
}

// kept reports a head that is now in the store.
func (s *scheduler) kept(l *lane, v *verdict, recordID string, now time.Time) {
	e := s.eventOf(EventDelayed, l)
	e.RecordID = recordID
	switch {
	case v == nil:
		s.counts.Delayed++ // it has not failed: it only had to leave the broker
		return
	case v.state == park.Delayed:
		if l.lease == nil {
			s.counts.Delayed++
		}
	case !v.fresh:
		return
	default:
		e.Kind = EventQuarantined
		s.counts.Quarantined++
	}
	s.emit(e, now)
}

// confirmJob ends the probing of a provisional quarantine.
type confirmJob struct {
	line string
	// at tells this quarantine from a later one of the same key.
	at time.Time
}

func (j *confirmJob) reads(keys []string) []string { return append(keys, park.LineKey(j.line)) }
func (j *confirmJob) weight() load                 { return load{items: 1} }
func (j *confirmJob) done(*scheduler, time.Time)   {}

func (j *confirmJob) apply(tx *park.Tx, _ *env) {
	l := tx.Line(j.line)
	if l != nil && l.State == park.Quarantined && l.Failure.Provisional && l.Failure.QuarantinedAt.Equal(j.at) {
		l.Failure.Provisional, l.Due = false, time.Time{}
		tx.Save(l)
	}
}
