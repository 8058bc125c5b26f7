// Package wmamqp gives package middleware what watermill-amqp's subscriber
// hides: typed headers, the key, the delivery count and the loss of a channel.
package wmamqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/rabbitmq"
)

const (
	deliveryLimitArg = "x-delivery-limit"
	noLimit          = -1
	closeTimeout     = 10 * time.Second
)

// Options says what an [amqp.Config] cannot.
type Options struct {
	// KeyHeader names the header that orders messages. The queue must then be
	// declared with x-single-active-consumer.
	KeyHeader string
	// DeliveryLimit is the queue's delivery-limit, or -1 if it has none. AMQP
	// cannot read a policy. Default: the queue's x-delivery-limit argument, none if
	// its x-queue-type is classic, or else 20, as on the broker.
	DeliveryLimit int
	// ConsumerTimeout is the queue's consumer timeout. Default: its
	// x-consumer-timeout argument, or else 30 minutes, as on the broker.
	ConsumerTimeout time.Duration
}

// Subscriber is a watermill-amqp subscriber for a middleware.Router or
// middleware.NewSource. Anywhere else it behaves as the stock one with a [Marshaler].
type Subscriber struct {
	*amqp.Subscriber
	config  amqp.Config
	options Options
	logger  watermill.LoggerAdapter
	dial    rabbitmq.Dialer // nil if the stock subscriber reads

	mu      sync.Mutex
	drivers []*rabbitmq.Source
}

// NewSubscriber is [amqp.NewSubscriber]. The config's Marshaler runs inside each
// attempt, so a message that it refuses is quarantined. NoRequeueOnNack is ignored.
//
// A crash counts against every prefetched message, and the stock subscriber
// shows only the first, so a crash loop would have the broker delete the others
// unseen. A queue with a delivery limit is therefore read with package rabbitmq,
// unless the prefetch is 1. If the config has a setting that only the stock
// subscriber honours, that one reads with a prefetch of 1, and the log says so.
func NewSubscriber(config amqp.Config, logger watermill.LoggerAdapter, options Options) (*Subscriber, error) {
	info, err := Info(config, options, "")
	if err != nil {
		return nil, err
	}
	if logger == nil {
		logger = watermill.NopLogger{}
	}
	if _, err := amqp091.ParseURI(config.Connection.AmqpURI); err != nil {
		// The library's error quotes the password.
		return nil, errors.New("wmamqp: Config.Connection.AmqpURI is not valid: want amqp://user:password@host:5672/vhost")
	}
	s := &Subscriber{options: options, logger: logger}
	if readsDirectly(config, info) {
		s.dial = dialer(config.Connection)
	} else if info.DeliveryLimit > 0 && config.Consume.Qos != one {
		logger.Info("Using a prefetch of 1, since the queue has a delivery limit and a setting needs watermill-amqp's subscriber",
			watermill.LogFields{"configured_prefetch": config.Consume.Qos.PrefetchCount, "setting": obstacle(config)})
	}
	config.Consume.NoRequeueOnNack = false
	if _, wrapped := config.Marshaler.(Marshaler); !wrapped {
		config.Marshaler = Marshaler{Other: config.Marshaler, KeyHeader: options.KeyHeader}
	}
	s.config = config
	if s.Subscriber, err = amqp.NewSubscriber(s.stockConfig(info), logger); err != nil {
		return nil, err
	}
	return s, nil
}

var one = amqp.QosConfig{PrefetchCount: 1}

func readsDirectly(config amqp.Config, info transport.Info) bool {
	return info.DeliveryLimit > 0 && config.Consume.Qos != one && obstacle(config) == ""
}

// stockConfig is the config with a prefetch that is safe for the stock subscriber.
func (s *Subscriber) stockConfig(info transport.Info) amqp.Config {
	config := s.config
	if info.DeliveryLimit > 0 {
		config.Consume.Qos = one
	}
	return config
}

// Info returns the capabilities of a source that reads topic, or why
// [NewSubscriber] refuses the config. It does no I/O.
func Info(config amqp.Config, options Options, topic string) (transport.Info, error) {
	args := config.Queue.Arguments
	limit, limited := number(args[deliveryLimitArg])
	switch {
	case options.DeliveryLimit > 0 && (!limited || limit < 0 || options.DeliveryLimit < limit):
		limit = options.DeliveryLimit
	case limited: // On the broker too, an argument's limit beats a policy's -1.
	case options.DeliveryLimit == noLimit || args[amqp091.QueueTypeArg] == amqp091.QueueTypeClassic:
		limit = noLimit
	default:
		limit = 20
	}
	millis, _ := number(args[amqp091.ConsumerTimeoutArg])
	single := args[amqp091.SingleActiveConsumerArg] == true

	var err error
	switch {
	case config.Queue.GenerateName == nil:
		err = errors.New("Config.Queue.GenerateName is nil")
	case options.DeliveryLimit < noLimit || options.ConsumerTimeout < 0:
		err = fmt.Errorf("Options is %+v: want nothing negative, except -1 for no delivery limit", options)
	case limit == 0:
		err = errors.New("x-delivery-limit is 0, so a crash deletes the message in hand: raise it, or set it to -1")
	case options.KeyHeader != "" && !single:
		err = errors.New(`Options.KeyHeader is set, but two processes could read the queue at once: declare it with "x-single-active-consumer": true in Config.Queue.Arguments, or read the existing queue with transport/rabbitmq, which takes a lock`)
	}
	if err != nil {
		return transport.Info{}, fmt.Errorf("wmamqp: %w", err)
	}
	info := transport.Info{
		System: "rabbitmq", Name: config.Queue.GenerateName(topic),
		Ordered: single, Sole: single, CountsDeliveries: true,
		DeliveryLimit: max(min(limit, math.MaxInt32-1), noLimit) + 1, // The broker's limit counts returns.
		HoldTime:      cmp.Or(options.ConsumerTimeout, time.Duration(millis)*time.Millisecond, 30*time.Minute),
	}
	// Only a prefetch of 1 takes messages singly.
	info.SingleReorders = limit < 0 && config.Consume.Qos.PrefetchCount != 1 || readsDirectly(config, info)
	return info, nil
}

// number reads an argument of any integer type.
func number(v any) (int, bool) {
	n, err := strconv.Atoi(fmt.Sprint(v))
	return n, err == nil
}

// Open is called by package middleware. It declares the topology and consumes nothing.
func (s *Subscriber) Open(ctx context.Context, topic string, concurrent bool) (*feed.Subscription, error) {
	info, err := Info(s.config, s.options, topic)
	if err != nil {
		return nil, err
	}
	if err := s.declare(topic); err != nil {
		return nil, err
	}
	var sub *feed.Subscription
	if s.dial != nil {
		sub, err = s.openDirect(ctx, topic, info, concurrent)
	} else {
		sub, err = s.openStock(ctx, topic, info)
	}
	if err != nil {
		return nil, err
	}
	sub.Concurrency = 1 // Replays take their turn too.
	return sub, nil
}

func (s *Subscriber) declare(topic string) error {
	if err := s.SubscribeInitialize(topic); err != nil {
		return fmt.Errorf("wmamqp: queue %q: %w", s.config.Queue.GenerateName(topic), err)
	}
	return nil
}

func (s *Subscriber) openStock(ctx context.Context, topic string, info transport.Info) (*feed.Subscription, error) {
	a := &adapter{
		Marshaler: s.config.Marshaler, info: info, topic: topic, keyHeader: s.options.KeyHeader,
		id: fmt.Sprintf("amqp:%q:%s", s.Connection().Config.Vhost, info.Name),
	}
	config := s.stockConfig(info)
	config.Marshaler = a
	var err error
	if a.subscriber, err = amqp.NewSubscriberWithConnection(config, s.logger, s.ConnectionWrapper); err != nil {
		return nil, err
	}
	return feed.New(ctx, a), nil
}

// Close ends every subscription, and closes the connections.
func (s *Subscriber) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, driver := range s.drivers {
		errs = append(errs, driver.Close(ctx))
	}
	s.drivers = nil
	return errors.Join(append(errs, s.Subscriber.Close())...)
}
