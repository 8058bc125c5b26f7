package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

// runWatermill is a stock router with PoisonQueue, Retry and Recoverer.
func (h *handler) runWatermill(ctx context.Context) error {
	logger := watermill.NewSlogLogger(slog.Default())
	open := h.watermillKafka
	if h.System == onRabbit {
		open = h.watermillAMQP
	}
	pub, sub, err := open(logger)
	if err != nil {
		return err
	}
	router, routerErr := message.NewRouter(message.RouterConfig{}, logger)
	// The filter keeps a message that a shutdown interrupted out of the poison queue.
	poisonQueue, poisonErr := middleware.PoisonQueueWithFilter(pub, dlq, func(err error) bool { return !errors.Is(err, context.Canceled) })
	if err := cmp.Or(routerErr, poisonErr); err != nil {
		return err
	}
	retry := middleware.Retry{
		MaxRetries: 3, InitialInterval: 200 * time.Millisecond, MaxInterval: 5 * time.Second, Multiplier: 3,
		ShouldRetry: func(p middleware.RetryParams) bool { return !errors.Is(p.Err, errPoison) },
	}
	router.AddMiddleware(poisonQueue, retry.Middleware, middleware.Recoverer)
	router.AddConsumerHandler(name, h.queue(), sub, func(m *message.Message) error { return h.handle(m.Payload) })
	return router.Run(ctx)
}

func (h *handler) watermillKafka(logger watermill.LoggerAdapter) (message.Publisher, message.Subscriber, error) {
	reading, writing := kafka.DefaultSaramaSubscriberConfig(), kafka.DefaultSaramaSyncPublisherConfig()
	for _, config := range []*sarama.Config{reading, writing} {
		config.Version = sarama.V3_6_0_0
		config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, h
	}
	reading.Consumer.Offsets.Initial = sarama.OffsetOldest
	reading.Consumer.Group.Session.Timeout, reading.Consumer.Group.Heartbeat.Interval = failover, failover/4
	writing.Producer.RequiredAcks = sarama.WaitForAll
	brokers := []string{h.Broker}
	pub, pubErr := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: writing}, logger)
	sub, subErr := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, ConsumerGroup: name, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: reading,
	}, logger)
	return pub, sub, cmp.Or(pubErr, subErr)
}

func (h *handler) watermillAMQP(logger watermill.LoggerAdapter) (message.Publisher, message.Subscriber, error) {
	config := amqp.NewDurableQueueConfig(amqpURL(h.Broker))
	config.Marshaler = textHeaders{}
	config.Consume.Qos.PrefetchCount = 1000
	// A pooled channel would stay closed after a reconnection, so there is no pool.
	config.Publish.ConfirmDelivery = true
	config.Queue.Arguments = h.queueArguments(dlq)
	pub, pubErr := amqp.NewPublisher(config, logger)
	config.Queue.Arguments = h.queueArguments(h.queue())
	sub, subErr := amqp.NewSubscriber(config, logger)
	return pub, sub, cmp.Or(pubErr, subErr)
}

// textHeaders drops the numeric headers that a quorum queue adds to a
// redelivery, which the default marshaler refuses.
type textHeaders struct{ amqp.DefaultMarshaler }

func (t textHeaders) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	maps.DeleteFunc(d.Headers, func(_ string, value any) bool {
		_, text := value.(string)
		return !text
	})
	return t.DefaultMarshaler.Unmarshal(d)
}
