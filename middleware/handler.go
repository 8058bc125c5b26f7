package middleware

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/park"
)

// Handler is a router's handler and its consumer.
type Handler struct {
	*message.Handler
	// Config starts as the router's, with the handler's name after Name. It can be
	// changed until the handler starts.
	Config core.Config

	router       *Router
	name         string
	subscriber   message.Subscriber
	publishTopic string
	publishes    bool
	pipeline     atomic.Pointer[pipeline]
}

// consumerName is "service.handler" if a consumer can be called that. Watermill
// allows any name, so another keeps the characters that it can, and a hash.
func consumerName(service, handler string) string {
	name := service + "." + handler
	if park.CheckName(name) == nil || park.CheckName(service) != nil {
		return name
	}
	plain := strings.Map(func(r rune) rune {
		if park.CheckName("a"+string(r)) != nil {
			return '_'
		}
		return r
	}, name)
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.80s-%x", plain, sum[:4])
}

// AddMiddleware is [Router.AddMiddleware] for this handler alone.
func (h *Handler) AddMiddleware(ms ...message.HandlerMiddleware) {
	h.router.vet(ms)
	h.Handler.AddMiddleware(ms...)
}

// Status returns the consumer's state, which is zero until the handler starts.
// It does no I/O.
func (h *Handler) Status() core.Status {
	if p := h.pipeline.Load(); p != nil {
		return p.consumer.Status()
	}
	return core.Status{}
}

// pipeline is a handler that has started.
type pipeline struct {
	*Handler
	name      string
	source    *feed.Subscription
	consumer  *core.Consumer
	publisher message.Publisher // with the router's decorators
	warned    sync.Once

	ctx     context.Context // ends when the drain begins
	stop    context.CancelFunc
	drained chan struct{}

	// toRouter is what the router takes for the subscription. If it has subscriber
	// decorators, each attempt's message goes through it. Otherwise only one
	// does, to bring back direct.
	toRouter chan *message.Message
	sending  sync.RWMutex // held to close toRouter
	direct   *route
}

// subscription stands in for a handler's subscriber. The consumer reads the
// real one, which so outlives the router's context and lets handlers drain.
type subscription struct{ *Handler }

func (s subscription) String() string { return structName(s.subscriber) }

func (s subscription) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	p, err := s.start(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("handler %q: %w", s.name, err)
	}
	return p.toRouter, nil
}

// Close is called only when the whole router closes, and perhaps before the
// contexts of its handlers have ended.
func (s subscription) Close() error {
	s.router.stopAll()
	s.router.awaitDrains()
	return s.subscriber.Close()
}

func (h *Handler) start(ctx context.Context, topic string) (*pipeline, error) {
	config := h.Config
	if config.Source != nil {
		return nil, errors.New("Config.Source is set: leave it nil, since the handler's subscriber is the source")
	}
	if err := h.router.admit(h); err != nil {
		return nil, err
	}
	source, err := open(ctx, h.subscriber, topic, config.Concurrency > 1)
	if err != nil {
		return nil, err
	}
	p := &pipeline{
		Handler: h, name: config.Name, source: source, publisher: h.router.wiring.publisher,
		toRouter: make(chan *message.Message), drained: make(chan struct{}),
	}
	config.Source, config.Concurrency = source.Source, cmp.Or(config.Concurrency, source.Concurrency)
	p.consumer, err = core.New(config, p.handle)
	// What is published once a router is running must reach it, also on a Pub/Sub
	// that keeps nothing. One that counts deliveries keeps them, and waits.
	if err == nil && source.Start != nil && !config.Source.Info().CountsDeliveries {
		err = source.Start()
	}
	if err != nil {
		return nil, errors.Join(err, config.Source.Close(ctx))
	}
	p.ctx, p.stop = context.WithCancel(ctx)
	h.pipeline.Store(p)
	go p.run(h.router.wiring.decorated)
	return p, nil
}

func (p *pipeline) run(decorated bool) {
	if !decorated {
		p.direct = p.findRoute()
	}
	if err := p.consumer.Run(p.ctx); err != nil {
		p.router.fail(fmt.Errorf("handler %q: %w", p.Handler.name, err))
	}
	p.stop()
	close(p.drained)
	p.router.awaitDrains()
	p.sending.Lock()
	defer p.sending.Unlock()
	close(p.toRouter) // The router now closes the publisher.
}

func logger(config core.Config) *slog.Logger { return cmp.Or(config.Logger, slog.Default()) }
