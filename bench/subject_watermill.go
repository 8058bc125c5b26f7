package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/middleware"
	"github.com/bezoar-go/bezoar/middleware/wmamqp"
	"github.com/bezoar-go/bezoar/middleware/wmkafka"
)

func kafkaConfig(j *job) kafka.SubscriberConfig {
	config := kafka.DefaultSaramaSubscriberConfig()
	config.Version = sarama.V3_6_0_0
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.ChannelBufferSize = 4096
	return kafka.SubscriberConfig{
		Brokers: strings.Split(j.Server, ","), ConsumerGroup: j.Name,
		Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
	}
}

func amqpConfig(j *job) amqp.Config {
	config := amqp.NewDurableQueueConfig(j.Server)
	config.Queue.Arguments = j.queueArguments()
	config.Consume.Qos.PrefetchCount = j.prefetch()
	if j.Unordered {
		// Each consumer has its own prefetch, and the first would take the whole backlog.
		config.Consume.Qos.PrefetchCount = 16
	}
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, 1
	return config
}

func stockPubSub(j *job) (message.Publisher, message.Subscriber, error) {
	if j.Place == onRabbit {
		pub, pubErr := amqp.NewPublisher(amqpConfig(j), watermill.NopLogger{})
		sub, subErr := amqp.NewSubscriber(amqpConfig(j), watermill.NopLogger{})
		return pub, sub, cmp.Or(pubErr, subErr)
	}
	reading, writing := kafkaConfig(j), kafka.DefaultSaramaSyncPublisherConfig()
	writing.Version, writing.Producer.RequiredAcks = reading.OverwriteSaramaConfig.Version, sarama.WaitForAll
	pub, pubErr := kafka.NewPublisher(kafka.PublisherConfig{Brokers: reading.Brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: writing}, watermill.NopLogger{})
	sub, subErr := kafka.NewSubscriber(reading, watermill.NopLogger{})
	return pub, sub, cmp.Or(pubErr, subErr)
}

func (m *meter) handleWatermill(msg *message.Message) error { return m.handle(msg.Payload) }

// runWatermill is a stock router with PoisonQueue, Retry and Recoverer.
func runWatermill(ctx context.Context, j *job, m *meter) error {
	pub, sub, err := stockPubSub(j)
	if err != nil {
		return err
	}
	router, routerErr := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	poison, poisonErr := stock.PoisonQueue(pub, cmp.Or(j.DLQ, "unused"))
	if err := cmp.Or(routerErr, poisonErr); err != nil {
		return err
	}
	retry := stock.Retry{
		MaxRetries: 3, InitialInterval: 200 * time.Millisecond, MaxInterval: 5 * time.Second, Multiplier: 3,
		ShouldRetry: func(p stock.RetryParams) bool { return !errors.Is(p.Err, errPoison) },
	}
	router.AddMiddleware(poison, retry.Middleware, stock.Recoverer)
	// A subscription runs one message at a time, so concurrency takes several.
	consumers := 1
	if j.Unordered {
		consumers = j.Concurrency
	}
	// They start one by one, and the warm-up begins only when all have.
	handle := m.handleWatermill
	if consumers > 1 {
		handle = func(msg *message.Message) error { <-router.Running(); return m.handleWatermill(msg) }
	}
	for i := range consumers {
		router.AddConsumerHandler(fmt.Sprint("bench", i), j.Topic, sub, handle)
	}
	return router.Run(ctx)
}

// runMiddleware is the same router with Bezoar in place of those three.
func runMiddleware(ctx context.Context, j *job, m *meter) error {
	st, err := j.openStore(ctx)
	if err != nil {
		return err
	}
	var sub message.Subscriber
	if j.Place == onRabbit {
		sub, err = wmamqp.NewSubscriber(amqpConfig(j), watermill.NopLogger{}, wmamqp.Options{KeyHeader: keyHeader})
	} else {
		sub, err = wmkafka.NewSubscriber(kafkaConfig(j), watermill.NopLogger{})
	}
	if err != nil {
		return err
	}
	router, err := middleware.NewRouter(message.RouterConfig{}, watermill.NopLogger{}, core.Config{Name: j.Name, Store: st})
	if err != nil {
		return err
	}
	router.AddConsumerHandler("bench", j.Topic, sub, m.handleWatermill)
	return router.Run(ctx)
}
