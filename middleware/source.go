package middleware

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// NewSource returns one topic of a Watermill subscriber as a source for a
// core.Consumer. It subscribes at the first Fetch. Closing it ends that
// subscription and leaves sub open.
//
// A subscriber from wmkafka or wmamqp has its broker's capabilities. Any other
// has none, unless [Describe] declares them.
func NewSource(ctx context.Context, sub message.Subscriber, topic string) (transport.Source, error) {
	src, err := open(ctx, sub, topic, false)
	if err != nil {
		return nil, err
	}
	return src.Source, nil
}

func open(ctx context.Context, sub message.Subscriber, topic string, concurrent bool) (*feed.Subscription, error) {
	opener, ok := sub.(feed.Opener)
	if !ok {
		opener = described{Subscriber: sub}
	}
	return opener.Open(ctx, topic, concurrent)
}

// Traits is what you know about a subscriber's broker. The zero value claims
// nothing.
type Traits struct {
	// Key returns the key that orders a message, or nil. Default: none has one.
	Key func(*message.Message) []byte
	// Ordered: the messages of one key arrive in order, at one process at a time.
	Ordered bool
	// UniqueUUIDs: every message has a UUID that no other has.
	UniqueUUIDs bool
	// Count returns 1 for a message's first delivery, 2 for its second and so on.
	// Without it, a message that kills the process is not found.
	Count func(*message.Message) int
	// DeliveryLimit is the last delivery that the broker makes before it removes
	// a message. It needs Count. Default none.
	DeliveryLimit int
	// HoldTime is how long a message can stay unacked. Default for ever.
	HoldTime time.Duration
}

// Info returns the capabilities of a source with these traits.
func (t Traits) Info(topic string) transport.Info {
	return transport.Info{
		System: "watermill", Name: topic, Ordered: t.Ordered, StableIDs: t.UniqueUUIDs,
		CountsDeliveries: t.Count != nil, DeliveryLimit: t.DeliveryLimit, HoldTime: t.HoldTime,
	}
}

// Describe returns sub with its traits attached, for a [Router] or [NewSource].
func Describe(sub message.Subscriber, traits Traits) message.Subscriber {
	return described{sub, traits}
}

type described struct {
	message.Subscriber
	traits Traits
}

func (d described) String() string { return structName(d.Subscriber) }

func (d described) Open(ctx context.Context, topic string, _ bool) (*feed.Subscription, error) {
	switch t := d.traits; {
	case d.Subscriber == nil:
		return nil, errors.New("the subscriber is nil")
	case t.DeliveryLimit < 0 || t.HoldTime < 0:
		return nil, fmt.Errorf("Traits.DeliveryLimit and HoldTime are %d and %v: want nothing negative", t.DeliveryLimit, t.HoldTime)
	case t.DeliveryLimit > 0 && t.Count == nil:
		return nil, errors.New("Traits.DeliveryLimit needs Traits.Count, to tell when a message nears it")
	}
	if _, ok := d.Subscriber.(feed.Opener); ok {
		return nil, errors.New("the subscriber already describes itself: leave out Describe")
	}
	// By name, since importing these would compile their clients into every program.
	if t := reflect.TypeOf(d.Subscriber); t.Kind() == reflect.Pointer {
		switch path := t.Elem().PkgPath(); {
		case strings.HasPrefix(path, "github.com/ThreeDotsLabs/watermill-kafka"):
			return nil, errors.New("kafka.Subscriber hides keys and rebalances: make it with wmkafka.NewSubscriber, from the same config")
		case strings.HasPrefix(path, "github.com/ThreeDotsLabs/watermill-amqp"):
			return nil, errors.New("amqp.Subscriber loses redelivered messages on a quorum queue: make it with wmamqp.NewSubscriber, from the same config")
		}
	}
	return feed.New(ctx, &generic{
		described: d, topic: topic,
		from: transport.NewPartition("watermill:" + topic), unsettled: map[*message.Message]int64{},
	}), nil
}

// structName is how Watermill names a subscriber in a message's context.
func structName(sub message.Subscriber) string {
	if s, ok := sub.(fmt.Stringer); ok {
		return s.String()
	}
	return strings.TrimLeft(fmt.Sprintf("%T", sub), "*")
}

// generic adapts a subscriber through its interface alone.
type generic struct {
	described
	topic string
	from  *transport.Partition

	mu        sync.Mutex
	unsettled map[*message.Message]int64 // to their order of arrival
	arrived   int64
	lastAcked *message.Message
}

// ackWait bounds a flush: not every subscriber shows that it has taken an ack.
const ackWait = 250 * time.Millisecond

func (g *generic) Info() transport.Info { return g.traits.Info(g.topic) }

func (g *generic) Subscribe(ctx context.Context) (<-chan *message.Message, error) {
	return g.Subscriber.Subscribe(ctx, g.topic)
}

func (g *generic) Deliver(msg *message.Message) *transport.Delivery {
	d := &transport.Delivery{From: g.from, Values: msg.Context(), Receipt: msg}
	d.Topic, d.Body = g.topic, msg.Payload
	if msg.UUID != "" {
		d.Headers = append(d.Headers, transport.Header{Key: feed.UUIDHeader, Value: []byte(msg.UUID)})
	}
	for _, key := range slices.Sorted(maps.Keys(msg.Metadata)) {
		d.Headers = append(d.Headers, transport.Header{Key: key, Value: []byte(msg.Metadata[key])})
	}
	if g.traits.UniqueUUIDs {
		d.ID = msg.UUID
	}
	g.describe(d, msg)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.arrived++
	g.unsettled[msg] = g.arrived
	return d
}

// describe runs the user's functions, which one message must not bring down.
func (g *generic) describe(d *transport.Delivery, msg *message.Message) {
	defer func() {
		if v := recover(); v != nil {
			d.Fault = fmt.Errorf("Traits.Key or Traits.Count panicked: %v", v)
		}
	}()
	if g.traits.Count != nil {
		d.Count = max(g.traits.Count(msg), 0)
	}
	if g.traits.Key != nil {
		d.Key = g.traits.Key(msg)
	}
}

func (g *generic) Ack(d *transport.Delivery) {
	if msg, ok := d.Receipt.(*message.Message); ok {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.unsettled, msg)
		g.lastAcked = msg
		msg.Ack()
	}
}

// Release leaves the nack to Close: until then it would bring the message back.
func (*generic) Release(*transport.Delivery) {}

func (g *generic) Flush(ctx context.Context) error {
	g.mu.Lock()
	msg := g.lastAcked
	g.mu.Unlock()
	if msg != nil {
		brief, cancel := context.WithTimeout(ctx, ackWait)
		defer cancel()
		_ = feed.AwaitAck(brief, msg)
	}
	return ctx.Err()
}

func (g *generic) Close(unsubscribe func()) error {
	unsubscribe()
	g.mu.Lock()
	defer g.mu.Unlock()
	byArrival := func(a, b *message.Message) int { return int(g.unsettled[a] - g.unsettled[b]) }
	for _, msg := range slices.SortedFunc(maps.Keys(g.unsettled), byArrival) {
		msg.Nack()
	}
	return nil
}

func (*generic) Decode(ctx context.Context, m *transport.Message) (*message.Message, error) {
	return feed.Plain(ctx, m), nil
}
