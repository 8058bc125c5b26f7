package rabbitmq

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

// drainBatch is the most messages that Drain has in hand.
const drainBatch = 200

// Drain calls keep, in order, with batches of the messages that are now in the
// queue that a source URL names, and removes a batch once keep has returned
// nil. At keep's first error it hands that batch back, and returns the error.
// It refuses a queue that has consumers.
func Drain(ctx context.Context, url string, keep func([]*transport.Message) error) error {
	b, err := newBrowser(ctx, url)
	if err != nil {
		return err
	}
	defer hangUp(b.conn)
	return queueError(b.config.Queue, b.drain(ctx, keep))
}

func (b *browser) drain(ctx context.Context, keep func([]*transport.Message) error) error {
	if err := awaitReturns(ctx, b.conn, b.config.Queue); err != nil {
		return err
	}
	q, err := inspect(b.conn, b.config.Queue)
	for left := q.Messages; left > 0 && err == nil; left -= drainBatch {
		if err := ctx.Err(); err != nil {
			return err
		}
		b.taken = nil
		err = probe(b.conn, func(ch *amqp.Channel) error {
			if err := b.hand(ch, min(left, drainBatch), keep); err != nil {
				return errors.Join(err, b.rescue(context.WithoutCancel(ctx), ch))
			}
			return ch.Ack(b.taken[len(b.taken)-1].tag, true)
		})
	}
	return err
}

// hand takes n messages and gives them to keep.
func (b *browser) hand(ch *amqp.Channel, n int, keep func([]*transport.Message) error) error {
	if err := b.take(ch, n); err != nil {
		return err
	}
	batch := make([]*transport.Message, n)
	for i, d := range b.taken {
		batch[i] = &d.Message
	}
	return keep(batch)
}
