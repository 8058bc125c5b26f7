package feed

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/transport"
)

// Opener is a Subscriber that opens its own subscriptions.
type Opener interface {
	// Open takes no message yet. If concurrent, the user has asked for more than
	// one at a time.
	Open(ctx context.Context, topic string, concurrent bool) (*Subscription, error)
}

// Subscription is one topic of a subscriber.
type Subscription struct {
	Source transport.Source
	// Decode is [Adapter.Decode].
	Decode func(ctx context.Context, m *transport.Message) (*message.Message, error)
	// Start, if set, subscribes ahead of the first Fetch.
	Start func() error
	// Concurrency, if set, is the default for a router's handler.
	Concurrency int
}
