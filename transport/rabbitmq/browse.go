package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

// Browse calls visit, in order, for the messages that are now in the queue
// that a source URL names, and leaves them there in the same order. It stops at
// visit's first error and returns it.
//
// AMQP cannot look without taking, so Browse takes all the messages into
// memory and hands them back before the first visit. It refuses a queue that
// has consumers or more than 65,535 messages.
//
// On a quorum queue that uses up one delivery of each message. Once a message
// has used half of its deliveries, later calls refuse before they take anything.
func Browse(ctx context.Context, url string, visit func(*transport.Message) error) error {
	b, err := newBrowser(ctx, url)
	if err != nil {
		return err
	}
	// The read is not cut short with ctx: messages that go back in part lose their order.
	err = wait.For(ctx, func() error {
		defer hangUp(b.conn)
		return b.read(context.WithoutCancel(ctx))
	})
	if err != nil {
		return queueError(b.config.Queue, err)
	}
	for _, d := range b.taken {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(&d.Message); err != nil {
			return err
		}
	}
	return nil
}

type browser struct {
	config SourceConfig
	dial   Dialer
	conn   *amqp.Connection
	taken  []*receipt
}

func newBrowser(ctx context.Context, url string) (*browser, error) {
	dial, config, err := parseSource(url)
	if err != nil {
		return nil, err
	}
	if config, err = config.withDefaults(); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	conn, err := dial.connect(ctx)
	if err != nil {
		return nil, queueError(config.Queue, err)
	}
	return &browser{config: config, dial: dial, conn: conn}, nil
}

func (b *browser) read(ctx context.Context) error {
	if err := awaitReturns(ctx, b.conn, b.config.Queue); err != nil {
		return err
	}
	q, err := inspect(b.conn, b.config.Queue)
	switch {
	case err != nil || q.Messages == 0:
		return err
	case q.Messages > math.MaxUint16:
		return fmt.Errorf("it has %d messages, and at most %d can be read and left in order", q.Messages, math.MaxUint16)
	}
	// A count can be learnt only by raising it, so the warning is kept on the
	// broker. It is set first, in case this process dies.
	worn, last := flag(companion("browsed", b.config.Queue)), b.config.lastDelivery()
	if last > 0 {
		if set, err := worn.isSet(b.conn); err != nil {
			return err
		} else if set {
			return fmt.Errorf("an earlier read was cut short or found messages halfway to the delivery limit, past which the broker deletes them, "+
				"and each read counts as a delivery. Set the queue's delivery-limit to -1 and add delivery_limit=-1 to the URL; "+
				"or, once those messages are gone, delete the exchange %q", worn)
		}
		if err := worn.set(b.conn); err != nil {
			return err
		}
	}
	err = probe(b.conn, func(ch *amqp.Channel) error {
		return errors.Join(b.take(ch, q.Messages), b.rescue(ctx, ch))
	})
	if err != nil {
		return err
	}
	for _, d := range b.taken {
		if 2*d.Count >= last {
			return nil
		}
	}
	return worn.clear(b.conn)
}

// take uses one consumer, since the broker requeues only each consumer's own
// messages in order.
func (b *browser) take(ch *amqp.Channel, n int) error {
	if err := ch.Qos(n, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(b.config.Queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	for len(b.taken) < n {
		select {
		case d, open := <-deliveries:
			if !open {
				return errors.New("the broker ended the read")
			}
			r := &receipt{tag: d.DeliveryTag}
			r.Message, r.Count = amqpwire.Message(&d, b.config.Queue, b.config.KeyHeader), amqpwire.Count(&d)
			b.taken = append(b.taken, r)
		case <-time.After(returnsWait):
			return fmt.Errorf("only %d of its %d messages came: the others expired, or another consumer took them", len(b.taken), n)
		}
	}
	return ch.Cancel(consumerTag, false)
}

// rescue replaces each message that other consumers had brought to its last
// delivery with a copy, because handing it back would delete it.
func (b *browser) rescue(ctx context.Context, ch *amqp.Channel) error {
	var doomed []*transport.Message
	var tags []uint64
	for _, d := range b.taken {
		if d.Count == b.config.lastDelivery() {
			doomed, tags = append(doomed, &d.Message), append(tags, d.tag)
		}
	}
	if len(doomed) == 0 {
		return nil
	}
	sink, err := NewSink(ctx, b.dial, SinkConfig{Queue: b.config.Queue})
	if err == nil {
		defer sink.Close(ctx)
		err = sink.Send(ctx, doomed...)
	}
	if err != nil {
		return fmt.Errorf("%d messages were on their last delivery and could not be copied, so the broker may dead-letter or delete them: %w", len(doomed), err)
	}
	for _, tag := range tags {
		if err := ch.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}
