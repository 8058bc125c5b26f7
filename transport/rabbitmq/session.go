package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	ackDelay = time.Millisecond
	// With 32 ack frames awaiting a commit, the broker's channel holds further
	// ones back, and forgets them if it closes. No reply shows when it has caught
	// up, so a burst is given the time of a slow commit.
	burstFrames, commitWait = 24, 250 * time.Millisecond
)

var errCancelled = errors.New("the broker cancelled the consumer: the queue was deleted, or a delivery passed the consumer timeout")

// session is one channel and its Partition. A tag means something only on its
// own channel, so each delivery's receipt points here.
type session struct {
	source    *Source
	ch        *amqp.Channel
	lock      *lock // nil unless the queue is keyed
	partition *transport.Partition
	prefetch  int
	wary      bool

	ctx      context.Context // its cause is why the session ended
	cancel   context.CancelCauseFunc
	acked    wait.Bell
	flushes  chan chan error
	received atomic.Uint64 // the highest tag
	burst    atomic.Int64  // ack frames since the last gap of commitWait

	mu   sync.Mutex
	acks []uint64

	// Only serve uses these. It makes every call on the channel, since the
	// library cannot match replies to concurrent calls.
	ledger  ledger
	spare   []uint64
	lastAck time.Time
	reading chan struct{} // nil unless subscribed; closed when the deliveries end
	// withheldAt is when a pause that is still subscribed last let arrivals through.
	withheldAt time.Time
}

type receipt struct {
	transport.Delivery
	session *session
	tag     uint64
}

func newSession(s *Source) (*session, error) {
	ch, err := s.conn.Channel()
	if err != nil {
		return nil, err
	}
	c := &session{
		source: s, ch: ch, lock: s.lock, partition: transport.NewPartition(s.id), prefetch: s.config.Prefetch, wary: s.wary,
		acked: wait.NewBell(), flushes: make(chan chan error),
	}
	if c.wary {
		c.prefetch = 1
	}
	c.partition.Exclusive = s.keyed()
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	go c.watch(ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyCancel(make(chan string, 1)))
	return c, nil
}

// watch ends the session even while serve is stuck in a call. From RabbitMQ
// 4.3 a consumer timeout is a cancel that leaves the channel open.
func (c *session) watch(closed <-chan *amqp.Error, cancelled <-chan string) {
	held := context.Background()
	if c.lock != nil {
		held = c.lock.ctx
	}
	var reason *amqp.Error
	select {
	case <-held.Done():
		c.end(context.Cause(held))
		return
	case _, open := <-cancelled:
		if open {
			c.end(errCancelled)
			return
		}
		reason = <-closed
	case reason = <-closed:
	}
	if reason == nil {
		reason = amqp.ErrClosed
	}
	c.end(fmt.Errorf("lost the channel: %w", reason))
}

func (c *session) end(cause error) {
	c.partition.Revoke()
	c.cancel(cause)
}

// serve works until the channel is lost or the source is closed. It hands
// unsettled messages back by closing the channel, which keeps their order.
func (c *session) serve() error {
	err := c.ch.Qos(c.prefetch, 0, false)
	if err == nil {
		err = c.loop()
	}
	c.end(err)
	if c.lock == nil || c.lock.ctx.Err() == nil {
		_ = c.ch.Close()
	}
	if err != nil {
		return context.Cause(c.ctx)
	}
	return nil
}

func (c *session) loop() (err error) {
	var sendAt, pollAt <-chan time.Time
	for err == nil {
		if pollAt == nil {
			var again bool
			if again, err = c.adjust(); err != nil {
				break
			} else if again {
				pollAt = time.After(adjustPoll)
			}
		}
		acked := c.acked
		if sendAt != nil {
			acked = nil
		}
		select {
		case <-c.source.changed:
		case <-pollAt:
			pollAt = nil
		case <-acked:
			sendAt = time.After(ackDelay)
		case <-sendAt:
			sendAt, err = nil, c.sendAcks(c.prefetch/2)
			if len(c.ledger.waiting) > 0 {
				sendAt = time.After(ackDelay)
			}
		case reply := <-c.flushes:
			err = c.confirmAcks()
			reply <- err
		case <-c.source.ctx.Done():
			if c.ctx.Err() != nil {
				return nil
			}
			return c.settle(c.ctx, c.confirmAcks)
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	return err
}

func (c *session) deliver(d *amqp.Delivery) {
	if c.wary && !d.Redelivered {
		c.end(errPastUnreadable) // A subscription's prefetch cannot be changed.
		return
	}
	config := &c.source.config
	r := &receipt{session: c, tag: d.DeliveryTag}
	r.Delivery = transport.Delivery{
		Message: amqpwire.Message(d, config.Queue, config.KeyHeader),
		From:    c.partition, Count: amqpwire.Count(d), Receipt: r,
	}
	c.received.Store(d.DeliveryTag)
	if c.lock != nil {
		// A check of the lock can wait long behind a window of large messages.
		c.lock.heard.Store(true)
	}
	c.source.offer(c, &r.Delivery)
}

func (c *session) ack(tag uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.acks = append(c.acks, tag); len(c.acks) == 1 {
		c.acked.Ring()
	}
}

// sendAcks sends all but at most keep of the acks made so far.
func (c *session) sendAcks(keep int) error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	c.mu.Lock()
	c.acks, c.spare = c.spare[:0], c.acks
	c.mu.Unlock()
	now := time.Now()
	for _, tag := range c.spare {
		c.ledger.add(tag, now)
	}
	prefix, singles := c.ledger.take(now, keep)
	if frames := len(singles) + int(min(prefix, 1)); frames > 0 {
		if now.Sub(c.lastAck) > commitWait {
			c.burst.Store(0)
		}
		c.burst.Add(int64(frames))
		c.lastAck = now
	}
	if prefix > 0 {
		if err := c.ch.Ack(prefix, true); err != nil {
			return err
		}
	}
	for _, tag := range singles {
		if err := c.ch.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}

// confirmAcks follows the acks, which have no reply, with a call that goes
// through the same channel to the queue.
func (c *session) confirmAcks() error {
	if err := c.sendAcks(0); err != nil {
		return err
	}
	_, err := c.ch.QueueDeclarePassive(c.source.config.Queue, true, false, false, false, nil)
	return err
}

// settle makes the round trip, and after a burst of acks makes it again later.
func (c *session) settle(ctx context.Context, roundTrip func() error) error {
	burst := c.burst.Load()
	if err := roundTrip(); err != nil || max(burst, c.burst.Load()) < burstFrames {
		return err
	}
	if !wait.Sleep(ctx, commitWait) {
		return context.Cause(ctx)
	}
	return roundTrip()
}

func (c *session) flush(ctx context.Context) error {
	if c.ctx.Err() != nil {
		return nil // Its messages are the broker's again, and no ack is owed.
	}
	return c.settle(ctx, func() error { return c.askToConfirm(ctx) })
}

// askToConfirm has serve call confirmAcks.
func (c *session) askToConfirm(ctx context.Context) error {
	reply := make(chan error, 1)
	for request := c.flushes; ; request = nil {
		select {
		case request <- reply:
		case err := <-reply:
			return err
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
