package main

import (
	"cmp"
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	keyHeader = "customer"
	// maxPrefetch is the most that a quorum queue gives one consumer.
	maxPrefetch = 2000
)

func (j *job) prefetch() int {
	if j.Concurrency > 500 {
		return maxPrefetch
	}
	return 1000
}

func (j *job) queueArguments() amqp.Table {
	args := amqp.Table{"x-queue-type": "quorum"}
	if j.SingleActive {
		args["x-single-active-consumer"] = true
	}
	if j.NoDeliveryLimit {
		args["x-delivery-limit"] = int32(-1)
	}
	return args
}

type rabbitBroker struct {
	conn *amqp.Connection
	ch   *amqp.Channel
}

func openRabbit(server string) (r rabbitBroker, err error) {
	if r.conn, err = amqp.Dial(server); err == nil {
		r.ch, err = r.conn.Channel()
	}
	return r, err
}

func dialRabbit(server string) (broker, error) { return openRabbit(server) }

func (r rabbitBroker) create(_ context.Context, j *job, name string) error {
	_, err := r.ch.QueueDeclare(name, true, false, false, false, j.queueArguments())
	return err
}

func (r rabbitBroker) load(ctx context.Context, w workload, name string) error {
	if err := r.ch.Confirm(false); err != nil {
		return err
	}
	const window = 5000
	var waiting []*amqp.DeferredConfirmation
	drain := func(keep int) error {
		for ; len(waiting) > keep; waiting = waiting[1:] {
			if ok, err := waiting[0].WaitContext(ctx); !ok {
				return cmp.Or(err, errors.New("RabbitMQ did not confirm a message"))
			}
		}
		return ctx.Err()
	}
	for m := range w.messages() {
		confirm, err := r.ch.PublishWithDeferredConfirm("", name, false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{keyHeader: string(m.Key)}, Body: m.Body})
		if err != nil {
			return err
		}
		waiting = append(waiting, confirm)
		if err := drain(window); err != nil {
			return err
		}
	}
	return drain(0)
}

func (r rabbitBroker) depth(_ context.Context, name string) (int64, error) {
	queue, err := r.ch.QueueDeclarePassive(name, true, false, false, false, nil)
	return int64(queue.Messages), err
}

func (r rabbitBroker) remove(_ context.Context, name string) error {
	_, err := r.ch.QueueDelete(name, false, false, false)
	// A subject exits without closing its source, which leaves this behind.
	return cmp.Or(err, r.ch.ExchangeDelete("bezoar.lock."+name, false, false))
}

func (r rabbitBroker) close() { r.conn.Close() }
