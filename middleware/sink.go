package middleware

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// KeyMetadata is the metadata in which a [Sink] puts a message's key.
const KeyMetadata = "_bezoar_key"

// SinkConfig is what you know about a publisher. The zero value claims nothing.
type SinkConfig struct {
	// Confirmed: Publish returns nil only once the broker has routed and stored
	// the message. A consumer refuses a DLQ without it.
	Confirmed bool
	// TooLarge reports whether an error of Publish means that the message can
	// never fit. A DLQ then gets the record's ID in its place.
	TooLarge func(error) bool
}

// Sink publishes to one topic of a Watermill publisher. It implements
// [transport.Sink].
//
// Metadata keeps one string for each header name. A publisher with the
// Marshaler of wmkafka or wmamqp sends the exact key and headers instead.
type Sink struct {
	pub    message.Publisher
	topic  string
	config SinkConfig
	closed atomic.Bool
}

// NewSink returns a sink. Closing it leaves pub open.
func NewSink(pub message.Publisher, topic string, config SinkConfig) *Sink {
	return &Sink{pub: pub, topic: topic, config: config}
}

// Lossy says why a message may be lost after Send has returned nil, or is empty.
func (s *Sink) Lossy() string {
	if s.config.Confirmed {
		return ""
	}
	return "a Watermill publisher need not wait for its broker: turn its confirms on, and set SinkConfig.Confirmed"
}

// Send implements [transport.Sink]. If ctx ends first, a message may still arrive.
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	if s.pub == nil || s.closed.Load() {
		return errors.New("watermill: the sink is closed, or has no publisher")
	}
	errs := make([]error, len(ms))
	failed := map[string]bool{}
	for i, m := range ms {
		if m.Key != nil && failed[string(m.Key)] {
			errs[i] = errors.New("watermill: not sent, since an earlier message of its key failed")
		} else if errs[i] = s.publish(ctx, m.Clone()); errs[i] != nil && m.Key != nil {
			failed[string(m.Key)] = true
		}
	}
	return transport.NewSendError(errs)
}

func (s *Sink) publish(ctx context.Context, m transport.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	msg := feed.Plain(feed.WithOriginal(ctx, &m), &m)
	if msg.UUID == "" {
		msg.UUID = m.ID
	}
	if m.Key != nil {
		msg.Metadata[KeyMetadata] = string(m.Key)
	}
	return wait.For(ctx, func() error {
		switch err := s.pub.Publish(s.topic, msg); {
		case err == nil:
			return nil
		case errors.Is(err, transport.ErrTooLarge) || s.config.TooLarge != nil && s.config.TooLarge(err):
			return fmt.Errorf("watermill: publish to %q: %w", s.topic, transport.ErrTooLarge)
		default:
			return &publishError{s.topic, err}
		}
	})
}

// Close implements [transport.Sink].
func (s *Sink) Close(context.Context) error {
	s.closed.Store(true)
	return nil
}

// publishError leaves out the cause's text, in which publishers quote the message.
type publishError struct {
	topic string
	cause error
}

func (e *publishError) Error() string {
	return fmt.Sprintf("watermill: publish to %q failed (%s, %s)", e.topic, failure.Classify(e.cause), failure.TypeOf(e.cause))
}

func (e *publishError) Unwrap() error { return e.cause }
