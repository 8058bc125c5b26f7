// Package middleware puts Bezoar's pipeline around the handlers of a Watermill
// router, in place of Retry, PoisonQueue and Recoverer. It also makes any
// Watermill subscriber a source, and any publisher a sink.
//
// The subpackages wmkafka and wmamqp supply what the subscribers of
// watermill-kafka and watermill-amqp hide. See docs/watermill.md.
package middleware

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/core"
)

// Router is a Watermill router whose outermost middleware is Bezoar. Each
// handler is one [core.Consumer], and everything else that is added to the
// router runs inside each attempt, so a replay gets it too.
type Router struct {
	*message.Router
	config core.Config

	// The router wires one handler at a time, under its own lock: it decorates
	// the publisher, then the subscriber, and then subscribes.
	wiring struct {
		publisher message.Publisher
		innermost message.Subscriber
		decorated bool
	}

	mu       sync.Mutex
	stop     context.CancelFunc // set by Run
	handlers map[string]*Handler
	errs     []error
}

// NewRouter is [message.NewRouter] with a config for its handlers' consumers.
// Name is the service's: a handler's consumer is called "Name.handler". Store
// is required, and Source must be nil.
func NewRouter(routerConfig message.RouterConfig, logger watermill.LoggerAdapter, config core.Config) (*Router, error) {
	switch {
	case config.Name == "":
		return nil, errors.New("Config.Name is empty: name the service, so that its handlers share no held messages with another's")
	case config.Store == nil:
		return nil, errors.New("Config.Store is nil: open one with a store driver or with connect.Store")
	}
	router, err := message.NewRouter(routerConfig, logger)
	if err != nil {
		return nil, err
	}
	if config.DrainTimeout == 0 {
		config.DrainTimeout = routerConfig.CloseTimeout * 5 / 6
	}
	r := &Router{Router: router, config: config, handlers: map[string]*Handler{}}
	router.AddMiddleware(intercept)
	// The first publisher decorator is the outermost, and the first subscriber
	// decorator the innermost.
	router.AddPublisherDecorators(func(pub message.Publisher) (message.Publisher, error) {
		r.wiring.publisher = pub
		return pub, nil
	})
	router.AddSubscriberDecorators(func(sub message.Subscriber) (message.Subscriber, error) {
		r.wiring.innermost = sub
		return sub, nil
	})
	return r, nil
}

// AddMiddleware adds middleware that runs inside each attempt. If one is
// Watermill's PoisonQueue, Run refuses to start.
func (r *Router) AddMiddleware(ms ...message.HandlerMiddleware) {
	r.vet(ms)
	r.Router.AddMiddleware(ms...)
}

// AddSubscriberDecorators adds decorators that see each attempt's message.
func (r *Router) AddSubscriberDecorators(decorators ...message.SubscriberDecorator) {
	r.Router.AddSubscriberDecorators(decorators...)
	r.Router.AddSubscriberDecorators(func(sub message.Subscriber) (message.Subscriber, error) {
		r.wiring.decorated = sub != r.wiring.innermost
		return sub, nil
	})
}

func (r *Router) vet(ms []message.HandlerMiddleware) {
	for _, m := range ms {
		f := runtime.FuncForPC(reflect.ValueOf(m).Pointer())
		if f != nil && strings.Contains(f.Name(), "watermill/message/router/middleware.poisonQueue") {
			r.fail(errPoisonQueue)
		}
	}
}

// AddHandler is [message.Router.AddHandler]. The outputs are published inside
// the attempt, and a failure to publish them is transient.
func (r *Router) AddHandler(name, subscribeTopic string, sub message.Subscriber, publishTopic string, pub message.Publisher, handle message.HandlerFunc) *Handler {
	h := &Handler{Config: r.config, router: r, name: name, subscriber: sub, publishTopic: publishTopic, publishes: pub != nil}
	h.Config.Name = consumerName(r.config.Name, name)
	if pub == nil {
		h.Handler = r.Router.AddConsumerHandler(name, subscribeTopic, subscription{h}, func(msg *message.Message) error {
			outputs, err := witness(handle, msg)
			if err == nil && len(outputs) > 0 {
				return message.ErrOutputInNoPublisherHandler
			}
			return err
		})
	} else {
		h.Handler = r.Router.AddHandler(name, subscribeTopic, subscription{h}, publishTopic, pub, func(msg *message.Message) ([]*message.Message, error) {
			return witness(handle, msg)
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handlers[name] = h
	return h
}

// AddConsumerHandler is [message.Router.AddConsumerHandler].
func (r *Router) AddConsumerHandler(name, topic string, sub message.Subscriber, handle message.NoPublishHandlerFunc) *Handler {
	return r.AddHandler(name, topic, sub, "", nil, func(msg *message.Message) ([]*message.Message, error) { return nil, handle(msg) })
}

// AddNoPublisherHandler is Watermill's older name for AddConsumerHandler.
func (r *Router) AddNoPublisherHandler(name, topic string, sub message.Subscriber, handle message.NoPublishHandlerFunc) *Handler {
	return r.AddConsumerHandler(name, topic, sub, handle)
}

// Run is [message.Router.Run]. It returns once every consumer has drained. If
// one cannot continue, Run stops the others and returns its error.
func (r *Router) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r.mu.Lock()
	again, refused := r.stop != nil, errors.Join(r.errs...)
	if !again {
		r.stop = stop
	}
	r.mu.Unlock()
	if again {
		return errors.New("router is already running")
	} else if refused != nil {
		return refused
	}
	// The last plugin sees whatever the others have added.
	r.AddPlugin(r.finishWiring)
	err := r.Router.Run(ctx)
	stop()
	r.awaitDrains()
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(append(r.errs, err)...)
}

func (r *Router) finishWiring(router *message.Router) error {
	r.AddSubscriberDecorators()
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range router.Handlers() {
		if r.handlers[name] == nil {
			logger(r.config).Warn("a handler was added to the embedded router, so Bezoar does not protect it", "handler", name)
		}
	}
	return nil
}

// Status returns the state of each handler's consumer, by the handler's name.
// It does no I/O.
func (r *Router) Status() map[string]core.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[string]core.Status, len(r.handlers))
	for name, h := range r.handlers {
		all[name] = h.Status()
	}
	return all
}

func (r *Router) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
	if r.stop != nil {
		r.stop()
	}
}

// admit says whether h may start.
func (r *Router) admit(h *Handler) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil {
		return errors.New("the embedded router was run, which would hide a consumer's failure: call Run on the middleware.Router")
	}
	for _, other := range r.handlers {
		if p := other.pipeline.Load(); other != h && p != nil && p.name == h.Config.Name && p.ctx.Err() == nil {
			return fmt.Errorf("it shares the consumer name %q with handler %q, and each would replay the other's messages: give each its own Config.Name", p.name, other.name)
		}
	}
	return nil
}

// stopAll holds the lock, so that awaitDrains sees every handler stopping or none.
func (r *Router) stopAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, h := range r.handlers {
		if p := h.pipeline.Load(); p != nil {
			p.stop()
		}
	}
}

// awaitDrains waits for the handlers that are stopping. They may share a
// subscriber or a publisher, which must stay open until the last has drained.
func (r *Router) awaitDrains() {
	r.mu.Lock()
	handlers := slices.Collect(maps.Values(r.handlers))
	r.mu.Unlock()
	for _, h := range handlers {
		if p := h.pipeline.Load(); p != nil && p.ctx.Err() != nil {
			<-p.drained
		}
	}
}
