// Package connect opens a source, sink or store by the scheme of its URL, for
// programs that choose at run time.
//
// It compiles every driver's client. A program that knows its broker and store
// can import those drivers instead, and call their Open functions.
package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/redisstore"
	"github.com/bezoar-go/bezoar/store/sqlstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/kafka/mskiam"
	"github.com/bezoar-go/bezoar/transport/rabbitmq"
	"github.com/bezoar-go/bezoar/transport/sqs"
)

const (
	brokerSchemes = "kafka://, amqp://, amqps:// or sqs://"
	storeSchemes  = "redis://, rediss://, postgres://, postgresql:// or sqlite:"
)

// Source opens the topics or queue that a kafka, amqp, amqps or sqs URL names.
func Source(ctx context.Context, url string) (transport.Source, error) {
	b, ok := brokerFor(url)
	if !ok {
		return nil, wrongScheme(url, "source", brokerSchemes)
	}
	return b.source(ctx, url)
}

// Sink opens the destination that a kafka, amqp, amqps or sqs URL names.
func Sink(ctx context.Context, url string) (transport.Sink, error) {
	b, ok := brokerFor(url)
	if !ok {
		return nil, wrongScheme(url, "destination", brokerSchemes)
	}
	return b.sink(ctx, url)
}

// Browse calls fn for each message of the topics or queue that a URL names, and
// leaves the messages there. Each driver's Browse says what it can reach.
func Browse(ctx context.Context, url string, fn func(*transport.Message) error) error {
	b, ok := brokerFor(url)
	if !ok {
		return wrongScheme(url, "source", brokerSchemes)
	}
	return b.browse(ctx, url, fn)
}

// Drain calls keep with each batch of the messages in the queue that an amqp,
// amqps or sqs URL names, and removes a batch once keep has returned nil.
func Drain(ctx context.Context, url string, keep func([]*transport.Message) error) error {
	if err := CheckDrain(url); err != nil {
		return err
	}
	b, _ := brokerFor(url)
	return b.drain(ctx, url, keep)
}

// CheckDrain says why Drain would refuse a URL's scheme. It does no I/O.
func CheckDrain(url string) error {
	switch b, ok := brokerFor(url); {
	case !ok:
		return wrongScheme(url, "source", brokerSchemes)
	case b.drain == nil:
		return errors.New("a Kafka topic's records are shared by all its readers, and leave only by its retention or by deleting the topic")
	}
	return nil
}

// Store opens the store that a redis, rediss, postgres, postgresql or sqlite
// URL names.
func Store(ctx context.Context, url string) (store.Store, error) {
	open, ok := storeFor(url)
	if !ok {
		return nil, wrongScheme(url, "store", storeSchemes)
	}
	return open(ctx, url)
}

type opener[T any] func(ctx context.Context, url string) (T, error)

type broker struct {
	source opener[transport.Source]
	sink   opener[transport.Sink]
	browse func(context.Context, string, func(*transport.Message) error) error
	drain  func(context.Context, string, func([]*transport.Message) error) error
}

func brokerFor(url string) (broker, bool) {
	switch dsn.Scheme(url) {
	case "kafka":
		// This opener takes every Kafka URL, and also sasl=aws-msk-iam.
		k := mskiam.Opener()
		return broker{as[transport.Source](k.OpenSource), as[transport.Sink](k.OpenSink), k.Browse, nil}, true
	case "amqp", "amqps":
		return broker{as[transport.Source](rabbitmq.OpenSource), as[transport.Sink](rabbitmq.OpenSink), rabbitmq.Browse, rabbitmq.Drain}, true
	case "sqs":
		return broker{as[transport.Source](sqs.OpenSource), as[transport.Sink](sqs.OpenSink), sqs.Browse, sqs.Drain}, true
	}
	return broker{}, false
}

func storeFor(url string) (opener[store.Store], bool) {
	switch dsn.Scheme(url) {
	case "redis", "rediss":
		return as[store.Store](redisstore.Open), true
	case "postgres", "postgresql", "sqlite":
		return as[store.Store](sqlstore.Open), true
	}
	return nil, false
}

// as widens a driver's result to the interface I, which T must implement. On an
// error the interface is nil, rather than holding a nil pointer.
func as[I, T any](open func(context.Context, string) (T, error)) opener[I] {
	return func(ctx context.Context, url string) (I, error) {
		opened, err := open(ctx, url)
		if err != nil {
			var none I
			return none, err
		}
		return any(opened).(I), nil
	}
}

// wrongScheme quotes only a scheme that it knows: in "user:password@host" what
// looks like one is a part of the credentials.
func wrongScheme(url, role, want string) error {
	what := "the URL has no scheme that Bezoar knows"
	if _, ok := brokerFor(url); ok {
		what = fmt.Sprintf("the scheme %s is for a broker, not a %s", dsn.Scheme(url), role)
	} else if _, ok := storeFor(url); ok {
		what = fmt.Sprintf("the scheme %s is for a store, not a %s", dsn.Scheme(url), role)
	}
	return fmt.Errorf("%s; a %s's URL starts with %s", what, role, want)
}
