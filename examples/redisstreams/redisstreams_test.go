package redisstreams_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/examples/redisstreams"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	client := dial(t)
	conformance.Transport(t, func(*testing.T) conformance.Harness {
		return conformance.Harness{
			Create: func(t *testing.T, name string) error { return create(t, client, name) },
			Source: func(ctx context.Context, name string) (transport.Source, error) {
				return redisstreams.NewSource(ctx, client, config(name))
			},
			Sink: func(_ context.Context, name string) (transport.Sink, error) {
				return redisstreams.NewSink(client, config(name)), nil
			},
			MaxBytes: 200_000,
		}
	})
}

func config(name string) redisstreams.Config {
	return redisstreams.Config{Stream: name, Group: "test", Lease: 3 * time.Second, MaxBytes: 100_000}
}

func dial(t *testing.T) *redis.Client {
	opts, err := redis.ParseURL(testenv.Redis(t))
	must(t, err)
	client := redis.NewClient(opts)
	t.Cleanup(func() { client.Close() })
	return client
}

func create(t *testing.T, client *redis.Client, name string) error {
	t.Cleanup(func() { client.Del(context.Background(), name, "{"+name+"}:test:epoch") })
	return client.XGroupCreateMkStream(t.Context(), name, "test", "0").Err()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The suite cannot take a lease away or trim a stream.
func TestAfterALostLease(t *testing.T) {
	t.Parallel()
	client, name := dial(t), testenv.Name(t)
	must(t, create(t, client, name))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	trimmed, err := client.XAdd(ctx, &redis.XAddArgs{Stream: name, Values: []string{"body", "one"}}).Result()
	must(t, err)
	must(t, client.XAdd(ctx, &redis.XAddArgs{Stream: name, Values: []string{"body", "two", "trace", "abc"}}).Err())
	src, err := redisstreams.NewSource(ctx, client, config(name))
	must(t, err)
	defer src.Close(ctx)
	first, err := src.Fetch(ctx, 2)
	must(t, err)

	must(t, errors.Join(client.Del(ctx, "{"+name+"}:test:lease").Err(), client.XDel(ctx, name, trimmed).Err()))
	src.Ack(first[1])
	testenv.Eventually(t, "the revocation", first[1].From.Revoked)

	again, err := src.Fetch(ctx, 2)
	must(t, err)
	if len(again) != 2 {
		t.Fatalf("%d entries came again, want 2: an ack without the lease must not count", len(again))
	}
	if again[0].Fault == nil {
		t.Error("a deleted entry came without a fault")
	}
	d := again[1]
	if trace, _ := d.Header("trace"); string(d.Body) != "two" || string(trace) != "abc" || d.Count != 2 || d.From.Epoch <= first[1].From.Epoch {
		t.Errorf("the entry came again as %+v", d)
	}
}

func TestSendConfirmsNothingWithoutAConnection(t *testing.T) {
	t.Parallel()
	errDown := errors.New("down")
	client := redis.NewClient(&redis.Options{
		MaxRetries: -1, DialerRetries: 1,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errDown },
	})
	defer client.Close()
	if err := redisstreams.NewSink(client, config("orders")).Send(t.Context(), &transport.Message{}); !errors.Is(err, errDown) {
		t.Errorf("Send gave %v, want the dialer's error", err)
	}
}
