package crossbroker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
)

// service is one consumer name. Until it is mended, it rejects the body a2.
type service struct {
	t       *testing.T
	name    string
	store   store.Store
	mended  atomic.Bool
	handled journal
	log     strings.Builder // read only while it is stopped
}

func openRedis(t *testing.T) store.Store {
	st, err := connect.Store(t.Context(), testenv.Redis(t))
	must(t, err)
	t.Cleanup(func() { st.Close() })
	return st
}

func newService(t *testing.T, st store.Store) *service {
	return &service{t: t, name: testenv.Name(t), store: st}
}

func (s *service) start(from destination) (stop func()) {
	cfg := core.Config{Name: s.name, Source: from.open(s.t), Store: s.store, Logger: slog.New(slog.NewTextHandler(io.MultiWriter(s.t.Output(), &s.log), nil))}
	return s.run(cfg, func(_ context.Context, m *core.Message) error {
		if string(m.Body) == "a2" && !s.mended.Load() {
			return core.Invalid(errors.New("unknown currency"))
		}
		s.handled.add(string(m.Body))
		return nil
	})
}

func (s *service) run(cfg core.Config, handle core.Handler) (stop func()) {
	c, err := core.New(cfg, handle)
	must(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(s.t, <-done)
	})
	s.t.Cleanup(stop)
	return stop
}

// state describes the key a, in the handler and in the store, and the key b.
func (s *service) state() string {
	var held park.Totals
	book, err := park.Open(s.t.Context(), s.store, s.name)
	if !errors.Is(err, park.ErrUnknownName) {
		must(s.t, err)
		held, err = book.Totals(s.t.Context())
		must(s.t, err)
	}
	handled := strings.Join(append(s.handled.with("a"), s.handled.with("b")...), " ")
	return fmt.Sprintf("%s, %d quarantined, %d parked", handled, held.Quarantined, held.Parked)
}

func (s *service) await(want string) {
	s.t.Helper()
	var got string
	defer func() {
		if got != want {
			s.t.Log("got", got)
		}
	}()
	testenv.Eventually(s.t, want, func() bool { got = s.state(); return got == want })
}

func (s *service) admin() *quarantine.Consumer {
	admin, err := quarantine.NewAdmin(s.store, "operator").Open(s.t.Context(), s.name)
	must(s.t, err)
	return admin
}

func (s *service) mendAndReplay() {
	s.mended.Store(true)
	s.replay()
}

func (s *service) replay() quarantine.Result {
	admin := s.admin()
	plan, err := admin.Plan(s.t.Context(), quarantine.Request{Action: quarantine.ActionReplay})
	must(s.t, err)
	result, err := admin.Replay(s.t.Context(), plan, quarantine.Options{Rate: quarantine.Unlimited})
	must(s.t, err)
	return result
}

func TestMoveFromRabbitMQToKafka(t *testing.T) {
	t.Parallel()
	queue, topic := quorumQueue("&key_header=customer")(t), kafkaTopic(t)
	s := newService(t, openRedis(t))
	stop := s.start(queue)
	queue.send(t, "a1 b1 a2 b2 a3 a4")
	s.await("a1 b1 b2, 1 quarantined, 2 parked")
	stop()
	if want := "assumed.deliveries=21 assumed.hold_time=30m0s"; !strings.Contains(s.log.String(), want) {
		t.Errorf("the log does not say %s", want)
	}

	topic.send(t, "a5 b3 a6")
	s.start(topic)
	s.await("a1 b1 b2 b3, 1 quarantined, 4 parked")

	s.mendAndReplay()
	topic.send(t, "a7")
	s.await("a1 a2 a3 a4 a5 a6 a7 b1 b2 b3, 0 quarantined, 0 parked")
}

func TestOneStoreServesKafkaAndSQS(t *testing.T) {
	t.Parallel()
	topic, queue, st := kafkaTopic(t), sqsQueue(".fifo")(t), openRedis(t)
	onKafka, onSQS := newService(t, st), newService(t, st)
	onKafka.start(topic)
	onSQS.start(queue)
	topic.send(t, "a1 a2 a3 b1")
	queue.send(t, "a1 a2 a3 a4 b1")
	onKafka.await("a1 b1, 1 quarantined, 1 parked")
	onSQS.await("a1 b1, 1 quarantined, 2 parked")

	// The same key is freed for one name, and stays blocked for the other.
	onKafka.mendAndReplay()
	topic.send(t, "a4")
	onKafka.await("a1 a2 a3 a4 b1, 0 quarantined, 0 parked")
	queue.send(t, "a5")
	onSQS.await("a1 b1, 1 quarantined, 3 parked")
	onSQS.mendAndReplay()
	onSQS.await("a1 a2 a3 a4 a5 b1, 0 quarantined, 0 parked")
}
