package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

func fetchOne(t *testing.T, s *Source) *transport.Message {
	t.Helper()
	ds, err := s.Fetch(patient(t), 1)
	must(t, err)
	return &ds[0].Message
}

func TestDeadLetterSurvivesACopy(t *testing.T) {
	t.Parallel()
	origin, dead, target := undeclared(t), newQueue(t), newQueue(t)
	origin.declare(amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name})
	headers := amqp.Table{
		"void": nil, "empty": "", "bytes": []byte{0xff}, "decimal": amqp.Decimal{Scale: 2, Value: 1999},
		"nested": amqp.Table{"a": []any{int8(-1), uint8(2), int16(3), uint16(4), int32(5), uint32(6), int64(7), float32(.1), .2, true, time.Unix(8, 0), nil}},
	}
	must(t, probe(origin.conn, func(ch *amqp.Channel) error {
		err := ch.Publish("", origin.name, false, false, amqp.Publishing{Headers: headers, MessageId: "m", Expiration: "0"})
		dead.await(1, 0)
		return err
	}))
	m := fetchOne(t, dead.source(""))
	death := amqpwire.Deaths(m)[0]
	equal(t, death.Time.IsZero(), false)
	equal(t, death, amqpwire.Death{Queue: origin.name, Reason: "expired", Count: 1, Time: death.Time})

	must(t, target.sink().Send(patient(t), m, &transport.Message{}))
	s := target.source("")
	copied := fetchOne(t, s)
	equal(t, copied.Headers, m.Headers)
	equal(t, copied.Body, []byte{})
	p, err := amqpwire.Publishing(copied, "")
	must(t, err)
	equal(t, p.MessageId, "m")
	for name, want := range headers {
		equal(t, p.Headers[name], want)
	}
	equal(t, fetchOne(t, s).Body, nil)
}

func TestSendFailsUntilTheDestinationExists(t *testing.T) {
	t.Parallel()
	q := undeclared(t)
	s := q.sink()
	err := s.Send(patient(t), numbered(0, 600)...)
	for i := range 600 {
		mentions(t, transport.ErrorAt(err, i), "does not exist")
	}
	routed, err := NewSink(patient(t), Dial(q.base, amqp.Config{}), SinkConfig{Exchange: q.name, RoutingKey: "r"})
	must(t, err)
	defer routed.Close(patient(t))
	mentions(t, routed.Send(patient(t), numbered(0, 3)...), "no exchange")

	q.declare(amqp.Table{})
	must(t, probe(q.conn, func(ch *amqp.Channel) error {
		return errors.Join(ch.ExchangeDeclare(q.name, "direct", true, true, false, false, nil), ch.QueueBind(q.name, "r", q.name, false, nil))
	}))
	must(t, s.Send(patient(t), numbered(0, 2)...))
	must(t, routed.Send(patient(t), numbered(2, 4)...))
	expect(t, q.source(""), 0, 4, 1)
}

func TestTooLargeFailsAlone(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	big := func(n int) []transport.Header { return []transport.Header{{Key: "h", Value: make([]byte, n)}} }
	ms := numbered(0, 3)
	ms[2].Headers = big(129000)
	err := q.sink().Send(patient(t), ms[0], &transport.Message{Body: make([]byte, 17<<20)}, ms[1], &transport.Message{Headers: big(131072)}, ms[2])
	for i := range 5 {
		if i%2 == 0 {
			must(t, transport.ErrorAt(err, i))
		} else if !errors.Is(transport.ErrorAt(err, i), transport.ErrTooLarge) {
			t.Fatalf("message %d: %v", i, transport.ErrorAt(err, i))
		}
	}
	q.await(3, 0)
	expect(t, q.source(""), 0, 3, 1)
}

func TestFullQueueIsAnError(t *testing.T) {
	t.Parallel()
	q := undeclared(t)
	q.declare(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	s := q.sink()
	testenv.Eventually(t, "a refusal", func() bool { return errors.Is(s.Send(patient(t), numbered(0, 1)...), errNacked) })
}

func TestSendReturnsWhileTheBrokerDoesNotReadAndThenReconnects(t *testing.T) {
	t.Parallel()
	q, p := newQueue(t), newProxy(t, nil)
	s := q.via(p).sink()
	must(t, s.Send(patient(t), numbered(0, 1)...))
	p.stalled.Store(true)
	err := s.Send(within(t, 200*time.Millisecond), &transport.Message{Body: make([]byte, 15<<20)})
	equal(t, errors.Is(err, context.DeadlineExceeded), true)
	p.cut()
	testenv.Eventually(t, "a new connection", func() bool { return s.Send(patient(t), numbered(1, 2)...) == nil })

	var senders sync.WaitGroup
	for i := range 2 * maxLanes {
		senders.Go(func() {
			if err := s.Send(patient(t), numbered(i, i+2)...); err != nil {
				t.Error(err)
			}
		})
	}
	senders.Wait()
	q.await(2+4*maxLanes, 0)
	must(t, s.Close(patient(t)))
	mentions(t, s.Send(patient(t), numbered(0, 1)...), "closed")
}
