package middleware

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
)

const (
	routerPackage = "github.com/ThreeDotsLabs/watermill/message"
	// poisonReason is the metadata that PoisonQueue sets on what it diverts.
	poisonReason = "reason_poisoned"
)

var (
	errPoisonQueue = errors.New("the PoisonQueue middleware hides failures, so later messages of a key would overtake a bad one: remove it, and set Config.DLQ for a copy of each quarantined message")
	errNacked      = errors.New("the handler nacked the message")
	errPanicked    = errors.New("the handler panicked")
	errDropped     = errors.New("a subscriber decorator nacked the message")
	// errFailed is all that the router hears of a failure. It logs every error
	// but a cancellation.
	errFailed = fmt.Errorf("the attempt failed, and Bezoar has the message: %w", context.Canceled)
)

// named is a context with the names that a router gives to a handler's
// messages: those of the handler, its topics, its subscriber and its publisher.
type named struct {
	context.Context
	names context.Context // nil if there are none
}

func (n named) Value(key any) any {
	if t := reflect.TypeOf(key); n.names != nil && t != nil && t.Kind() == reflect.String && t.PkgPath() == routerPackage {
		return n.names.Value(key)
	}
	return n.Context.Value(key)
}

// attempt is the context of one message made for the handler.
type attempt struct {
	named
	original *core.Message
	arrived  chan *route // set if the message goes through the router
	taken    atomic.Bool
	failure  atomic.Pointer[error]
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.named.Value(key)
}

func attemptOf(msg *message.Message) *attempt {
	a, _ := msg.Context().Value(attemptKey{}).(*attempt)
	return a
}

// Original returns the message that a handler's msg was made from: its key,
// position, exact headers and an ID that is the same on replay. It is the
// attempt's own copy, and nil outside a [Router]'s handler.
func Original(msg *message.Message) *core.Message {
	if a := attemptOf(msg); a != nil {
		return a.original
	}
	return nil
}

// route is a message that has reached the outermost middleware.
type route struct {
	msg   *message.Message
	chain message.HandlerFunc // all other middleware, and the handler
	names context.Context
	done  chan error
}

// intercept hands the chain to the attempt that sent the message, which runs it
// on the consumer's goroutine. Panics, Goexit and deadlines are so the consumer's.
func intercept(chain message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		a := attemptOf(msg)
		// A publisher may pass an attempt's context on to another handler's message.
		if a == nil || a.arrived == nil || a.taken.Swap(true) {
			return chain(msg)
		}
		r := &route{msg: msg, chain: chain, names: msg.Context(), done: make(chan error, 1)}
		select {
		case a.arrived <- r:
			return nil, <-r.done
		case <-a.Done():
			return nil, errFailed
		}
	}
}

// findRoute sends the router an empty message that goes no further than
// intercept, so that a replay needs no live message before it.
func (p *pipeline) findRoute() *route {
	a := &attempt{Context: context.Background(), arrived: make(chan *route)}
	p.toRouter <- message.NewMessageWithContext(a, "", nil)
	r := <-a.arrived
	r.done <- nil
	return r
}

// handle is the consumer's handler.
func (p *pipeline) handle(ctx context.Context, m *core.Message) error {
	a := &attempt{Context: ctx, original: m}
	if p.direct != nil {
		a.names = p.direct.names
	} else {
		a.arrived = make(chan *route)
	}
	msg, err := p.source.Decode(a, m)
	switch {
	case err != nil:
		return failure.FromDecoder(err)
	case msg == nil:
		return core.Malformed(errors.New("the unmarshaler returned no message"))
	case p.direct != nil:
		return p.call(a, p.direct, msg)
	}
	return p.callDecorated(a, msg)
}

// callDecorated takes msg through the router's subscriber decorators.
func (p *pipeline) callDecorated(a *attempt, msg *message.Message) error {
	if err := p.send(a, msg); err != nil {
		return err
	}
	select {
	case r := <-a.arrived:
		outcome := errFailed
		defer func() { r.done <- outcome }()
		err := p.call(a, r, r.msg)
		if err == nil {
			outcome = nil
		}
		return err
	case <-msg.Acked(): // A decorator has filtered it out.
		return nil
	case <-msg.Nacked():
		return errDropped
	case <-a.Done():
		return a.Err()
	}
}

func (p *pipeline) send(ctx context.Context, msg *message.Message) error {
	p.sending.RLock()
	defer p.sending.RUnlock()
	select {
	case <-p.drained: // Only an abandoned attempt comes so late.
		return context.Canceled
	default:
	}
	select {
	case p.toRouter <- msg:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// call runs the chain and publishes its outputs. An Ack on msg counts for
// nothing, since only the chain's result says that the work is done.
func (p *pipeline) call(a *attempt, r *route, msg *message.Message) error {
	reason := msg.Metadata[poisonReason]
	outputs, err := r.chain(msg)
	if err == nil {
		err = p.hidden(a, msg, reason)
	}
	if err != nil || len(outputs) == 0 {
		return err
	}
	if !p.publishes {
		return message.ErrOutputInNoPublisherHandler
	}
	// An attempt that was given up runs again, here or elsewhere, and publishes then.
	if err := a.Err(); err != nil {
		return err
	}
	for _, out := range outputs {
		out.SetContext(named{out.Context(), r.names})
	}
	if err := p.publisher.Publish(p.publishTopic, outputs...); err != nil {
		return core.Transient(fmt.Errorf("publish to %q: %w", p.publishTopic, err))
	}
	return nil
}

// hidden returns a failure that the chain did not: a nack, or one that a
// PoisonQueue has swallowed. That one was wrapped, or Run would have refused it.
func (p *pipeline) hidden(a *attempt, msg *message.Message, oldReason string) error {
	select {
	case <-msg.Nacked():
		return errNacked
	default:
	}
	reason, swallowed := msg.Metadata[poisonReason], a.failure.Load()
	if reason == "" || reason == oldReason && swallowed == nil {
		return nil
	}
	p.warned.Do(func() { logger(p.Config).Error(errPoisonQueue.Error(), "consumer", p.name) })
	if swallowed != nil && swallowed != &errPanicked {
		return *swallowed
	}
	return errors.New(reason)
}

// witness calls the user's handler, and notes how its latest call ended.
func witness(handle message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	a := attemptOf(msg)
	if a == nil {
		return handle(msg)
	}
	a.failure.Store(&errPanicked)
	outputs, err := handle(msg)
	if err == nil {
		a.failure.Store(nil)
	} else {
		a.failure.Store(new(err))
	}
	return outputs, err
}
