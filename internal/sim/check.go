package sim

import (
	"slices"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// The numbers in the promises.
const (
	mostDeaths        = 4
	soloDeaths        = 2
	allowance         = 10
	successesPerToken = 10
)

// check judges the history by its events alone.
func (h *History) check() {
	h.checkNothingLost()
	h.checkOrder()
	h.checkOverlap()
	h.checkQuarantines()
	h.checkAllowance()
	h.checkKillers()
}

func (h *History) checkNothingLost() {
	done := map[int]bool{}
	for _, e := range h.events {
		switch e.verb {
		case succeeded, discarded:
			done[e.message] = true
		case quarantined:
			done[e.message] = done[e.message] || h.plan.storeless // it is in the DLQ
		case dropped:
			h.breach("NothingLost", "the delivery limit removed m%d", e.message)
		}
	}
	for i := range h.plan.messages {
		if !done[i] {
			h.breach("NothingLost", "m%d neither succeeded nor was discarded", i)
		}
	}
}

// attempt is one call of the handler.
type attempt struct {
	event
	// stale: it runs a delivery that the broker has taken back without its
	// process knowing. Nothing can keep it from repeating an old message.
	stale bool
}

// walk visits each event with the attempts that were running just before it.
// If the event ends one, that is own.
func (h *History) walk(visit func(e event, own *attempt, running []*attempt)) {
	var running []*attempt
	zombies := map[int]bool{}
	for _, e := range h.events {
		var own *attempt
		switch e.verb {
		case began:
			own = &attempt{e, zombies[e.process] && e.record == ""}
		case succeeded, failed:
			own = running[slices.IndexFunc(running, func(a *attempt) bool {
				return a.process == e.process && a.message == e.message && a.record == e.record
			})]
		}
		visit(e, own, running)
		switch e.verb {
		case began:
			running = append(running, own)
		case succeeded, failed:
			running = slices.DeleteFunc(running, func(a *attempt) bool { return a == own })
		case died, exited:
			running = slices.DeleteFunc(running, func(a *attempt) bool { return a.process == e.process })
		case cutOff, rejoined:
			zombies[e.process] = e.verb == cutOff
			for _, a := range running {
				a.stale = a.stale || a.process == e.process && a.record == ""
			}
		}
	}
}

// leavesOrder reports whether e takes its message out of its key's order.
func (h *History) leavesOrder(e event) bool {
	return e.verb == discarded || e.verb == quarantined && h.plan.strategy == core.Skip
}

func (h *History) checkOrder() {
	ms := h.plan.messages
	passed, left := map[int]bool{}, map[int]bool{}
	for _, e := range h.events {
		if h.leavesOrder(e) {
			passed[e.message], left[e.message] = true, true
		}
		if e.verb != succeeded || passed[e.message] {
			continue
		}
		passed[e.message] = true
		for i, m := range ms[:e.message] {
			if m.key != "" && m.key == ms[e.message].key && !passed[i] {
				h.breach("OrderKept", "m%d succeeded at %v, before m%d of its key", e.message, e.at, i)
			}
		}
	}

	newest, last := map[string]int{}, map[string]int{}
	h.walk(func(e event, own *attempt, _ []*attempt) {
		if e.verb != succeeded || left[e.message] {
			return
		}
		key := ms[e.message].key
		if newest[key] = max(newest[key], e.message); !own.stale || e.message > last[key] {
			last[key] = e.message
		}
	})
	for i, m := range ms {
		if m.key != "" && newest[m.key] == i && last[m.key] != i {
			h.breach("OrderKept", "%s ended on m%d, after m%d had succeeded", m.key, last[m.key], i)
		}
	}
}

func (h *History) checkOverlap() {
	ms := h.plan.messages
	skipped := map[int]bool{}
	h.walk(func(e event, own *attempt, running []*attempt) {
		if h.leavesOrder(e) {
			skipped[e.message] = true
		}
		if e.verb != began || own.stale || ms[e.message].key == "" || skipped[e.message] {
			return
		}
		for _, a := range running {
			// A handler can outlast its process's claim if it ignores its context, or
			// if there is no store to move to before the broker's hold time ends.
			expires := h.plan.storeless && h.plan.topic.HoldTime > 0
			outlasted := (ms[a.message].nature == hangs || expires) && a.process != e.process
			if ms[a.message].key == ms[e.message].key && !a.stale && !outlasted && !skipped[a.message] {
				h.breach("OneAtATime", "p%d began m%d at %v, while p%d ran m%d of its key", e.process, e.message, e.at, a.process, a.message)
			}
		}
	})
}

// checkQuarantines wants a cause for each quarantine in what the handler did.
func (h *History) checkQuarantines() {
	type cause struct {
		message int
		class   core.Class
	}
	seen := map[cause]bool{}
	// An attempt is recorded before its handler begins and after it returns, so
	// a process that is lost while it runs nothing may have had any one message.
	solo, idle := map[int]int{}, 0
	// A broker's count cannot tell a death from any other return of a message.
	// Where processes share a queue, those that have seen no death also take a
	// killer in one batch with its neighbours, and raise all their counts.
	disturbed := h.plan.topic.Family == memory.FIFO
	h.walk(func(e event, _ *attempt, running []*attempt) {
		disturbed = disturbed || e.verb == died && e.message == noMessage || e.verb == exited || e.verb == cutOff || e.note == string(rebalance)
		switch e.verb {
		case failed:
			seen[cause{e.message, e.class}] = true
		case died, cutOff:
			var mine []int
			for _, a := range running {
				if a.process == e.process && (h.plan.messages[a.message].nature != hangs || e.at-a.at < 2*handlerTimeout) {
					mine = append(mine, a.message)
				}
			}
			if len(mine) == 0 {
				idle++
			} else if len(mine) == 1 {
				solo[mine[0]]++
			}
		case quarantined:
			switch n := solo[e.message] + idle; {
			case e.message == noMessage:
				h.breach("NothingLost", "%s is quarantined, and its message is not in the store", e.record)
			case e.class == core.ClassTransient:
				h.breach("OutageAbsorbed", "m%d was quarantined for a transient failure", e.message)
			case e.class == core.ClassCrash && h.plan.storeless:
				if !disturbed && h.plan.messages[e.message].nature != killer {
					h.breach("KillerConvicted", "m%d was convicted of the deaths that others caused", e.message)
				}
			// One convicted in Config.Key and then parked comes out as malformed.
			case e.class == core.ClassCrash, e.class == core.ClassMalformed && h.plan.customKey:
				if n < soloDeaths {
					h.breach("KillerConvicted", "m%d was convicted after %d deaths alone", e.message, n)
				}
			case !seen[cause{e.message, e.class}] && (e.class != core.ClassHang || h.plan.messages[e.message].nature != hangs):
				h.breach("OutageAbsorbed", "m%d was quarantined as %s, and never failed so", e.message, e.class)
			}
		}
	})
}

func (h *History) checkAllowance() {
	spent, successes, known := map[int]int{}, map[int]int{}, map[string]bool{}
	for _, e := range h.events {
		switch {
		case e.verb == accepted:
			return
		case e.verb == succeeded:
			successes[e.process]++
		case e.verb == quarantined && e.class != core.ClassCrash && !known[e.record]:
			known[e.record] = true
			if spent[e.process]++; spent[e.process] > allowance+successes[e.process]/successesPerToken {
				h.breach("BadDeployContained", "p%d quarantined %d messages after %d successes", e.process, spent[e.process], successes[e.process])
			}
		}
	}
}

func (h *History) checkKillers() {
	// A token is spent at the verdict, even if a death then keeps it from the store.
	deaths, replays, poison := map[int]int{}, map[int]int{}, map[int]bool{}
	for _, e := range h.events {
		switch {
		case e.verb == quarantined, e.verb == failed && e.class != core.ClassTransient:
			poison[e.message] = true
		case e.verb == replayed, e.verb == discarded:
			replays[e.message]++ // what the broker sends of a discarded message is new
		case e.verb == died && e.message != noMessage:
			// Once the allowance is spent, it may be the deployment that crashes.
			if deaths[e.message]++; deaths[e.message] > mostDeaths*(1+replays[e.message]) && len(poison) < allowance {
				h.breach("KillerConvicted", "m%d killed %d processes", e.message, deaths[e.message])
			}
		}
	}
}
