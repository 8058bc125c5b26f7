package memory_test

import (
	"context"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestConformance(t *testing.T) {
	for _, cfg := range []memory.Config{
		{Family: memory.Log, Partitions: 3},
		{Family: memory.Queue, DeliveryLimit: 20, HoldTime: 30 * time.Minute},
		{Family: memory.FIFO, DeliveryLimit: 10, HoldTime: 11 * time.Hour, Visibility: 3 * time.Second},
	} {
		cfg.MaxBytes, cfg.AckDelay = 1<<16, 100*time.Millisecond
		t.Run(string(cfg.Family), func(t *testing.T) {
			conformance.Transport(t, func(*testing.T) conformance.Harness {
				b := memory.New()
				return conformance.Harness{
					Create: func(_ *testing.T, name string) error {
						b.Create(name, cfg)
						return nil
					},
					Source: func(_ context.Context, name string) (transport.Source, error) {
						return b.Topic(name).Source("group").Transport(), nil
					},
					Sink:         func(_ context.Context, name string) (transport.Sink, error) { return b.Sink(name), nil },
					Crash:        func(s transport.Source) { s.(interface{ Crash() }).Crash() },
					TypedHeaders: []transport.Header{{Key: "count", Value: []byte("7"), Type: "memory.int"}},
					MaxBytes:     cfg.MaxBytes + 1,
					FakeTime:     true,
				}
			})
		})
	}
}
