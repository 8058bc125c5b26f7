// Package wmkafka gives package middleware what watermill-kafka's subscriber
// hides: each record's exact bytes, key and position, and the end of a session.
package wmkafka

import (
	"context"
	"errors"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"

	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// Subscriber is a watermill-kafka subscriber for a middleware.Router or
// middleware.NewSource. Anywhere else it behaves as the stock one.
type Subscriber struct {
	*kafka.Subscriber
	config kafka.SubscriberConfig
	logger watermill.LoggerAdapter
}

// NewSubscriber is [kafka.NewSubscriber]. The config needs a consumer group.
// Its Unmarshaler, which defaults to [kafka.DefaultMarshaler], runs inside each
// attempt, so a record that it refuses is quarantined and ends no session.
func NewSubscriber(config kafka.SubscriberConfig, logger watermill.LoggerAdapter) (*Subscriber, error) {
	if config.ConsumerGroup == "" {
		return nil, errors.New("wmkafka: ConsumerGroup is empty: without one nothing is committed, and a restart skips or repeats messages")
	}
	if config.Unmarshaler == nil {
		config.Unmarshaler = kafka.DefaultMarshaler{}
	}
	if config.OverwriteSaramaConfig == nil {
		config.OverwriteSaramaConfig = kafka.DefaultSaramaSubscriberConfig()
		config.OverwriteSaramaConfig.Version = sarama.V2_1_0_0 // the oldest that Kafka 4 speaks
	}
	if config.OTELEnabled && config.Tracer == nil { //nolint:staticcheck // the subscriber still honours it
		config.Tracer = kafka.NewOTELSaramaTracer()
	}
	stock, err := kafka.NewSubscriber(config, logger)
	if err != nil {
		return nil, err
	}
	return &Subscriber{stock, config, logger}, nil
}

// Info returns the capabilities of a source that reads topic in group.
func Info(group, topic string) transport.Info {
	return transport.Info{
		System: "kafka", Name: topic, Group: group,
		Ordered: true, Sole: true, StableIDs: true, Positions: true,
	}
}

// Open is called by package middleware.
func (s *Subscriber) Open(ctx context.Context, topic string, _ bool) (*feed.Subscription, error) {
	a := &adapter{config: s.config, topic: topic, subscribed: make(chan struct{}), claims: map[int32]*claim{}, keys: contextKeys()}
	config := s.config
	config.Unmarshaler, config.Tracer = a, hook{s.config.Tracer, a}
	var err error
	if a.subscriber, err = kafka.NewSubscriber(config, s.logger); err != nil {
		return nil, err
	}
	return feed.New(ctx, a), nil
}
