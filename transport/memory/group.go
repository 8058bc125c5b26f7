package memory

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// handoverTime is how long a revoked owner may keep the next one waiting.
const handoverTime = 20 * time.Second

// group is the broker's view of some consumers. Everything in this file runs
// under the broker's lock.
type group struct {
	topic   *Topic
	lanes   []*lane
	members []*Source // in order of joining
}

// lane is one group's progress in one partition.
type lane struct {
	topic     *Topic
	id        string
	partition int
	slots     []*slot
	committed int // the first slot that is not done
	epoch     int64
	owner     *claim // always nil in a FIFO
}

type slot struct {
	done, dropped bool
	count         int
	holder        *claim // set while the message is in flight
}

// claim is the broker's side of a transport.Partition.
type claim struct {
	*transport.Partition
	source *Source
	lane   *lane
	first  int // the lowest offset that it can hold
	next   int // the offset after the highest
	held   int
	ended  bool
	deaf   bool // acks have been lost, so no later one may overtake them
}

type receipt struct {
	claim  *claim
	offset int
}

func (t *Topic) group(name string) *group {
	if t.cfg.Family != Log {
		name = "" // a queue's consumers all compete
	}
	g := t.groups[name]
	if g == nil {
		g = &group{topic: t}
		for p := range t.logs {
			g.lanes = append(g.lanes, &lane{topic: t, partition: p, id: name + "/" + t.id + "/" + strconv.Itoa(p)})
		}
		t.groups[name] = g
	}
	return g
}

func (l *lane) log() []*transport.Message { return l.topic.logs[l.partition] }

func (l *lane) slot(offset int) *slot {
	for len(l.slots) <= offset {
		l.slots = append(l.slots, &slot{})
	}
	return l.slots[offset]
}

func (l *lane) finish(offset int) {
	l.slot(offset).done = true
	for l.slot(l.committed).done {
		l.committed++
	}
}

// balance gives partition p to member p modulo their number, which makes the
// oldest member of a Queue its one active consumer.
func (g *group) balance() {
	if g.topic.cfg.Family == FIFO || len(g.members) == 0 {
		return
	}
	for p, l := range g.lanes {
		switch heir := g.members[p%len(g.members)]; {
		case l.owner == nil:
			l.owner = heir.claim(l)
			l.owner.Exclusive = true
			if g.topic.cfg.Family == Log {
				l.epoch++
				l.owner.Epoch, l.owner.Horizon = l.epoch, int64(len(l.log()))
			}
		case l.owner.source != heir:
			l.owner.handOver()
		}
	}
}

func (s *Source) claim(l *lane) *claim {
	c := &claim{Partition: transport.NewPartition(l.id), source: s, lane: l, first: l.committed, next: l.committed}
	s.claims = append(s.claims, c)
	return c
}

// handOver ends the claim once the consumer has let go of it.
func (c *claim) handOver() {
	if c.Revoked() {
		return
	}
	c.Revoke()
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), handoverTime)
		defer cancel()
		_ = c.Wait(ctx) // a slow owner loses the partition all the same
		defer c.lane.topic.broker.change()()
		c.source.flush()
		c.end()
	}()
}

// end takes the claim's messages back, whether or not its holder knows.
func (c *claim) end() {
	if c.ended {
		return
	}
	c.ended = true
	l, cfg := c.lane, c.lane.topic.cfg
	for i := max(c.first, l.committed); i < c.next; i++ {
		s := l.slot(i)
		if cfg.Family == Log {
			s.done = false // only the commit outlives an owner
		}
		if s.holder != c {
			continue
		}
		if s.holder = nil; cfg.DeliveryLimit > 0 && s.count >= cfg.DeliveryLimit {
			s.dropped = true
			l.finish(i)
		}
	}
	c.source.claims = slices.DeleteFunc(c.source.claims, func(other *claim) bool { return other == c })
	if l.owner == c {
		l.owner = nil
		c.source.group.balance()
	}
}

func (c *claim) deliver(offset int) *transport.Delivery {
	t, s := c.lane.topic, c.lane.slot(offset)
	s.holder, c.next = c, offset+1
	s.count++
	c.held++
	d := &transport.Delivery{Message: c.lane.log()[offset].Clone(), From: c.Partition, Receipt: receipt{c, offset}}
	if t.cfg.Family != Log {
		d.Count = s.count
	}
	if t.cfg.HoldTime > 0 {
		time.AfterFunc(t.cfg.HoldTime, func() {
			defer t.broker.change()()
			if s.holder == c {
				c.Revoke()
				c.end()
			}
		})
	}
	return d
}

func (r receipt) ack() {
	c := r.claim
	s := c.lane.slot(r.offset)
	if s.holder != c || c.deaf {
		return
	}
	s.holder = nil
	c.lane.finish(r.offset)
	if c.held--; c.held == 0 && !c.Exclusive {
		c.end()
	}
}

func (c *claim) stalled() bool { return c.lane.topic.corrupt[position{c.lane.partition, c.next}] }

// read delivers an owned partition's next messages.
func (c *claim) read(limit int) (ds []*transport.Delivery) {
	for len(ds) < limit && c.next < len(c.lane.log()) && !c.stalled() {
		if c.lane.slot(c.next).done {
			c.next++
		} else {
			ds = append(ds, c.deliver(c.next))
		}
	}
	return ds
}

// receive delivers from a FIFO, passing over the keys that have a message in flight.
func (s *Source) receive(l *lane, limit int) (ds []*transport.Delivery) {
	var c *claim
	busy := map[string]bool{}
	for i := l.committed; i < len(l.log()) && len(ds) < limit; i++ {
		switch key, slot := l.log()[i].Key, l.slot(i); {
		case slot.holder != nil:
			busy[string(key)] = busy[string(key)] || key != nil
		case !slot.done && (key == nil || !busy[string(key)]):
			if c == nil {
				c = s.claim(l)
			}
			ds = append(ds, c.deliver(i))
		}
	}
	return ds
}
