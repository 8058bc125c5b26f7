package main

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// runBare is the limit: the client alone, with no thought for failure. It calls
// an empty handler in its read loop, and a slow one from a pool that keeps no order.
func runBare(ctx context.Context, j *job, m *meter) error {
	m.anyOrder = j.Work > 0
	if j.Place == onRabbit {
		return bareRabbit(j, m)
	}
	client, err := kgo.NewClient(seeds(j.Server), kgo.ConsumerGroup(j.Name), kgo.ConsumeTopics(j.Topic))
	if err != nil {
		return err
	}
	handle := pool(j, func(r *kgo.Record) { _ = m.handle(r.Value) })
	for {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(handle)
	}
}

func bareRabbit(j *job, m *meter) error {
	r, err := openRabbit(j.Server)
	if err != nil {
		return err
	}
	if err := r.ch.Qos(j.prefetch(), 0, false); err != nil {
		return err
	}
	deliveries, err := r.ch.Consume(j.Topic, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	// An ack fails only on a closed channel, which also ends the loop.
	handle := pool(j, func(d amqp.Delivery) {
		_ = m.handle(d.Body)
		if j.Work > 0 {
			_ = d.Ack(false)
		} else if j.Pace > 0 || d.DeliveryTag%100 == 0 {
			_ = d.Ack(true)
		}
	})
	for d := range deliveries {
		handle(d)
	}
	return errors.New("RabbitMQ closed the channel")
}

func pool[T any](j *job, handle func(T)) func(T) {
	if j.Work == 0 {
		return handle
	}
	queue := make(chan T, j.Concurrency)
	for range j.Concurrency {
		go func() {
			for v := range queue {
				handle(v)
			}
		}()
	}
	return func(v T) { queue <- v }
}
