package transport

import (
	"context"
	"sync"
)

// Partition is one period in which a process may work on some deliveries: a
// Kafka assignment, an AMQP channel, an SQS receive. Once revoked it is over;
// if the same messages come back, they come with a new Partition.
//
// A driver sets the exported fields before it returns the first delivery.
type Partition struct {
	// ID is the same for every owner, in every process, and different for every
	// other log or queue: offsets are compared only under one ID. For Kafka it
	// covers the group and the topic's ID.
	ID string
	// Exclusive means that one process owns the ID at a time. The consumer then
	// installs an owner token in the store, which every hold checks.
	Exclusive bool
	// Epoch is higher for each later owner, or always zero.
	Epoch int64
	// Horizon is an offset that no earlier owner can have reached. If the last
	// owner died, deliveries below it are suspects unless their Count is 1.
	Horizon int64

	ctx    context.Context
	revoke context.CancelFunc

	mu     sync.Mutex
	guards int
	idle   chan struct{} // closed when guards falls to zero
}

// NewPartition returns a partition that is not revoked.
func NewPartition(id string) *Partition {
	p := &Partition{ID: id}
	p.ctx, p.revoke = context.WithCancel(context.Background())
	return p
}

// Context ends when the partition is revoked.
func (p *Partition) Context() context.Context { return p.ctx }

// Revoked reports whether Revoke has been called.
func (p *Partition) Revoked() bool { return p.ctx.Err() != nil }

// Revoke ends the period. The consumer cancels the partition's running
// handlers, starts and holds no more of its messages, and releases them. A
// driver revokes before the broker can give the messages to somebody else.
func (p *Partition) Revoke() { p.revoke() }

// Guard is called by the consumer while it works on the partition. Wait
// blocks until the returned function has been called.
func (p *Partition) Guard() (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.guards++; p.guards == 1 {
		p.idle = make(chan struct{})
	}
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.guards--; p.guards == 0 {
			close(p.idle)
		}
	})
}

// Wait returns once the consumer has let go of a revoked partition: its
// handlers have returned and its deliveries are settled. A driver that can
// delay a handover waits here, with a deadline, so that two owners never run
// one key at once. It must not hold a lock that Ack or Release needs.
func (p *Partition) Wait(ctx context.Context) error {
	p.mu.Lock()
	idle := p.idle
	p.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
