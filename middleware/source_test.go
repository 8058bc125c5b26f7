package middleware_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/middleware"
	rt "github.com/bezoar-go/bezoar/middleware/internal/routertest"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

// scripted is a subscriber whose messages the test keeps.
type scripted chan *message.Message

func (s scripted) Subscribe(context.Context, string) (<-chan *message.Message, error) { return s, nil }
func (scripted) Close() error                                                         { return nil }

func settled(msg *message.Message) string {
	select {
	case <-msg.Acked():
		return "acked"
	case <-msg.Nacked():
		return "nacked"
	default:
		return "open"
	}
}

func TestSourceClaimsNothingAndNacksOnlyAtClose(t *testing.T) {
	t.Parallel()
	sub, a, b := make(scripted, 2), message.NewMessage("", nil), message.NewMessage("b", nil)
	sub <- a
	sub <- b
	src, err := middleware.NewSource(t.Context(), sub, "in")
	rt.Must(t, err)
	equal(t, []transport.Info{src.Info()}, transport.Info{System: "watermill", Name: "in"})
	ds, err := src.Fetch(t.Context(), 10)
	rt.Must(t, err)
	src.Ack(ds[0])
	src.Release(ds[1])
	equal(t, []string{settled(a), settled(b), ds[1].ID}, "acked", "open", "")
	rt.Must(t, src.Close(t.Context()))
	equal(t, []string{settled(b)}, "nacked")
	if _, err := src.Fetch(t.Context(), 1); !errors.Is(err, transport.ErrFatal) {
		t.Errorf("Fetch after Close: %v", err)
	}
}

func TestPanicInTraitsIsTheMessagesFault(t *testing.T) {
	t.Parallel()
	s, sub := rt.New(t, core.Config{}), make(scripted, 1)
	sub <- message.NewMessage("", []byte("x"))
	s.AddConsumerHandler("h", "in", middleware.Describe(sub, middleware.Traits{Key: func(m *message.Message) []byte { return []byte{m.Payload[5]} }}),
		func(*message.Message) error { return nil })
	s.Start()
	equal(t, []core.Class{s.Held("h", 1)[0].Failure.Class}, core.ClassMalformed)
}

func TestRunFailsWhenTheSubscriberEnds(t *testing.T) {
	t.Parallel()
	s, sub := rt.New(t, core.Config{}), make(scripted)
	close(sub)
	s.AddConsumerHandler("h", "in", sub, func(*message.Message) error { return nil })
	if err := s.Run(t.Context()); !errors.Is(err, transport.ErrFatal) {
		t.Errorf("Run: %v", err)
	}
}

func TestSinkAsDLQ(t *testing.T) {
	t.Parallel()
	bus := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	defer bus.Close()
	send(t, bus, "a1")
	src, err := middleware.NewSource(t.Context(), bus, "in")
	rt.Must(t, err)
	cfg := core.Config{Name: "plain", Source: src, Store: memstore.New(), DLQ: middleware.NewSink(bus, "dlq", middleware.SinkConfig{})}
	cfg.Logger = slog.New(slog.DiscardHandler)
	reject := func(context.Context, *core.Message) error { return errBad }
	if _, err := core.New(cfg, reject); err == nil || !strings.Contains(err.Error(), "SinkConfig.Confirmed") {
		t.Fatalf("an unconfirmed DLQ gave %v", err)
	}
	cfg.DLQ = middleware.NewSink(bus, "dlq", middleware.SinkConfig{Confirmed: true})
	c, err := core.New(cfg, reject)
	rt.Must(t, err)
	copies, err := bus.Subscribe(t.Context(), "dlq")
	rt.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	got := <-copies
	cancel()
	rt.Must(t, <-done)
	equal(t, []string{got.UUID, string(got.Payload), got.Metadata["key"], got.Metadata["dlq.failure.class"]}, "id-a1", "a1", "a", "invalid")
}

func TestSinkKeepsKeyOrderAndSecrets(t *testing.T) {
	t.Parallel()
	out := &outbox{}
	out.down.Store(true)
	m := func(body string) *transport.Message {
		return &transport.Message{Key: []byte(body[:1]), Body: []byte(body)}
	}
	err := middleware.NewSink(out, "t", middleware.SinkConfig{}).Send(t.Context(), m("a1"), m("a2"), m("b1"))
	equal(t, []bool{transport.ErrorAt(err, 0) == nil, transport.ErrorAt(err, 1) == nil, transport.ErrorAt(err, 2) == nil}, false, false, true)
	equal(t, out.All(), "t b1  ")
	if strings.Contains(err.Error(), secret) {
		t.Errorf("the error quotes the publisher's: %v", err)
	}
}
