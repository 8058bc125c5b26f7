package rabbitmq

import (
	"slices"
	"time"
)

// linger is how long an ack waits for the ones below it, to share their frame.
const linger = 20 * time.Millisecond

// ledger turns one channel's acks into few frames. Tags count up from 1.
type ledger struct {
	high    uint64   // the highest tag acked
	gaps    []uint64 // the unacked tags below high, in order
	waiting []lateAck
}

// lateAck is an ack that has not been sent. They are kept in call order.
type lateAck struct {
	tag uint64
	at  time.Time
}

// add ignores a second ack of a tag, for which the broker would close the channel.
func (l *ledger) add(tag uint64, now time.Time) {
	if tag > l.high {
		for l.high++; l.high < tag; l.high++ {
			l.gaps = append(l.gaps, l.high)
		}
	} else if i, open := slices.BinarySearch(l.gaps, tag); open {
		l.gaps = slices.Delete(l.gaps, i, i+1)
	} else {
		return
	}
	l.waiting = append(l.waiting, lateAck{tag, now})
}

// take returns the frames to send: a multiple ack up to prefix, unless that is
// zero, and then single acks. At most keep acks are left to linger. A key's
// acks are made in tag order, so none overtakes another.
func (l *ledger) take(now time.Time, keep int) (prefix uint64, singles []uint64) {
	l.waiting = slices.DeleteFunc(l.waiting, func(a lateAck) bool {
		covered := len(l.gaps) == 0 || a.tag < l.gaps[0]
		if covered {
			prefix = max(prefix, a.tag)
		}
		return covered
	})
	for i, a := range l.waiting {
		if len(l.waiting)-i <= keep && now.Sub(a.at) < linger {
			break
		}
		singles = append(singles, a.tag)
	}
	l.waiting = slices.Delete(l.waiting, 0, len(singles))
	return prefix, singles
}

// sent is the number of acks that take has returned.
func (l *ledger) sent() uint64 { return l.high - uint64(len(l.gaps)+len(l.waiting)) }
