package rabbitmq

import (
	"context"
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/redisstore"
	"github.com/bezoar-go/bezoar/transport"
)

func TestConformanceKeyed(t *testing.T) {
	t.Parallel()
	h, redis := harness(t, keyed), testenv.Redis(t)
	h.Store = func(ctx context.Context) (store.Store, error) { return redisstore.Open(ctx, redis) }
	conformance.Transport(t, func(*testing.T) conformance.Harness { return h })
}

func TestConformanceUnkeyed(t *testing.T) {
	t.Parallel()
	h := harness(t, "")
	open := h.Source
	h.Source = func(ctx context.Context, name string) (transport.Source, error) {
		src, err := open(ctx, name)
		return labelled{src}, err
	}
	conformance.Transport(t, func(*testing.T) conformance.Harness { return h })
}

// labelled reads keys from a header, as a Config.Key would. The suite needs
// keys, also where the queue takes no lock and keeps no order.
type labelled struct{ transport.Source }

func (l labelled) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	ds, err := l.Source.Fetch(ctx, limit)
	for _, d := range ds {
		d.Key, _ = d.Header("key")
	}
	return ds, err
}

// harness declares quorum queues that delete a message after 9 deliveries.
func harness(t *testing.T, keys string) conformance.Harness {
	base := testenv.RabbitMQ(t)
	conn, err := amqp.Dial(base)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conformance.Harness{
		Create: func(t *testing.T, name string) error {
			t.Cleanup(func() {
				must(t, probe(conn, func(ch *amqp.Channel) error {
					_, err := ch.QueueDelete(name, false, false, false)
					return errors.Join(err, flag(companion("lock", name)).clear(conn))
				}))
			})
			return probe(conn, func(ch *amqp.Channel) error {
				_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, "x-delivery-limit": 8})
				return err
			})
		},
		Source: func(ctx context.Context, name string) (transport.Source, error) {
			return OpenSource(ctx, base+"?delivery_limit=8&lease=2s&queue="+name+keys)
		},
		Sink: func(ctx context.Context, name string) (transport.Sink, error) {
			return OpenSink(ctx, base+"?queue="+name+keyed)
		},
		Lacks: []conformance.Capability{conformance.HeaderOrder, conformance.RepeatedHeaders},
		TypedHeaders: []transport.Header{
			{Key: "count", Type: "amqp.int64", Value: []byte("-9007199254740993")},
			{Key: "urgent", Type: "amqp.bool", Value: []byte("true")},
		},
		MaxBytes: 16<<20 + 1,
	}
}
