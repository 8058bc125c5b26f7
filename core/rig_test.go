package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

var (
	errBug  = errors.New("a bug")
	errDown = core.Transient(errors.New("the dependency is down"))
	errBad  = core.Invalid(errors.New("bad data"))
)

// rig runs consumers on a broker and a store in memory, on a fake clock.
// A message's body is its name, "key-number".
type rig struct {
	*testing.T
	broker *memory.Broker
	topic  *memory.Topic
	dlq    *memory.Topic
	store  *faultyStore
	cfg    core.Config
	// sole makes the sources of a log declare Info.Sole, as Kafka's do.
	sole bool

	mu      sync.Mutex
	calls   map[string]int
	handled []string
	events  []core.Event
	log     strings.Builder
}

func test(t *testing.T, topic memory.Config, body func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, broker: memory.New(), store: &faultyStore{Store: memstore.New()}, calls: map[string]int{}}
		r.topic, r.dlq = r.broker.Create("orders", topic), r.broker.Create("dlq", memory.Config{})
		r.cfg = core.Config{
			Name: "billing", Store: r.store, DLQ: r.dlq.Sink(), Observers: []core.Observer{r},
			Logger: slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug})),
		}
		body(r)
	})
}

// onEachFamily runs a test on a log, a counted queue and a FIFO queue.
func onEachFamily(t *testing.T, body func(*rig)) {
	for _, family := range []memory.Family{memory.Log, memory.Queue, memory.FIFO} {
		t.Run(string(family), func(t *testing.T) { test(t, memory.Config{Family: family}, body) })
	}
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) Status(core.Status) {}

func (r *rig) Event(e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *rig) saw(kind core.EventKind) (n int) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func (r *rig) send(names ...string) {
	r.Helper()
	for _, name := range names {
		key, _, _ := strings.Cut(name, "-")
		r.sendMessage(&core.Message{Key: []byte(key), Body: []byte(name)})
	}
}

func (r *rig) sendMessage(m *core.Message) {
	r.Helper()
	if err := r.topic.Sink().Send(r.Context(), m); err != nil {
		r.Fatal(err)
	}
}

// stream names n messages over the given number of keys.
func stream(prefix string, n, keys int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s%d-%06d", prefix, i%keys, i/keys)
	}
	return names
}

// script is a handler that is told the message's name and which call this is.
type script func(ctx context.Context, name string, call int) error

func succeed(context.Context, string, int) error { return nil }

// failing fails the named messages until fixed is set.
func failing(err error, fixed *atomic.Bool, names ...string) script {
	return func(_ context.Context, name string, _ int) error {
		if slices.Contains(names, name) && (fixed == nil || !fixed.Load()) {
			return err
		}
		return nil
	}
}

type process struct {
	*core.Consumer
	source *memory.Source
	// stop shuts it down, and returns what Run did.
	stop func() error
	done chan struct{}
}

func (r *rig) start(handle script) *process {
	r.Helper()
	return r.startHandler(func(ctx context.Context, m *core.Message) error {
		name := string(m.Body)
		r.mu.Lock()
		r.calls[name]++
		call := r.calls[name]
		r.mu.Unlock()
		if err := handle(ctx, name, call); err != nil {
			return err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.handled = append(r.handled, name)
		return nil
	})
}

func (r *rig) startHandler(handle core.Handler) *process {
	r.Helper()
	p := &process{source: r.topic.Source("group"), done: make(chan struct{})}
	cfg := r.cfg
	if cfg.Source = p.source.Transport(); r.sole {
		cfg.Source = soleLog{soleSource{p.source}, cfg.Source.(transport.Log)}
	}
	var err error
	if p.Consumer, err = core.New(cfg, handle); err != nil {
		r.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(p.done)
		err = p.Run(ctx)
	}()
	p.stop = func() error {
		cancel()
		<-p.done
		return err
	}
	r.Cleanup(func() { _ = p.stop() })
	return p
}

type soleSource struct{ *memory.Source }

type soleLog struct {
	soleSource
	transport.Log
}

func (s soleSource) Info() transport.Info {
	info := s.Source.Info()
	info.Sole = true
	return info
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) callsOf(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[name]
}

func (r *rig) allCalls() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, calls := range r.calls {
		n += calls
	}
	return n
}

func (r *rig) done() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.handled)
}

// wantHandled checks that exactly these messages succeeded, once each, in the
// order of each key.
func (r *rig) wantHandled(names ...string) {
	r.Helper()
	byKey := func(a, b string) int {
		a, _, _ = strings.Cut(a, "-")
		b, _, _ = strings.Cut(b, "-")
		return strings.Compare(a, b)
	}
	got, want := slices.SortedStableFunc(slices.Values(r.done()), byKey), slices.SortedStableFunc(slices.Values(names), byKey)
	if !slices.Equal(got, want) {
		r.Fatalf("handled %d messages, want %d:\n got %.400s\nwant %.400s", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (r *rig) admin() *quarantine.Consumer {
	r.Helper()
	c, err := quarantine.NewAdmin(r.store.Store, "test").Open(r.Context(), r.cfg.Name)
	r.ok(err)
	return c
}

func (r *rig) held() park.Totals {
	r.Helper()
	status, err := r.admin().Status(r.Context())
	r.ok(err)
	return status.Totals
}

func (r *rig) wantHeld(quarantined, delayed, parked int64) {
	r.Helper()
	if t := r.held(); t.Quarantined != quarantined || t.Delayed != delayed || t.Parked != parked {
		r.Fatalf("held %+v, want %d quarantined, %d delayed and %d parked", t, quarantined, delayed, parked)
	}
}

// only returns the one record that has failed.
func (r *rig) only() *quarantine.Record {
	r.Helper()
	page, err := r.admin().List(r.Context(), quarantine.Filter{States: []park.State{park.Quarantined, park.Delayed}}, "", 0)
	r.ok(err)
	equal(r.T, "failed records", len(page.Records), 1)
	return page.Records[0]
}

func (r *rig) replayAll(rate float64) {
	r.Helper()
	plan, err := r.admin().Plan(r.Context(), quarantine.Request{Action: quarantine.ActionReplay})
	r.ok(err)
	_, err = r.admin().Replay(r.Context(), plan, quarantine.Options{Rate: rate, AtOnce: true})
	r.ok(err)
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// faultyStore counts calls, and can be down or lose its replies.
type faultyStore struct {
	store.Store
	down, loseReplies atomic.Bool
	gets, commits     atomic.Int64
	lost              atomic.Int64
}

var errStore = errors.New("the store is unreachable")

func (s *faultyStore) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if s.gets.Add(1); s.down.Load() {
		return nil, errStore
	}
	return s.Store.Get(ctx, space, keys...)
}

func (s *faultyStore) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	if s.down.Load() {
		return nil, errStore
	}
	return s.Store.Range(ctx, space, span)
}

func (s *faultyStore) Commit(ctx context.Context, space string, c store.Commit) error {
	if s.commits.Add(1); s.down.Load() {
		return errStore
	}
	err := s.Store.Commit(ctx, space, c)
	if err == nil && s.loseReplies.Load() && s.lost.Add(1)%2 == 1 {
		return errStore
	}
	return err
}
