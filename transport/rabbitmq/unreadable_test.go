package rabbitmq

import (
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestUnreadableMessageTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	q := undeclared(t)
	q.declare(amqp.Table{"x-delivery-limit": 3})
	q.fill(0, 5)
	// The client writes tables deeper than it reads.
	deep := amqp.Table{}
	for range 40 {
		deep = amqp.Table{"x": deep}
	}
	must(t, probe(q.conn, func(ch *amqp.Channel) error {
		return ch.Publish("", q.name, false, false, amqp.Publishing{Headers: deep})
	}))
	q.await(6, 0)
	q.fill(5, 10)

	s, next, ctx := q.source(keyed+"&delivery_limit=3&lease=2s"), 0, patient(t)
	var failure error
	for next < 10 {
		ds, err := s.Fetch(ctx, 10)
		must(t, ctx.Err())
		if failure == nil {
			failure = err
		}
		for _, d := range ds {
			n, err := strconv.Atoi(string(d.Body))
			must(t, err)
			if n > next {
				t.Fatalf("got message %d, want %d", n, next)
			}
			next = max(next, n+1)
			s.Ack(d)
		}
	}
	mentions(t, failure, "cannot read")

	// Once the broker has removed it, the whole window is open again.
	q.fill(10, 20)
	for next < 20 {
		ds, _ := s.Fetch(ctx, 10)
		must(t, ctx.Err())
		for _, d := range ds {
			equal(t, string(d.Body), strconv.Itoa(next))
			next++
		}
	}
}
