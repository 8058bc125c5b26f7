package rabbitmq

import (
	"context"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
)

const (
	// consumerTag is reused after a pause, so that the queue sees one consumer.
	// It then keeps one prefetch window, and requeues it in order.
	consumerTag = "bezoar"

	adjustPoll = 50 * time.Millisecond
	// A cancel waits for a lull of this length, but no longer than lullWait.
	lull, lullWait = 25 * time.Millisecond, time.Second
)

// adjust makes the subscription match the demand. It reports whether it must
// be called again soon, even if the demand stays the same.
func (c *session) adjust() (again bool, err error) {
	starved, paused, single := c.source.demand()
	if c.reading != nil && (paused || single) {
		if err := c.unsubscribe(); err != nil || c.reading != nil {
			return true, err
		}
		return c.adjust()
	}
	if !c.withheldAt.IsZero() {
		c.withheldAt = time.Time{}
		c.source.withhold(false)
		return true, nil
	}
	switch {
	case c.reading != nil || paused || !starved || c.ctx.Err() != nil || c.source.ctx.Err() != nil:
		return false, nil
	case single:
		// The message may be the one that kills the process.
		if err := c.sendAcks(0); err != nil {
			return false, err
		}
		d, ok, err := c.ch.Get(c.source.config.Queue, false)
		if ok {
			c.deliver(&d)
		}
		return !ok, err
	}
	return false, c.subscribe()
}

func (c *session) subscribe() error {
	deliveries, err := c.ch.Consume(c.source.config.Queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	reading := make(chan struct{})
	c.reading = reading
	go func() {
		defer close(reading)
		for d := range deliveries {
			c.deliver(&d)
		}
	}()
	return nil
}

// unsubscribe cancels the subscription, unless that could cost a key its order.
//
// The broker requeues whatever is on its way to a cancelled consumer, ahead of
// the messages in hand if those are requeued later. So a keyed queue is
// cancelled only when nothing can be on its way, because the window is full, or
// when nothing is in hand. Until then its arrivals are withheld from Fetch.
func (c *session) unsubscribe() error {
	if c.withheldAt.IsZero() {
		if err := c.dryUp(); err != nil {
			return err
		}
	}
	if c.lock == nil || c.windowFull() {
		return c.cancelConsumer()
	}
	if err := c.sendAcks(0); err != nil {
		return err
	}
	// The consumer timeout is running for what is withheld, too.
	if time.Since(c.withheldAt) > c.source.config.ConsumerTimeout/10 {
		c.withheldAt = time.Now()
		c.source.withhold(true)
	}
	if c.inHand() > 0 {
		return nil
	}
	if err := c.cancelConsumer(); err != nil || c.inHand() == 0 {
		return err
	}
	// One slipped in, so the next may have been requeued: take that back too.
	return c.subscribe()
}

func (c *session) inHand() uint64   { return c.received.Load() - c.ledger.sent() }
func (c *session) windowFull() bool { return c.inHand() >= uint64(c.prefetch) }

// dryUp sends no acks until the window is full or the queue is quiet, since a
// message that a cancel sends back is charged a delivery.
func (c *session) dryUp() error {
	for start := time.Now(); time.Since(start) < lullWait && !c.windowFull(); {
		seen := c.received.Load()
		if !wait.Sleep(c.ctx, lull) {
			return context.Cause(c.ctx)
		}
		q, err := c.ch.QueueDeclarePassive(c.source.config.Queue, true, false, false, false, nil)
		if err != nil || q.Messages == 0 && c.received.Load() == seen {
			return err
		}
	}
	return nil
}

func (c *session) cancelConsumer() error {
	if err := c.ch.Cancel(consumerTag, false); err != nil {
		return err
	}
	<-c.reading
	c.reading = nil
	return nil
}
