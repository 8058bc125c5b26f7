package core

import (
	"strconv"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// item is one message in memory: a delivery, or an entry of a leased line.
type item struct {
	m    *Message
	id   string
	key  park.Key
	size int64
	// order numbers the items as they are admitted.
	order uint64
	next  *item

	d       *transport.Delivery
	part    *partition
	arrived time.Time
	e       *park.Entry

	// fault stands in for the handler's result if the message must not run.
	fault error
	// story is nil until the message fails.
	story *park.Failure

	maybeHeld bool // its key may have a line in the store
	suspect   bool // its attempts are recorded before they run
	alone     bool // nothing else may run beside it
	unkeyed   bool // Config.Key failed on it
	excused   bool // it has failed while the breaker was open
	paced     bool // it has waited for the replay's rate
}

// spareItems keeps a healthy stream from feeding the garbage collector.
var spareItems = sync.Pool{New: func() any { return new(item) }}

// position says where the message is, without quoting it.
func (it *item) position() string {
	if m := it.m; m.Positioned {
		return m.Topic + "/" + strconv.Itoa(int(m.Partition)) + "@" + strconv.FormatInt(m.Offset, 10)
	}
	return it.id
}

// identity names the message in the record of attempts, across redeliveries
// and across a move into the store.
func (it *item) identity() string {
	switch {
	case it.e != nil && it.e.Identity != "":
		return it.e.Identity
	case it.d != nil && it.id != it.d.ID:
		return it.m.Digest()
	}
	return it.id
}

// entry is the delivery as it goes into the store.
func (it *item) entry(group string) park.Entry {
	e := park.Entry{Message: *it.m, Group: group, Suspect: it.suspect, Unreadable: it.d.Fault != nil, Unkeyed: it.unkeyed}
	e.Message.ID = it.id
	if it.suspect && it.id != it.d.ID {
		e.Identity = it.identity()
	}
	return e
}

// laneState says what a lane is waiting for. Each lane is in exactly one, and
// whatever ends the wait calls scheduler.advance.
type laneState uint8

const (
	idle     laneState = iota // nothing: only inside the scheduler
	ready                     // a worker
	recorded                  // a worker, with its slot taken and its attempt recorded
	running                   // its handler
	sleeping                  // a time
	waiting                   // a job
	stuck                     // a change elsewhere: a resume, room under the cap, a claim, a hung handler
)

// lane is the messages of one key that are in memory. Only its head runs.
//
// A live lane holds deliveries and runs only while its key has no line in the
// store. A leased lane holds the front of that line. The line is removed only
// after its last message has run, so the two never run at once.
type lane struct {
	key        park.Key
	head, tail *item
	state      laneState
	// pinned counts the leading items that a handler or a job is using.
	pinned int

	blocked  bool     // the key may have a line, so the items go there
	evacuate bool     // the broker would soon take the items back, so they go to the store
	verdict  *verdict // the head has failed, and goes to the store with this
	lease    *lease
	run      *run

	wake       time.Time
	sleepIndex int
	index      int   // in scheduler.lanes
	prev, next *lane // in a laneList
}

func (l *lane) push(it *item) {
	if l.head == nil {
		l.head = it
	} else {
		l.tail.next = it
	}
	l.tail = it
}

func (l *lane) pop() *item {
	it := l.head
	if l.head, it.next = it.next, nil; l.head == nil {
		l.tail = nil
	}
	l.verdict = nil
	return it
}

// laneList is a queue of lanes that can also lose one from the middle.
type laneList struct {
	front, back *lane
	len         int
}

func (q *laneList) pushBack(l *lane) {
	if l.prev = q.back; q.back == nil {
		q.front = l
	} else {
		q.back.next = l
	}
	q.back = l
	q.len++
}

func (q *laneList) pushFront(l *lane) {
	if l.next = q.front; q.front == nil {
		q.back = l
	} else {
		q.front.prev = l
	}
	q.front = l
	q.len++
}

func (q *laneList) remove(l *lane) {
	if l.prev == nil {
		q.front = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		q.back = l.prev
	} else {
		l.next.prev = l.prev
	}
	l.prev, l.next = nil, nil
	q.len--
}

// sleepers is a heap of lanes by wake time.
type sleepers []*lane

func (h sleepers) Len() int           { return len(h) }
func (h sleepers) Less(i, j int) bool { return h[i].wake.Before(h[j].wake) }
func (h sleepers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].sleepIndex, h[j].sleepIndex = i, j
}

func (h *sleepers) Push(x any) {
	l := x.(*lane)
	l.sleepIndex, *h = len(*h), append(*h, l)
}

func (h *sleepers) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
