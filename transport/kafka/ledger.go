package kafka

import (
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// unconfirmed is a ledger's commit until the broker has confirmed one.
const unconfirmed = -1

// ledger lists a partition's unsettled deliveries in offset order. Offsets
// have gaps, so it tracks what was delivered, not what should exist. It has
// its own lock, so that Ack never waits for a fetch.
type ledger struct {
	mu         sync.Mutex
	head, tail *receipt
	read       int64 // everything below is delivered or holds no message
	committed  int64
	lastTime   time.Time
}

// receipt is a delivery and its place in its ledger.
type receipt struct {
	transport.Delivery
	storage
	ledger     *ledger
	prev, next *receipt
	acked      bool
}

// spareReceipts holds those that a consumer has given back with Source.Reuse.
var spareReceipts = sync.Pool{New: func() any { return new(receipt) }}

// add records deliveries, which follow all earlier ones.
func (l *ledger) add(deliveries []*transport.Delivery) {
	var first, last *receipt
	for _, d := range deliveries {
		r := d.Receipt.(*receipt)
		if r.ledger, r.prev, r.acked = l, last, false; last == nil {
			first = r
		} else {
			last.next = r
		}
		last = r
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tail == nil {
		l.head = first
	} else {
		l.tail.next, first.prev = first, l.tail
	}
	l.tail, l.read, l.lastTime = last, last.Offset+1, last.Timestamp
}

// ack settles r and returns how many settled offsets await a commit.
func (l *ledger) ack(r *receipt) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.acked {
		return 0
	}
	if r.prev == nil {
		l.head = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.tail = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.prev, r.next, r.acked = nil, nil, true
	return l.settled() - l.committed
}

func (l *ledger) settled() int64 {
	if l.head != nil {
		return l.head.Offset
	}
	return l.read
}

// pass notes that no more messages come below offset.
func (l *ledger) pass(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.read = offset
}

func (l *ledger) confirm(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committed = offset
}

// state returns the first unsettled offset, its time, and the last commit.
func (l *ledger) state() (settled int64, oldest time.Time, committed int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest = l.lastTime
	if l.head != nil {
		oldest = l.head.Timestamp
	}
	return l.settled(), oldest, l.committed
}
