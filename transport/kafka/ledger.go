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

// receipt is a delivery's place in its ledger.
type receipt struct {
	ledger     *ledger
	prev, next *receipt
	delivery   *transport.Delivery // nil once acked
}

// add records deliveries, which follow all earlier ones.
func (l *ledger) add(deliveries []transport.Delivery) {
	receipts := make([]receipt, len(deliveries))
	for i := range receipts {
		r := &receipts[i]
		r.ledger, r.delivery = l, &deliveries[i]
		r.delivery.Receipt = r
		if i > 0 {
			r.prev, receipts[i-1].next = &receipts[i-1], r
		}
	}
	first, last := &receipts[0], &receipts[len(receipts)-1]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tail == nil {
		l.head = first
	} else {
		l.tail.next, first.prev = first, l.tail
	}
	l.tail, l.read, l.lastTime = last, last.delivery.Offset+1, last.delivery.Timestamp
}

// ack settles r and returns how many settled offsets await a commit.
func (l *ledger) ack(r *receipt) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.delivery == nil {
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
	r.prev, r.next, r.delivery = nil, nil, nil
	return l.settled() - l.committed
}

func (l *ledger) settled() int64 {
	if l.head != nil {
		return l.head.delivery.Offset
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
		oldest = l.head.delivery.Timestamp
	}
	return l.settled(), oldest, l.committed
}
