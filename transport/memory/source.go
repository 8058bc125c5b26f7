package memory

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// fifoBatch is the most messages that one receive from a FIFO returns.
const fifoBatch = 10

// Source is one consumer of a topic. It joins its group at its first Fetch.
type Source struct {
	broker *Broker
	group  *group
	info   transport.Info

	claims   []*claim
	forfeit  []*claim // lost without the consumer having been told
	acks     []receipt
	intake   transport.Intake
	turn     int
	fetchErr error
	cutOff   bool
	closed   bool
}

// logSource is a Source that implements transport.Log.
type logSource struct{ *Source }

// Source returns a new consumer in a group. Only a Log tells groups apart.
// Give a core.Consumer its [Source.Transport].
func (t *Topic) Source(group string) *Source {
	defer t.broker.lock()()
	cfg := t.cfg
	info := transport.Info{
		System: "memory", Name: t.name, Ordered: true,
		StableIDs: cfg.Family != Queue, Positions: cfg.Family == Log, CountsDeliveries: cfg.Family != Log,
		DeliveryLimit: cfg.DeliveryLimit, HoldTime: cfg.HoldTime,
	}
	if cfg.Family == Log {
		info.Group = group
	}
	if cfg.Family == FIFO {
		info.Lapse = cfg.Visibility
	}
	return &Source{broker: t.broker, group: t.group(group), info: info}
}

// Transport returns s with all of its family's capabilities: that of a Log also
// implements [transport.Log].
func (s *Source) Transport() transport.Source {
	if s.info.Positions {
		return logSource{s}
	}
	return s
}

// Info implements [transport.Source].
func (s *Source) Info() transport.Info { return s.info }

// Fetch implements [transport.Source].
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		ds, changed, err := s.poll(limit)
		if len(ds) > 0 || err != nil {
			return ds, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (s *Source) poll(limit int) ([]*transport.Delivery, <-chan struct{}, error) {
	defer s.broker.lock()()
	if s.closed {
		return nil, nil, fmt.Errorf("%w: the source is closed", transport.ErrFatal)
	}
	if s.fetchErr != nil {
		return nil, nil, s.fetchErr
	}
	if s.broker.changed == nil {
		s.broker.changed = make(chan struct{})
	}
	if s.cutOff {
		return nil, s.broker.changed, nil
	}
	if !slices.Contains(s.group.members, s) {
		s.group.members = append(s.group.members, s)
		s.group.balance()
	}
	return s.take(limit), s.broker.changed, nil
}

func (s *Source) take(limit int) (ds []*transport.Delivery) {
	if s.intake.Single {
		limit = 1
	}
	lanes := s.group.lanes
	s.turn++ // so that a busy partition does not starve the rest
	for i := range lanes {
		switch l := lanes[(s.turn+i)%len(lanes)]; {
		case s.intake.Paused || slices.Contains(s.intake.Halted, l.id):
		case l.topic.cfg.Family == FIFO:
			ds = s.receive(l, min(limit, fifoBatch))
		case l.owner.source == s && !l.owner.Revoked():
			ds = append(ds, l.owner.read(limit-len(ds))...)
		}
	}
	return ds
}

// Ack implements [transport.Source].
func (s *Source) Ack(d *transport.Delivery) {
	defer s.broker.change()()
	r, ok := d.Receipt.(receipt)
	if !ok || s.cutOff {
		return
	}
	s.acks = append(s.acks, r)
	if delay := s.group.topic.cfg.AckDelay; delay == 0 {
		s.flush()
	} else if len(s.acks) == 1 {
		time.AfterFunc(delay, func() { _ = s.Flush(context.Background()) })
	}
}

// Reuse implements [transport.Reuser]. It wipes the delivery, so that a test
// fails if anybody still reads it.
func (*Source) Reuse(d *transport.Delivery) {
	clear(d.Key)
	clear(d.Body)
	for _, h := range d.Headers {
		clear(h.Value)
	}
	clear(d.Headers)
	*d = transport.Delivery{}
}

// Release implements [transport.Source]. The message comes again when its
// partition has been handed over, or the source closed.
func (*Source) Release(*transport.Delivery) {}

// Flush implements [transport.Source].
func (s *Source) Flush(context.Context) error {
	defer s.broker.change()()
	s.flush()
	return nil
}

func (s *Source) flush() {
	for _, r := range s.acks {
		r.ack()
	}
	s.acks = s.acks[:0]
}

// SetIntake implements [transport.Source].
func (s *Source) SetIntake(in transport.Intake) {
	defer s.broker.change()()
	in.Halted = slices.Clone(in.Halted)
	s.intake = in
}

// Close implements [transport.Source].
func (s *Source) Close(context.Context) error {
	defer s.broker.change()()
	s.closed = true
	s.flush()
	s.leave(0)
	s.notice()
	return nil
}

// leave quits the group. The broker takes the claims back after the given time.
func (s *Source) leave(after time.Duration) {
	s.group.members = slices.DeleteFunc(s.group.members, func(m *Source) bool { return m == s })
	claims := s.claims
	s.claims, s.forfeit = nil, append(s.forfeit, claims...)
	end := func() {
		for _, c := range claims {
			c.end()
		}
		s.group.balance()
	}
	if after == 0 {
		end()
		return
	}
	time.AfterFunc(after, func() {
		defer s.broker.change()()
		end()
	})
}

func (s *Source) notice() {
	for _, c := range s.forfeit {
		c.Revoke()
	}
	s.forfeit = nil
}

// Crash drops the consumer as if its process had died: acks that have not
// reached the broker are lost, and Fetch fails for good.
func (s *Source) Crash() {
	defer s.broker.change()()
	s.closed = true
	s.cut()
}

// Zombie cuts the consumer off without telling it. Its messages go to others,
// its acks are lost and Fetch waits. Only when wake is called are its
// partitions revoked, and it joins again.
func (s *Source) Zombie() (wake func()) {
	defer s.broker.change()()
	s.cut()
	return sync.OnceFunc(func() {
		defer s.broker.change()()
		s.cutOff = false
		s.notice()
	})
}

func (s *Source) cut() {
	s.cutOff, s.acks = true, nil
	for _, c := range s.claims {
		c.deaf = true
	}
	s.leave(s.info.Lapse)
}

// Revoke takes back all that the consumer has, as a rebalance does. The
// messages come again once it has let go of them.
func (s *Source) Revoke() {
	defer s.broker.change()()
	for _, c := range s.claims {
		c.handOver()
	}
}

// FailFetches makes every Fetch fail with err, until it is called with nil.
func (s *Source) FailFetches(err error) {
	defer s.broker.change()()
	s.fetchErr = err
}

func (s logSource) Committed(context.Context) (map[string]int64, error) {
	defer s.broker.lock()()
	offsets := map[string]int64{}
	for _, l := range s.group.lanes {
		if offsets[l.id] = int64(l.committed); l.epoch == 0 {
			offsets[l.id] = -1
		}
	}
	return offsets, nil
}

func (s logSource) Progress() []transport.Progress {
	defer s.broker.lock()()
	var all []transport.Progress
	for _, c := range s.claims {
		l := c.lane
		p := transport.Progress{
			ID: l.id, Topic: l.topic.name, Partition: int32(l.partition),
			Offset: int64(l.committed), Lag: int64(len(l.log()) - l.committed),
		}
		if p.Lag > 0 {
			p.Oldest = l.log()[l.committed].Timestamp
		}
		if c.stalled() {
			p.Stall, p.StallOffset = "the data is corrupt", int64(c.next)
		}
		all = append(all, p)
	}
	return all
}

func (s logSource) Skip(partitionID string, offset int64) {
	defer s.broker.change()()
	for _, c := range s.claims {
		if c.ID == partitionID && c.stalled() && int64(c.next) == offset {
			c.lane.finish(c.next)
			c.next++
		}
	}
}
