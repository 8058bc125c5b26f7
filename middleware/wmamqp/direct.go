package wmamqp

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/rabbitmq"
)

const (
	// maxPrefetch is the driver's, and what a quorum queue makes of no limit.
	maxPrefetch = 2000
	// noKey is a header that no message has. It makes the driver take its lock,
	// without which a pause would hand the queue over with messages in hand.
	noKey = "x-bezoar-no-key"
)

// obstacle names a setting that only watermill-amqp's subscriber honours, if
// config has one.
func obstacle(config amqp.Config) string {
	c, q, conn := config.Consume, config.Queue, config.Connection.AmqpConfig
	switch {
	case c.Consumer != "":
		return "Consume.Consumer"
	case c.Exclusive || c.NoLocal || c.NoWait:
		return "Consume.Exclusive, NoLocal or NoWait"
	case len(c.Arguments) > 0:
		return "Consume.Arguments"
	case c.Qos.Global || c.Qos.PrefetchSize != 0 || c.Qos.PrefetchCount < 0:
		return "Consume.Qos"
	case conn != nil && conn.Recovery != nil:
		return "Connection.AmqpConfig.Recovery"
	// The driver has its own connection, and cancels its consumer to pause.
	case q.Exclusive || q.AutoDelete:
		return "Queue.Exclusive or AutoDelete"
	case q.Arguments[amqp091.QueueTTLArg] != nil || q.Arguments[amqp091.QueueTypeArg] == amqp091.QueueTypeStream:
		return "x-expires or a stream in Queue.Arguments"
	}
	return ""
}

// dialer connects as watermill-amqp does. Call it before that has connected,
// since the client writes to the config's maps.
func dialer(c amqp.ConnectionConfig) rabbitmq.Dialer {
	config := amqp091.Config{TLSClientConfig: c.TLSConfig}
	if c.AmqpConfig != nil {
		config = *c.AmqpConfig
	}
	config.Properties, config.TLSClientConfig = maps.Clone(config.Properties), config.TLSClientConfig.Clone()
	return rabbitmq.Dial(c.AmqpURI, config)
}

// direct reads a queue with transport/rabbitmq, which shows every prefetched
// message. watermill-amqp only declares the topology.
type direct struct {
	transport.Source
	subscriber *Subscriber
	topic      string
	info       transport.Info
	failed     bool // the queue may be gone
}

func (s *Subscriber) openDirect(ctx context.Context, topic string, info transport.Info, concurrent bool) (*feed.Subscription, error) {
	config := rabbitmq.SourceConfig{
		Queue: info.Name, DeliveryLimit: info.DeliveryLimit - 1, ConsumerTimeout: info.HoldTime,
		Prefetch: min(cmp.Or(s.config.Consume.Qos.PrefetchCount, maxPrefetch), maxPrefetch),
	}
	if info.Ordered {
		config.KeyHeader = cmp.Or(s.options.KeyHeader, noKey)
	}
	driver, err := rabbitmq.NewSource(ctx, s.dial, config)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drivers = append(s.drivers, driver)
	d := &direct{Source: driver, subscriber: s, topic: topic, info: info}
	if !concurrent {
		d.Source = &turnstile{Source: driver}
		d.info.HoldTime -= longestWait(info)
	}
	return &feed.Subscription{Source: d, Decode: func(ctx context.Context, m *transport.Message) (*message.Message, error) {
		return decode(ctx, s.config.Marshaler, m)
	}}, nil
}

func (d *direct) Info() transport.Info { return d.info }

// Fetch declares the topology again after a failure, as the stock subscriber
// does. That takes its connection, so Connection.Reconnect sets the pace.
func (d *direct) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	s := d.subscriber
	if d.failed && !s.Closed() {
		if err := wait.For(ctx, func() error { return s.declare(d.topic) }); err != nil {
			return nil, err
		}
	}
	ds, err := d.Source.Fetch(ctx, limit)
	// This process is a standby. To report that as a failure would make it
	// unready, and a rolling deploy would wait for ever.
	if errors.Is(err, rabbitmq.ErrOtherConsumers) {
		s.logger.Info("Standing by until the queue's other consumers have stopped", watermill.LogFields{"amqp_queue_name": d.info.Name})
	}
	for errors.Is(err, rabbitmq.ErrOtherConsumers) {
		ds, err = d.Source.Fetch(ctx, limit)
	}
	d.failed = err != nil && !errors.Is(err, ctx.Err()) && !errors.Is(err, transport.ErrFatal)
	return ds, err
}
