package wmamqp

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// frameSize is the broker's default. It closes a connection that sends more.
const frameSize = 128 << 10

// After the broker cancels a consumer, the subscriber reads zero values from
// its closed Go channel, which the stock marshalers turn into empty messages.
var errNoDelivery = errors.New("wmamqp: the channel or its consumer has ended")

// Marshaler mends another marshaler. It accepts headers of every type, such as
// the x-delivery-count of each redelivery on a quorum queue, and behind a
// middleware.Sink it sends a message's exact headers and properties.
type Marshaler struct {
	// Other defaults to [amqp.DefaultMarshaler]. If it refuses a message that has
	// headers other than strings, it is asked again with their text.
	Other amqp.Marshaler
	// KeyHeader names the header that gets the key of a Sink's message.
	KeyHeader string
}

func (w Marshaler) other() amqp.Marshaler {
	if w.Other == nil {
		return amqp.DefaultMarshaler{}
	}
	return w.Other
}

// Marshal implements [amqp.Marshaler].
func (w Marshaler) Marshal(msg *message.Message) (amqp091.Publishing, error) {
	m := feed.Original(msg)
	if m == nil {
		return w.other().Marshal(msg)
	}
	p, err := amqpwire.Publishing(m, w.KeyHeader)
	if err != nil {
		return p, err
	}
	return p, amqpwire.Fit(&p, frameSize)
}

// Unmarshal implements [amqp.Marshaler].
func (w Marshaler) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	if d.Acknowledger == nil {
		return nil, errNoDelivery
	}
	msg, err := w.other().Unmarshal(d)
	if err == nil {
		return msg, nil
	}
	typed := false
	for _, v := range d.Headers {
		_, text := v.(string)
		typed = typed || !text
	}
	if !typed {
		return nil, err
	}
	headers := amqpwire.Message(&d, "", "").Headers
	d.Headers = make(amqp091.Table, len(headers))
	for _, h := range headers {
		d.Headers[h.Key] = string(h.Value)
	}
	return w.other().Unmarshal(d)
}

func decode(ctx context.Context, with amqp.Marshaler, m *transport.Message) (*message.Message, error) {
	d, err := toDelivery(m)
	if err != nil {
		return nil, err
	}
	msg, err := with.Unmarshal(d)
	if msg != nil {
		msg.SetContext(ctx)
	}
	return msg, err
}

// toDelivery rebuilds the delivery that m was, without the broker's counters.
func toDelivery(m *transport.Message) (amqp091.Delivery, error) {
	p, err := amqpwire.Publishing(&transport.Message{Body: []byte{}, Properties: m.Properties}, "")
	if err != nil {
		return amqp091.Delivery{}, err
	}
	d := amqp091.Delivery{
		Acknowledger: detached{}, Body: m.Body, Headers: make(amqp091.Table, len(m.Headers)),
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Priority: p.Priority,
		CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo, MessageId: p.MessageId,
		Timestamp: p.Timestamp, Type: p.Type, AppId: p.AppId,
	}
	// A publishing leaves these out, since the broker would act on them.
	for _, h := range m.Properties {
		switch h.Key {
		case "amqp.exchange":
			d.Exchange = string(h.Value)
		case "amqp.routing_key":
			d.RoutingKey = string(h.Value)
		case "amqp.user_id":
			d.UserId = string(h.Value)
		case "amqp.expiration":
			d.Expiration = string(h.Value)
		case "amqp.delivery_mode":
			d.DeliveryMode = amqp091.Transient
			if string(h.Value) == "2" {
				d.DeliveryMode = amqp091.Persistent
			}
		}
	}
	for _, h := range m.Headers {
		if d.Headers[h.Key], err = amqpwire.Value(h); err != nil {
			return d, err
		}
	}
	return d, nil
}

// detached settles nothing: the consumer does that.
type detached struct{}

func (detached) Ack(uint64, bool) error        { return nil }
func (detached) Nack(uint64, bool, bool) error { return nil }
func (detached) Reject(uint64, bool) error     { return nil }
