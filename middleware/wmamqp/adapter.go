package wmamqp

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// adapter is one subscription, which has one message in flight.
//
// Messages go back to the broker only by the closing of their channel, which
// puts them at the front in order. A nack can put one at the back.
type adapter struct {
	amqp.Marshaler // the user's
	info           transport.Info
	id             string
	topic          string
	keyHeader      string
	subscriber     *amqp.Subscriber

	calling sync.Mutex // the library cannot match replies to concurrent calls

	mu      sync.Mutex
	current *receipt
	closing bool
}

type receipt struct {
	transport.Delivery
	msg     *message.Message
	channel *amqp091.Channel
	open    context.Context // ends with the channel or its consumer
	unwatch func() bool     // stops open from revoking From
}

func (a *adapter) Info() transport.Info { return a.info }

func (a *adapter) Subscribe(ctx context.Context) (<-chan *message.Message, error) {
	return a.subscriber.Subscribe(ctx, a.topic)
}

// Unmarshal keeps the delivery, and gives the subscriber an empty message that
// serves only to be acked. It fails only where the nack that follows fails
// too, which makes the subscriber open a new channel.
func (a *adapter) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	channel, ok := d.Acknowledger.(*amqp091.Channel)
	if !ok || channel.IsClosed() {
		return nil, errNoDelivery
	}
	r := &receipt{msg: message.NewMessage("", nil), channel: channel}
	r.Message, r.Count, r.Receipt = amqpwire.Message(&d, a.info.Name, a.keyHeader), amqpwire.Count(&d), r
	if !a.admit(r) {
		_ = channel.Close()
		return nil, errNoDelivery
	}
	return r.msg, nil
}

// admit makes r current. Its Partition is new if another process may have had
// the queue since the last message: on a new channel, or when redeliveries begin.
func (a *adapter) admit(r *receipt) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closing {
		return false
	}
	last := a.current
	a.current = r
	if last == nil || last.channel != r.channel {
		r.open = watch(r.channel)
	} else if r.open = last.open; r.Count == 1 || last.Count > 1 {
		r.From, r.unwatch = last.From, last.unwatch
		return true
	}
	if last != nil {
		last.unwatch()
		last.From.Revoke()
	}
	r.From = transport.NewPartition(a.id)
	r.From.Exclusive = a.info.Sole
	r.unwatch = context.AfterFunc(r.open, r.From.Revoke)
	return true
}

// watch returns a context that ends with the channel. From RabbitMQ 4.3 a
// consumer timeout is a cancel that leaves the channel open.
func watch(channel *amqp091.Channel) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	closed, cancelled := channel.NotifyClose(make(chan *amqp091.Error, 1)), channel.NotifyCancel(make(chan string, 1))
	go func() {
		defer cancel()
		select {
		case <-closed: //nolint:errcheck // any close ends the context, whatever its reason
		case <-cancelled:
			_ = channel.Close()
		}
	}()
	return ctx
}

func (a *adapter) latest() *receipt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.current
}

func (a *adapter) Deliver(msg *message.Message) *transport.Delivery {
	if r := a.latest(); r != nil && r.msg == msg && !r.channel.IsClosed() {
		return &r.Delivery
	}
	msg.Nack() // Its channel is closed, so this only wakes the subscriber.
	return nil
}

func (*adapter) Ack(d *transport.Delivery) {
	if r, ok := d.Receipt.(*receipt); ok {
		r.msg.Ack()
	}
}

func (*adapter) Release(d *transport.Delivery) {
	if r, ok := d.Receipt.(*receipt); ok {
		context.AfterFunc(r.open, func() { r.msg.Nack() })
	}
}

// Flush follows the acks, which have no reply, with a call on their channel.
func (a *adapter) Flush(ctx context.Context) error {
	r := a.latest()
	if r == nil || r.channel.IsClosed() {
		return nil
	}
	if err := feed.AwaitAck(ctx, r.msg); err != nil {
		return err
	}
	return wait.For(ctx, func() error {
		a.calling.Lock()
		defer a.calling.Unlock()
		_, err := r.channel.QueueDeclarePassive(a.info.Name, true, false, false, false, nil)
		return err
	})
}

func (a *adapter) Close(unsubscribe func()) error {
	a.mu.Lock()
	r := a.current
	a.closing = true
	a.mu.Unlock()
	if r != nil {
		r.From.Revoke()
		_ = r.channel.Close() // If this fails, the channel is gone already.
	}
	unsubscribe()
	return a.subscriber.Close()
}

func (a *adapter) Decode(ctx context.Context, m *transport.Message) (*message.Message, error) {
	return decode(ctx, a.Marshaler, m)
}
