package core

import (
	"container/heap"
	"context"
	"math/rand/v2"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// scheduler makes every decision of a consumer, and does no I/O. Time comes in
// as an argument; work for the store goes out as jobs; acks, releases and
// events go to calls that cannot block. Consumer.mu guards it.
type scheduler struct {
	cfg  *Config
	info transport.Info
	// reuser is the source, if it can use a delivery again.
	reuser transport.Reuser
	// firstAttempt is shared by the contexts of all first attempts.
	firstAttempt *Attempt
	// base is the parent of every handler's context.
	base context.Context
	// book is nil without a store. Only its pure methods are called here.
	book    *park.Book
	watch   *park.Watch
	process string
	rand    *rand.Rand
	notify  func(Event)

	lanes    []*lane
	byKey    map[string]*lane // live lanes that other messages can join
	spare    []*lane
	ready    laneList
	recorded laneList
	sleepers sleepers
	// window counts deliveries, and leased the entries of leased lines.
	window, leased load
	admitted       uint64
	started        uint64 // the highest item.order that has run

	// recalled: the last batch was admitted without a read of the store.
	recalled bool

	busy int  // slots taken
	solo bool // the only one is taken by a message that runs alone
	// soloRecords counts the attempts that ran alone and are still on record.
	// Nothing starts meanwhile, because a death would be put down to them.
	soloRecords int

	jobs []job
	// direct lists the lanes whose head goes straight to the DLQ, without a store.
	direct []*lane

	partitions map[*transport.Partition]*partition
	halted     []*partition
	replays    replays
	hung       []*hung
	rescue     rescue
	minimal    minimal
	drain      drain

	breaker     breaker
	allowance   allowance
	lastSuccess time.Time
	unconfirmed []confirmJob
	healing     healing

	orders control.Orders
	// held is the store's totals, and holding what jobs are about to add.
	held    park.Totals
	holding load
	counts  control.Counts
	trouble trouble
}

// load is a number of messages and their size.
type load struct {
	items int
	bytes int64
}

func (l *load) add(items int, bytes int64) { l.items, l.bytes = l.items+items, l.bytes+bytes }

func (s *scheduler) newLane(key park.Key) *lane {
	var l *lane
	if n := len(s.spare); n > 0 {
		l, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		l = new(lane)
	}
	l.key, l.index = key, len(s.lanes)
	s.lanes = append(s.lanes, l)
	return l
}

// free ends an empty, idle lane.
func (s *scheduler) free(l *lane) {
	if l.lease == nil && l.key.Blocks() {
		delete(s.byKey, l.key.Value)
	}
	last := s.lanes[len(s.lanes)-1]
	s.lanes[l.index], last.index = last, l.index
	s.lanes = s.lanes[:len(s.lanes)-1]
	*l = lane{}
	s.spare = append(s.spare, l)
}

// admit puts fetched deliveries into their lanes.
func (s *scheduler) admit(items []*item, now time.Time) {
	for _, it := range items {
		s.admitted++
		it.order = s.admitted
		var l *lane
		if it.key.Blocks() {
			l = s.byKey[it.key.Value]
		}
		if l == nil {
			if l = s.newLane(it.key); it.key.Blocks() {
				s.byKey[it.key.Value] = l
			}
		}
		l.push(it)
		moves := it.maybeHeld && !l.blocked
		l.blocked = l.blocked || it.maybeHeld
		if it.d.Count != 0 && s.counted(l, it, now) {
			moves = true
		}
		switch {
		case l.state == idle && (l.blocked || l.evacuate):
			// The rest of the batch joins the same write.
			s.sleep(l, now)
		case l.state == idle:
			s.advance(l, now)
		case moves && s.interrupt(l):
			s.sleep(l, now)
		}
	}
	s.wakeSleepers(now)
}

// advance decides what an idle lane does next.
func (s *scheduler) advance(l *lane, now time.Time) {
	l.state, l.pinned = idle, 0
	if l.lease != nil {
		s.advanceLeased(l, now)
		return
	}
	for l.head != nil && l.head.part.Revoked() {
		s.release(l.pop())
	}
	if s.drain.gives(l) {
		for l.head != nil {
			s.release(l.pop())
		}
	}
	switch it := l.head; {
	case it == nil:
		s.free(l)
	case it.part.fenced:
		l.state = stuck
	case l.verdict != nil || l.blocked || l.evacuate:
		s.hold(l)
	case s.isHalted(it.part) || s.isHung(l.key):
		l.state = stuck
	default:
		s.enqueue(l)
	}
}

func (s *scheduler) enqueue(l *lane) {
	if l.state = ready; l.head.alone && l.head.story == nil {
		s.ready.pushFront(l)
	} else {
		s.ready.pushBack(l)
	}
}

func (s *scheduler) sleep(l *lane, until time.Time) {
	l.state, l.pinned, l.wake = sleeping, 0, until
	heap.Push(&s.sleepers, l)
}

func (s *scheduler) wakeSleepers(now time.Time) {
	for len(s.sleepers) > 0 && !s.sleepers[0].wake.After(now) {
		l := s.sleepers[0]
		heap.Pop(&s.sleepers)
		s.advance(l, now)
	}
}

// interrupt makes a lane idle, unless a handler or a job is using it.
func (s *scheduler) interrupt(l *lane) bool {
	switch l.state {
	case ready:
		s.ready.remove(l)
	case sleeping:
		heap.Remove(&s.sleepers, l.sleepIndex)
	case stuck:
	default:
		return false
	}
	l.state = idle
	return true
}

// review decides anew for the chosen lanes, or leaves that to whatever is
// using them. It goes through a copy, because deciding can free a lane.
func (s *scheduler) review(now time.Time, choose func(*lane) bool) {
	var chosen []*lane
	for _, l := range s.lanes {
		if choose(l) && s.interrupt(l) {
			chosen = append(chosen, l)
		}
	}
	for _, l := range chosen {
		s.advance(l, now)
	}
}

func (s *scheduler) unstick(now time.Time) {
	s.review(now, func(l *lane) bool { return l.state == stuck })
}

func (s *scheduler) ack(it *item) {
	s.cfg.Source.Ack(it.d)
	s.settled(it)
}

func (s *scheduler) release(it *item) {
	s.cfg.Source.Release(it.d)
	if s.book == nil && it.d.Count != 0 {
		s.minimal.released(it)
	}
	s.settled(it)
}

func (s *scheduler) settled(it *item) {
	s.window.add(-1, -it.size)
	it.part.load.add(-1, -it.size)
	s.minimal.tried(it)
	if it.part.load.items == 0 {
		s.letGo(it.part)
	}
}

// wakeAt is the next time at which a sleeper or a probe is due, or zero.
func (s *scheduler) wakeAt() time.Time {
	var at time.Time
	if len(s.sleepers) > 0 {
		at = s.sleepers[0].wake
	}
	if b := &s.breaker; b.open() && !b.probeDue && (at.IsZero() || b.probeAt.Before(at)) {
		at = b.probeAt
	}
	return at
}

// wake acts on the times that wakeAt gives.
func (s *scheduler) wake(now time.Time) {
	s.wakeSleepers(now)
	if b := &s.breaker; b.open() && !b.probeAt.After(now) {
		b.probeDue = true
	}
}

// tick acts on the deadlines that need no precision.
func (s *scheduler) tick(now time.Time) {
	s.abandonHung(now)
	s.renewLeases(now)
	s.evacuateOld(now)
	s.reclaim(now)
}

// obey takes new orders.
func (s *scheduler) obey(o control.Orders, now time.Time) {
	resumed, paused := o.Resumes != s.orders.Resumes, o.Paused && !s.orders.Paused
	s.orders = o
	if resumed {
		if s.breaker.open() {
			s.breaker = breaker{}
			s.emit(Event{Kind: EventBreakerClosed}, now)
		}
		s.halted = nil
		s.unstick(now)
	}
	if paused {
		s.review(now, func(l *lane) bool { return l.lease != nil })
	}
}
