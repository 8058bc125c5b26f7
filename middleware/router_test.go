package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/middleware"
	rt "github.com/bezoar-go/bezoar/middleware/internal/routertest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/store/sealed"
)

const secret = "4111-SECRET"

var errBad = core.Invalid(errors.New("card " + secret))

// newBus keeps order: each Publish returns once its message is acked.
func newBus(t *testing.T) (*gochannel.GoChannel, message.Subscriber) {
	bus := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	t.Cleanup(func() { _ = bus.Close() })
	return bus, middleware.Describe(bus, middleware.Traits{Ordered: true, Key: func(msg *message.Message) []byte { return []byte(msg.Metadata["key"]) }})
}

// send publishes messages whose key is their first letter.
func send(t *testing.T, pub message.Publisher, bodies ...string) {
	for _, body := range bodies {
		msg := message.NewMessage("id-"+body, []byte(body))
		msg.Metadata["key"] = body[:1]
		stock.SetCorrelationID("corr-"+body, msg)
		if err := pub.Publish("in", msg); err != nil {
			t.Error(err)
		}
	}
}

type outbox struct {
	rt.List[string]
	down, closed atomic.Bool
}

func (o *outbox) Publish(topic string, msgs ...*message.Message) error {
	if o.down.Swap(false) || o.closed.Load() {
		return errors.New("cannot publish " + secret)
	}
	for _, msg := range msgs {
		o.Add(fmt.Sprint(topic, " ", string(msg.Payload), " ", stock.MessageCorrelationID(msg), " ", message.HandlerNameFromCtx(msg.Context()), msg.Metadata["stamp"]))
	}
	return nil
}

func (o *outbox) Close() error {
	o.closed.Store(true)
	return nil
}

func echo(msg *message.Message) []*message.Message {
	return []*message.Message{message.NewMessage("", msg.Payload)}
}

func equal[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestReplayAfterRestartPublishesThroughEverything(t *testing.T) {
	for _, stamp := range []string{"", "+sub+pub"} {
		t.Run("decorators="+stamp, func(t *testing.T) {
			t.Parallel()
			st, out := memstore.New(), &outbox{}
			var seen rt.List[string]
			start := func(fixed bool) (*rt.Service, message.Publisher, func()) {
				s := rt.New(t, core.Config{Store: st})
				s.AddMiddleware(stock.CorrelationID)
				if stamp != "" {
					// On the embedded router, as Watermill's metrics component does it.
					s.Router.Router.AddSubscriberDecorators(message.MessageTransformSubscriberDecorator(func(m *message.Message) { m.Metadata["stamp"] += "+sub" }))
					s.AddPublisherDecorators(message.MessageTransformPublisherDecorator(func(m *message.Message) { m.Metadata["stamp"] += "+pub" }))
				}
				bus, sub := newBus(t)
				out.closed.Store(false)
				s.AddHandler("h", "in", sub, "out", out, func(msg *message.Message) ([]*message.Message, error) {
					if string(msg.Payload) == "a1" && !fixed {
						clear(msg.Payload)
						clear(msg.Metadata)
						return nil, errBad
					}
					ctx := msg.Context()
					seen.Add(fmt.Sprint(msg.UUID, " ", string(middleware.Original(msg).Key), " ", message.SubscribeTopicFromCtx(ctx), " ", message.SubscriberNameFromCtx(ctx)))
					outputs := echo(msg)
					outputs[0].Metadata["stamp"] = msg.Metadata["stamp"]
					return outputs, nil
				})
				return s, bus, s.Start()
			}
			s, bus, stop := start(false)
			send(t, bus, "a1", "a2", "b1")
			held := s.Held("h", 2)
			equal(t, []park.State{held[0].State, held[1].State}, park.Quarantined, park.Parked)
			stop()
			if log := strings.Join(s.Log.All(), ""); strings.Contains(log, secret) {
				t.Errorf("the log quotes the handler's error:\n%s", log)
			}

			s.Replay("h")
			s, _, _ = start(true)
			equal(t, out.Await(t, 3), "out b1 corr-b1 h"+stamp, "out a1 corr-a1 h"+stamp, "out a2 corr-a2 h"+stamp)
			equal(t, seen.All(), "id-b1 b in gochannel.GoChannel", "id-a1 a in gochannel.GoChannel", "id-a2 a in gochannel.GoChannel")
			s.Held("h", 0)
		})
	}
}

// Each message fails in the way that it names; a1 only at first.
func TestStockMiddlewareInside(t *testing.T) {
	poison, err := stock.PoisonQueue(&outbox{}, "poison")
	rt.Must(t, err)
	for name, c := range map[string]struct {
		middleware message.HandlerMiddleware
		calls      int32 // of a message that always fails
	}{
		"none":                {func(h message.HandlerFunc) message.HandlerFunc { return h }, 2},
		"Retry":               {stock.Retry{MaxRetries: 2}.Middleware, 6},
		"Recoverer":           {stock.Recoverer, 2},
		"Timeout":             {stock.Timeout(time.Minute), 2},
		"InstantAck":          {stock.InstantAck, 2},
		"wrapped PoisonQueue": {func(h message.HandlerFunc) message.HandlerFunc { return poison(stock.Recoverer(h)) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rt.New(t, core.Config{Policies: map[core.Class]core.Policy{core.ClassUnknown: {Retries: 1}}})
			s.AddMiddleware(c.middleware)
			bus, sub := newBus(t)
			var flaky, failing atomic.Int32
			var handled rt.List[string]
			s.AddConsumerHandler("h", "in", sub, func(msg *message.Message) error {
				switch body := string(msg.Payload); {
				case body == "a1" && flaky.Add(1) == 1:
					return errors.New("once")
				case body == "error":
					failing.Add(1)
					msg.Ack()
					return errors.New("always")
				case body == "panic":
					panic("always")
				}
				handled.Add(string(msg.Payload))
				return msg.Context().Err()
			})
			s.Start()
			send(t, bus, "a1", "error")
			equal(t, []int32{failing.Load()}, c.calls)
			send(t, bus, "e2", "panic", "p2", "a2")
			var quarantined []string
			for _, r := range s.Held("h", 4) {
				if r.State == park.Quarantined {
					quarantined = append(quarantined, string(r.Message.Body))
				}
			}
			slices.Sort(quarantined)
			equal(t, quarantined, "error", "panic")
			equal(t, handled.All(), "a1", "a2")
		})
	}
}

func TestFailuresThatTheHandlerDoesNotReturn(t *testing.T) {
	t.Parallel()
	s, out := rt.New(t, core.Config{Timeout: 2 * time.Second}), &outbox{}
	s.AddMiddleware(stock.Timeout(50 * time.Millisecond))
	bus, sub := newBus(t)
	s.AddHandler("h", "in", sub, "out", out, func(msg *message.Message) ([]*message.Message, error) {
		if a, _ := core.AttemptFrom(msg.Context()); a.Number > 1 {
			return echo(msg), nil
		}
		switch string(msg.Payload) {
		case "nack":
			msg.Nack()
			return []*message.Message{message.NewMessage("", []byte("not published"))}, nil
		case "deadline":
			<-msg.Context().Done()
			return nil, msg.Context().Err()
		}
		out.down.Store(true)
		return echo(msg), nil
	})
	s.Start()
	send(t, bus, "nack", "deadline", "publish")
	equal(t, out.All(), "out nack  h", "out deadline  h", "out publish  h")
	testenv.Eventually(t, "the status", func() bool {
		counts := s.Status()["h"].Counts
		return counts.Failed == 3 && counts.Succeeded == 3
	})
}

func TestCloseDrainsBeforeSharedPublisherCloses(t *testing.T) {
	t.Parallel()
	s, out := rt.New(t, core.Config{}), &outbox{}
	bus, sub := newBus(t)
	entered, release := make(chan struct{}), make(chan struct{})
	idle := s.AddHandler("idle", "other", sub, "out", out, message.PassthroughHandler)
	s.AddHandler("slow", "in", sub, "out", out, func(msg *message.Message) ([]*message.Message, error) {
		close(entered)
		<-release
		return echo(msg), msg.Context().Err()
	})
	stop := s.Start()
	go send(t, bus, "a1")
	<-entered
	testenv.Eventually(t, "the idle handler to run", func() bool { return idle.Status().Running })
	closed := make(chan error)
	go func() { closed <- s.Close() }()
	testenv.Eventually(t, "the idle handler to stop", func() bool { return !idle.Status().Running })
	close(release)
	rt.Must(t, <-closed)
	stop()
	equal(t, out.All(), "out a1  slow")
	equal(t, []bool{out.closed.Load()}, true)
}

func TestDLQWriteOutlivesTheAttemptsDeadline(t *testing.T) {
	t.Parallel()
	dlq := &outbox{}
	s := rt.New(t, core.Config{
		Timeout: 20 * time.Millisecond, Policies: map[core.Class]core.Policy{core.ClassTransient: {}},
		DLQ: middleware.NewSink(dlq, "dlq", middleware.SinkConfig{Confirmed: true}),
	})
	bus, sub := newBus(t)
	s.AddConsumerHandler("h", "in", sub, func(msg *message.Message) error {
		<-msg.Context().Done()
		return msg.Context().Err()
	})
	s.Start()
	send(t, bus, "a1")
	equal(t, dlq.Await(t, 1), "dlq a1 corr-a1 ")
}

func TestGoexitAndHangsEndInRun(t *testing.T) {
	t.Parallel()
	s := rt.New(t, core.Config{Timeout: 20 * time.Millisecond, Limits: core.Limits{Abandoned: 1}})
	bus, sub := newBus(t)
	h := s.AddConsumerHandler("h", "in", sub, func(msg *message.Message) error {
		if string(msg.Payload) == "exit" {
			runtime.Goexit()
		}
		<-t.Context().Done()
		return nil
	})
	go func() {
		<-s.Running()
		for _, body := range []string{"exit", "a1", "b1"} {
			msg := message.NewMessage("", []byte(body))
			msg.Metadata["key"] = body
			_ = bus.Publish("in", msg)
		}
	}()
	if err := s.Run(t.Context()); !errors.Is(err, core.ErrAbandoned) || h.Status().Counts.Quarantined < 2 {
		t.Errorf("got %v, with %+v", err, h.Status().Counts)
	}
}

func TestRunNamesWhatIsWrong(t *testing.T) {
	ok := func(*message.Message) error { return nil }
	poison, err := stock.PoisonQueue(&outbox{}, "poison")
	rt.Must(t, err)
	for name, c := range map[string]struct {
		spoil func(*testing.T, *rt.Service, *middleware.Handler)
		want  string
	}{
		"PoisonQueue on the router": {func(_ *testing.T, s *rt.Service, _ *middleware.Handler) { s.AddMiddleware(poison) }, "remove it"},
		"PoisonQueue on a handler":  {func(_ *testing.T, _ *rt.Service, h *middleware.Handler) { h.AddMiddleware(poison) }, "remove it"},
		"a bad config":              {func(_ *testing.T, _ *rt.Service, h *middleware.Handler) { h.Config.Concurrency = -1 }, "Concurrency"},
		"a shared name": {func(t *testing.T, s *rt.Service, h *middleware.Handler) {
			_, sub := newBus(t)
			s.AddConsumerHandler("twin", "in", sub, ok).Config.Name = h.Config.Name
		}, "its own Config.Name"},
		"a wrong store key": {func(t *testing.T, s *rt.Service, h *middleware.Handler) {
			right, err := sealed.New(s.Store, sealed.NewKey())
			rt.Must(t, err)
			first := rt.New(t, core.Config{Store: right})
			bus, sub := newBus(t)
			first.AddConsumerHandler("h", "in", sub, ok)
			stop := first.Start()
			send(t, bus, "a1")
			stop()
			h.Config.Store, err = sealed.New(s.Store, sealed.NewKey())
			rt.Must(t, err)
		}, "key"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := rt.New(t, core.Config{})
			_, sub := newBus(t)
			c.spoil(t, s, s.AddConsumerHandler("h", "in", sub, ok))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := s.Run(ctx); err == nil || !strings.Contains(err.Error(), c.want) || ctx.Err() != nil {
				t.Errorf("got %v, want %q at once", err, c.want)
			}
		})
	}
}

func TestAnyHandlerNameMakesItsOwnConsumerName(t *testing.T) {
	t.Parallel()
	s := rt.New(t, core.Config{})
	_, sub := newBus(t)
	for _, name := range []string{"send mail", "send/mail", "send_mail", strings.Repeat("é", 200)} {
		s.AddConsumerHandler(name, "in", sub, func(*message.Message) error { return nil })
	}
	s.Start()
	testenv.Eventually(t, "the plain name", func() bool { return s.Status()["send_mail"].Name == "svc.send_mail" })
}
