// Package feed turns one Watermill subscription into a [transport.Source]. An
// [Adapter] supplies what the Subscriber interface hides about its broker.
package feed

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

var errClosed = fmt.Errorf("watermill: the subscription is closed: %w", transport.ErrFatal)

// Adapter is one subscription to one topic.
type Adapter interface {
	Info() transport.Info
	// Subscribe is called until it has succeeded once.
	Subscribe(ctx context.Context) (<-chan *message.Message, error)
	// Deliver describes a message of the subscription. It returns nil for one
	// that is no longer this process's, having let the subscriber go on.
	Deliver(msg *message.Message) *transport.Delivery
	Ack(d *transport.Delivery)
	Release(d *transport.Delivery)
	Flush(ctx context.Context) error
	// Close calls unsubscribe, which ends Subscribe's context, and hands the
	// unsettled messages back.
	Close(unsubscribe func()) error
	// Decode makes a handler's message, with ctx's values and deadline. m may
	// come from the store, and so from another broker.
	Decode(ctx context.Context, m *transport.Message) (*message.Message, error)
}

// Source reads the subscriber's own channel in Fetch, so that a message passes
// through no goroutine on its way to the consumer.
type Source struct {
	Adapter
	info transport.Info

	ctx     context.Context
	stop    context.CancelFunc
	changed wait.Bell
	closed  func() <-chan error

	starting sync.Mutex
	started  chan error // the outcome of a Subscribe that Fetch is waiting for

	mu       sync.Mutex
	messages <-chan *message.Message
	paused   bool
}

// New returns a subscription that has not started. ctx supplies only values.
func New(ctx context.Context, a Adapter) *Subscription {
	s := &Source{Adapter: a, info: a.Info(), changed: wait.NewBell()}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.closed = sync.OnceValue(func() <-chan error {
		result := make(chan error, 1)
		go func() {
			result <- a.Close(s.stop)
			close(result)
		}()
		return result
	})
	return &Subscription{Source: s.transport(), Decode: a.Decode, Start: s.Start}
}

// transport returns s with the optional interfaces of its adapter.
func (s *Source) transport() transport.Source {
	if log, ok := s.Adapter.(transport.Log); ok {
		return struct {
			*Source
			transport.Log
		}{s, log}
	}
	return s
}

// Start subscribes, unless that is done.
func (s *Source) Start() error {
	s.starting.Lock()
	defer s.starting.Unlock()
	if messages, _ := s.state(); messages != nil {
		return nil
	}
	messages, err := s.Subscribe(s.ctx)
	if err != nil {
		return fmt.Errorf("watermill: subscribe to %q: %w", s.info.Name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages = messages
	return nil
}

func (s *Source) state() (messages <-chan *message.Message, paused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.messages, s.paused
}

// Fetch implements [transport.Source]. A pause leaves the subscriber waiting
// with its next message: a nack would only bring it back with a higher count.
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if s.ctx.Err() != nil {
			return nil, errClosed
		}
		messages, paused := s.state()
		if paused {
			messages = nil
		} else if messages == nil {
			if err := s.awaitStart(ctx); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case msg, open := <-messages:
			if !open {
				return nil, errClosed
			}
			if ds := s.gather(msg, messages, limit); len(ds) > 0 {
				return ds, nil
			}
		case <-s.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// awaitStart returns when ctx ends, which a Subscribe that is dialling does not.
func (s *Source) awaitStart(ctx context.Context) error {
	if s.started == nil {
		started := make(chan error, 1)
		s.started = started
		go func() { started <- s.Start() }()
	}
	select {
	case err := <-s.started:
		s.started = nil
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gather adds to msg the messages that are ready now.
func (s *Source) gather(msg *message.Message, messages <-chan *message.Message, limit int) []*transport.Delivery {
	ds := make([]*transport.Delivery, 0, 4)
	for msg != nil {
		if d := s.Deliver(msg); d != nil {
			ds = append(ds, d)
		}
		if len(ds) >= limit {
			break
		}
		select {
		case msg = <-messages:
		default:
			msg = nil
		}
	}
	return ds
}

// SetIntake implements [transport.Source]. A halted partition of a log needs
// nothing done: its subscriber waits for the unsettled message.
func (s *Source) SetIntake(in transport.Intake) {
	s.mu.Lock()
	s.paused = in.Paused || len(in.Halted) > 0 && !s.info.Positions
	s.mu.Unlock()
	s.changed.Ring()
}

// Close implements [transport.Source].
func (s *Source) Close(ctx context.Context) error {
	defer s.changed.Ring()
	defer s.stop()
	var flushErr error
	if s.ctx.Err() == nil {
		flushErr = s.Flush(ctx)
	}
	select {
	case err := <-s.closed():
		return errors.Join(flushErr, err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AwaitAck returns at once unless msg is acked, and otherwise when its
// subscriber has passed the ack on, which it shows by ending msg's context.
func AwaitAck(ctx context.Context, msg *message.Message) error {
	select {
	case <-msg.Acked():
	default:
		return nil
	}
	select {
	case <-msg.Context().Done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
