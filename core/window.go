package core

import (
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// largestFetch bounds how long admitting a batch holds the lock.
	largestFetch = 1024
	// leastStock is the fewest ready lanes that count as enough work in hand.
	leastStock = 128
)

// room is how many deliveries to fetch now; zero to wait.
func (s *scheduler) room(now time.Time) int {
	most := largestFetch
	if s.justInTime() {
		stock := max(leastStock, 2*s.cfg.Concurrency)
		if s.ready.len >= stock {
			return 0
		}
		most = min(most, 2*stock)
	}
	used := s.window
	if len(s.halted) > 0 {
		// What waits behind a halt must not starve the other partitions.
		for _, p := range s.partitions {
			if s.isHalted(p) {
				used.add(-p.load.items, -p.load.bytes)
			}
		}
	}
	limits := &s.cfg.Limits
	free := limits.Window - used.items
	switch {
	case used.bytes >= limits.WindowBytes, free < min(limits.Window/8+1, largestFetch/2):
		// Small fetches would each pay for a read of the store.
		return 0
	case s.minimal.untried != nil:
		return 0
	case s.cfg.Store == nil && s.minimal.single(now):
		return 1
	case used.items > 0 && used.bytes > 0:
		size := 1 + used.bytes/int64(used.items)
		free = int(min(int64(free), 1+(limits.WindowBytes-used.bytes)/size))
	}
	return min(free, most)
}

// justInTime reports whether to fetch only as the workers need more. Messages
// then run while they are still in the processor's cache, and the window fills
// only behind slow keys.
//
// That suits a log, where a message loses nothing by waiting, as long as a batch
// costs no read. An open breaker needs newer messages to probe with, and replays
// must not pass for work in hand, or they would starve the source.
func (s *scheduler) justInTime() bool {
	return s.recalled && s.info.Positions && s.info.HoldTime == 0 && s.info.DeliveryLimit == 0 &&
		!s.breaker.open() && len(s.replays.lines) == 0
}

// intake is how the source may take messages now.
func (s *scheduler) intake(now time.Time) transport.Intake {
	// An open breaker lets the window fill, because a newer message may be the
	// good one, but it does not let the backlog leak through it into the store.
	in := transport.Intake{
		Paused: s.drain.begun || s.orders.Paused || s.trouble.storeDown() || s.capped() || s.breaker.evacuated,
		Single: s.cfg.Store == nil && s.minimal.single(now),
	}
	for _, p := range s.halted {
		if !slices.Contains(in.Halted, p.ID) {
			in.Halted = append(in.Halted, p.ID)
		}
	}
	return in
}

// reuse gives up the memory of a delivery that has just succeeded and been
// acked, unless a job or a late call of Config.Key can still refer to it.
func (s *scheduler) reuse(it *item) {
	if it.story != nil || it.suspect || it.excused || s.cfg.Key != nil {
		return
	}
	if s.reuser != nil {
		s.reuser.Reuse(it.d)
	}
	*it = item{}
	spareItems.Put(it)
}
