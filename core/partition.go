package core

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// reclaimGap gives a process that has lost a partition time to notice, before
// it tries to take the owner token back.
const reclaimGap = 3 * time.Second

// partition is the consumer's side of a transport.Partition.
type partition struct {
	*transport.Partition
	// ctx is the parent of its handlers' contexts.
	ctx context.Context
	// close undoes what watching the partition set up, and lets the driver go on.
	close func()
	load  load

	token    uint64
	ownerKey string
	// Offsets below suspectTo are suspects.
	suspectTo int64
	// fenced: another process has the owner token, so nothing runs or is held.
	fenced    bool
	reclaimAt time.Time
	resigned  bool

	halt control.Halt
}

// owned reports whether the partition has an owner token in the store.
func (s *scheduler) owned(p *partition) bool { return p.Exclusive && s.book != nil }

// revoked gives up whatever is in memory of a revoked partition.
func (s *scheduler) revoked(p *partition, now time.Time) {
	if s.partitions[p.Partition] != p {
		return
	}
	s.review(now, func(l *lane) bool {
		if l.lease != nil {
			return false
		}
		// The head is left to advance, which releases it when nothing is using it.
		kept := l.head
		for range l.pinned - 1 {
			kept = kept.next
		}
		for kept.next != nil {
			if it := kept.next; it.part == p {
				kept.next, it.next = it.next, nil
				s.release(it)
			} else {
				kept = it
			}
		}
		l.tail = kept
		return l.head.part == p
	})
	if p.load.items == 0 {
		s.letGo(p)
	}
}

// letGo ends the watch on a partition that has nothing in memory, unless this
// process stays its owner.
func (s *scheduler) letGo(p *partition) {
	// A halt lasts only while its message is in hand.
	s.halted = slices.DeleteFunc(s.halted, func(h *partition) bool { return h == p })
	if !s.owned(p) {
		s.forget(p)
	} else if p.Revoked() {
		s.resign(p)
	}
}

func (s *scheduler) resign(p *partition) {
	if !p.resigned {
		p.resigned, s.jobs = true, append(s.jobs, &resignJob{part: p, suspectTo: p.suspectTo})
	}
}

func (s *scheduler) forget(p *partition) {
	if s.partitions[p.Partition] == p {
		delete(s.partitions, p.Partition)
	}
	p.close()
}

func (s *scheduler) fence(p *partition, now time.Time) {
	if !p.fenced && !p.Revoked() {
		p.fenced, p.reclaimAt = true, now.Add(reclaimGap)
	}
}

// reclaim tries again for the partitions that the broker still says are ours.
func (s *scheduler) reclaim(now time.Time) {
	for _, p := range s.partitions {
		if p.fenced && !p.reclaimAt.IsZero() && now.After(p.reclaimAt) && !s.drain.begun {
			p.reclaimAt = time.Time{}
			s.jobs = append(s.jobs, &claimJob{part: p, again: true})
		}
	}
}

// claimJob installs the owner token, and learns whether the last owner died.
type claimJob struct {
	part *partition
	// first is the offset of the partition's first delivery.
	first int64
	again bool

	suspectTo int64
	ok        bool
}

func (j *claimJob) reads(keys []string) []string { return append(keys, j.part.ownerKey) }
func (j *claimJob) weight() load                 { return load{items: 1} }

func (j *claimJob) apply(tx *park.Tx, _ *env) {
	if j.ok = !j.part.Revoked(); j.ok {
		j.suspectTo, j.ok = attempts.Claim(tx.KV, j.part.Partition, j.part.token, j.first, tx.Now)
	}
}

func (j *claimJob) done(s *scheduler, now time.Time) {
	p := j.part
	p.suspectTo, p.fenced = max(p.suspectTo, j.suspectTo), false
	s.watch.Rewind()
	if !j.ok {
		s.fence(p, now)
	} else if j.again {
		// The other owner may have begun lines for keys that were read as free.
		s.review(now, func(l *lane) bool {
			l.blocked = l.blocked || l.lease == nil
			return l.lease == nil
		})
	}
}

// resignJob removes the owner token before the driver hands the partition on.
type resignJob struct {
	part      *partition
	suspectTo int64
}

func (j *resignJob) reads(keys []string) []string   { return append(keys, j.part.ownerKey) }
func (j *resignJob) weight() load                   { return load{items: 1} }
func (j *resignJob) done(s *scheduler, _ time.Time) { s.forget(j.part) }

func (j *resignJob) apply(tx *park.Tx, _ *env) {
	attempts.Resign(tx.KV, j.part.ID, j.part.token, j.suspectTo)
}

// halt stops the partition of a lane's head, which stays at the broker.
func (s *scheduler) halt(l *lane, now time.Time) {
	it := l.head
	if !s.isHalted(it.part) {
		it.part.halt = control.Halt{Partition: it.part.ID, Position: it.position(), Fingerprint: it.story.Fingerprint}
		s.halted = append(s.halted, it.part)
		s.emit(s.eventOf(EventHalted, l), now)
	}
	it.story.Budget = park.Budget{}
	s.advance(l, now)
}

func (s *scheduler) isHalted(p *partition) bool {
	return len(s.halted) > 0 && slices.ContainsFunc(s.halted, func(h *partition) bool { return h.ID == p.ID })
}
