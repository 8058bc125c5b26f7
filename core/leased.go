package core

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/bezoar-go/bezoar/park"
)

const (
	// A lease is renewed when less than renewBefore is left, and given up when
	// less than leaseMargin is.
	renewBefore = park.LeaseTime - 2*time.Second
	leaseMargin = time.Second
	// paceAhead is the longest that a line keeps its lease while it waits for
	// the replay's rate.
	paceAhead = time.Second
)

var (
	errUnreadable = errors.New("the message did not arrive as it was sent; replace it or discard it")
	errUnkeyed    = errors.New("the key function failed on this message, so it runs only when it is replayed")
)

// lease is this process's hold on one line.
type lease struct {
	line  string
	token uint64
	// until is when it runs out, by this process's clock.
	until    time.Time
	renewing bool
	// over: it is recalled or lost, so nothing more starts under it. Unless it is
	// lost it is still renewed, for the sake of a running handler.
	over, lost bool
	ctx        context.Context
	cancel     context.CancelFunc

	// probing: the head is quarantined, and gets one attempt.
	probing bool
	rate    float64
	pacedTo uint64
}

func (ls *lease) lose() {
	if ls.over, ls.lost = true, true; ls.cancel != nil {
		ls.cancel()
	}
}

// replays is the state of the lanes that run from the store.
type replays struct {
	lines map[string]*lane
	// refills have run all that was read of their lines.
	refills []refill
	// committed is the source's latest commits, if it has told us.
	committed map[string]int64
	paces     map[float64]*pace
	processes int
}

// refill asks for the front of a line to be read into its lane.
type refill struct {
	lane *lane
	line *park.Line
}

// pace spreads the messages of the replays that share one rate.
type pace struct {
	limiter *rate.Limiter
	// spill is the due time of the last line that was put back to wait.
	spill time.Time
}

// leaseRoom is how many more lines, entries and bytes may be taken from the store.
func (s *scheduler) leaseRoom() (lines int, room load) {
	room = load{s.cfg.Limits.Window - s.leased.items, s.cfg.Limits.WindowBytes - s.leased.bytes}
	most := max(2048, 2*s.cfg.Concurrency)
	if s.breaker.open() {
		most = tripKeys // enough to probe with
	}
	if s.drain.begun || s.orders.Paused || room.bytes <= 0 {
		return 0, room
	}
	return max(0, min(most-len(s.replays.lines), room.items, 1024)), room
}

// keeps reports whether messages may still start under a lease.
func (s *scheduler) keeps(ls *lease, now time.Time) bool {
	return !ls.over && !s.drain.begun && !s.orders.Paused && ls.until.Sub(now) > leaseMargin
}

// fill puts the front of its line into a leased lane.
func (s *scheduler) fill(l *lane, line *park.Line, entries []*park.Entry, now time.Time) {
	ls := l.lease
	ls.probing, ls.rate, ls.pacedTo = line.State == park.Quarantined, line.Rate, line.PacedTo
	if len(entries) == 0 || entries[0].Seq != line.Head {
		entries, ls.over = nil, true // it has changed hands since it was read
	}
	items := make([]item, len(entries))
	for i, e := range entries {
		it := &items[i]
		s.admitted++
		*it = item{
			m: &e.Message, id: e.Message.ID, key: l.key, size: int64(e.Message.Size()), order: s.admitted,
			e: e, suspect: e.Suspect || e.Seq < line.SuspectTo,
		}
		if i == 0 && line.Failure != nil {
			it.story = new(*line.Failure)
			it.alone = it.story.Budget.Kills > 0
		}
		switch {
		case e.Unreadable:
			it.fault = Malformed(errUnreadable)
		case e.Unkeyed && (it.story == nil || it.story.Replays == 0):
			it.fault = Malformed(errUnkeyed)
		default:
			it.fault = s.cfg.Limits.refuse(it.m, it.size)
		}
		l.push(it)
		s.leased.add(1, it.size)
	}
	s.advance(l, now)
}

func (s *scheduler) advanceLeased(l *lane, now time.Time) {
	ls, it := l.lease, l.head
	switch {
	case l.verdict != nil:
		l.state = waiting
		s.jobs = append(s.jobs, &verdictJob{lane: l, lease: ls, entry: it.e, verdict: l.verdict, line: s.book.LineID(l.verdict.key), token: park.NewToken()})
	case !s.keeps(ls, now):
		s.yield(l, 0)
	case s.isHung(l.key):
		s.yield(l, time.Second)
	case ls.rate > 0 && it.e.Seq < ls.pacedTo && !it.paced:
		s.pace(l, now)
	default:
		s.enqueue(l)
	}
}

// pace makes a lane's head wait for its turn. A line whose turn is far off
// goes back to the store, so that a slow replay keeps no retry from running.
func (s *scheduler) pace(l *lane, now time.Time) {
	r := &s.replays
	share := l.lease.rate / float64(max(1, r.processes))
	p := r.paces[l.lease.rate]
	if p == nil {
		p = &pace{limiter: rate.NewLimiter(rate.Limit(share), max(1, int(min(share, 1e9)/100)))}
		r.paces[l.lease.rate] = p
	}
	p.limiter.SetLimitAt(now, rate.Limit(share))
	turn := p.limiter.ReserveN(now, 1)
	wait := turn.DelayFrom(now)
	if wait > paceAhead {
		turn.CancelAt(now)
		if p.spill = p.spill.Add(time.Duration(float64(time.Second) / share)); p.spill.Before(now.Add(wait)) {
			p.spill = now.Add(wait)
		}
		s.yield(l, p.spill.Sub(now)-paceAhead/2)
		return
	}
	if l.head.paced = true; wait > 0 {
		s.sleep(l, now.Add(wait))
	} else {
		s.enqueue(l)
	}
}

// yield gives a line back as it is, due after the given wait.
func (s *scheduler) yield(l *lane, wait time.Duration) {
	s.jobs = append(s.jobs, &yieldJob{lease: l.lease, wait: wait})
	s.drop(l)
}

// drop ends a leased lane.
func (s *scheduler) drop(l *lane) {
	for l.head != nil {
		s.leased.add(-1, -l.pop().size)
	}
	l.lease.lose()
	delete(s.replays.lines, l.lease.line)
	s.free(l)
}

// remove takes a head that has succeeded out of its line. The next one starts
// without waiting for that write: after a crash a run of them is repeated,
// which is what a broker's redelivery does too.
func (s *scheduler) remove(l *lane, now time.Time) {
	it := l.pop()
	s.leased.add(-1, -it.size)
	s.counts.Released++
	l.lease.probing = false
	j := &removeJob{lease: l.lease, entry: it.e, committed: s.replays.committed}
	s.jobs = append(s.jobs, j)
	if l.head == nil {
		l.state, l.pinned, j.lane = waiting, 0, l
	} else {
		s.advance(l, now)
	}
}

func (s *scheduler) renewLeases(now time.Time) {
	renew := func(ls *lease) {
		if !ls.lost && !ls.renewing && ls.until.Sub(now) < renewBefore {
			ls.renewing = true
			s.jobs = append(s.jobs, &renewJob{lease: ls})
		}
	}
	for _, h := range s.hung {
		for _, ls := range h.leases {
			renew(ls)
		}
	}
	if len(s.replays.lines) == 0 {
		return
	}
	s.review(now, func(l *lane) bool {
		if l.lease == nil {
			return false
		}
		if l.lease.until.Sub(now) <= leaseMargin {
			l.lease.lose()
		}
		renew(l.lease)
		return l.lease.over
	})
}
