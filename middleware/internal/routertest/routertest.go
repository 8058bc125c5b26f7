// Package routertest holds what the tests of the middleware packages share.
package routertest

import (
	"context"
	"log/slog"
	"path"
	"slices"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/middleware"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

// sourceCases drive a source by hand. All others go through a router.
var sourceCases = []string{"LostAcksMakeOneRecord", "MissingDLQWithoutStore", "AckedStaysAcked", "Pause"}

// Consume completes h with a Source and a Run over the subscribers of subscribe.
func Consume(t *testing.T, h conformance.Harness, subscribe func(name string, logger watermill.LoggerAdapter) (message.Subscriber, error)) conformance.Harness {
	h.Lacks = append(h.Lacks, conformance.ReadAhead)
	h.Source = func(ctx context.Context, name string) (transport.Source, error) {
		sub, err := subscribe(name, nil)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = sub.Close() })
		return middleware.NewSource(ctx, sub, name)
	}
	if slices.Contains(sourceCases, path.Base(t.Name())) {
		return h
	}
	h.Run = func(ctx context.Context, name string, cfg core.Config, handle core.Handler) error {
		logger := watermill.NewSlogLogger(cfg.Logger)
		sub, err := subscribe(name, logger)
		if err != nil {
			return err
		}
		defer sub.Close()
		router, err := middleware.NewRouter(message.RouterConfig{}, logger, cfg)
		if err != nil {
			return err
		}
		router.AddConsumerHandler("suite", name, sub, func(msg *message.Message) error {
			return handle(msg.Context(), middleware.Original(msg))
		}).Config.Name = cfg.Name
		return router.Run(ctx)
	}
	return h
}

// Service is a router named "svc", with its store and its log.
type Service struct {
	*middleware.Router
	Store store.Store
	Log   *List[string]
	t     *testing.T
}

// New returns a service that is not running. The store defaults to one in memory.
func New(t *testing.T, cfg core.Config) *Service {
	t.Helper()
	if cfg.Store == nil {
		cfg.Store = memstore.New()
	}
	s := &Service{Store: cfg.Store, Log: &List[string]{}, t: t}
	cfg.Name, cfg.Logger = "svc", slog.New(slog.NewTextHandler(s, &slog.HandlerOptions{Level: watermill.LevelTrace}))
	var err error
	s.Router, err = middleware.NewRouter(message.RouterConfig{}, watermill.NewSlogLogger(cfg.Logger), cfg)
	Must(t, err)
	return s
}

func (s *Service) Write(line []byte) (int, error) {
	s.Log.Add(string(line))
	return len(line), nil
}

// Start runs the router until stop is called or the test ends.
func (s *Service) Start() (stop func()) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- s.Run(ctx) }()
	select {
	case <-s.Running():
	case err := <-done:
		s.t.Fatalf("the router did not start: %v", err)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.t.Errorf("Run: %v", err)
		}
	})
	s.t.Cleanup(stop)
	return stop
}

// Held waits until the handler holds n messages, and returns them line by line.
func (s *Service) Held(handler string, n int) (records []*quarantine.Record) {
	s.t.Helper()
	ctx, name := s.t.Context(), "svc."+handler
	testenv.Eventually(s.t, "the held messages", func() bool {
		records = nil
		book, err := park.Open(ctx, s.Store, name)
		if err != nil {
			return false
		}
		for lines, err := range book.AllLines(ctx, "", 100) {
			Must(s.t, err)
			for entries, err := range book.AllEntries(ctx, "", "", 100) {
				Must(s.t, err)
				for _, e := range entries {
					if i := slices.IndexFunc(lines, func(l *park.Line) bool { return l.ID == e.LineID }); i >= 0 {
						records = append(records, quarantine.NewRecord(name, lines[i], e.Entry))
					}
				}
			}
		}
		return len(records) == n
	})
	return records
}

// Replay replays the handler's quarantined messages.
func (s *Service) Replay(handler string) {
	s.t.Helper()
	Must(s.t, Replay(s.t.Context(), s.Store, "svc."+handler))
}

// Replay replays a consumer's quarantined messages, as an operator does.
func Replay(ctx context.Context, st store.Store, name string) error {
	admin, err := quarantine.NewAdmin(st, "test").Open(ctx, name)
	if err != nil {
		return err
	}
	plan, err := admin.Plan(ctx, quarantine.Request{Action: quarantine.ActionReplay})
	if err != nil {
		return err
	}
	_, err = admin.Replay(ctx, plan, quarantine.Options{Rate: quarantine.Unlimited})
	return err
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// List collects values from several goroutines.
type List[T any] struct {
	mu  sync.Mutex
	all []T
}

// Add appends v, and returns the new length.
func (l *List[T]) Add(v T) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, v)
	return len(l.all)
}

// All returns the values so far.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.all)
}

// Await returns the values once there are at least n.
func (l *List[T]) Await(t *testing.T, n int) []T {
	t.Helper()
	testenv.Eventually(t, "more values", func() bool { return len(l.All()) >= n })
	return l.All()
}
