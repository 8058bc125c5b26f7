package core_test

import (
	"context"
	"log/slog"
	"strconv"
	"testing"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

// carousel is a source that costs nothing, so that a benchmark sees the engine alone.
type carousel struct {
	deliveries    []*transport.Delivery
	fetched, left int
	acked         int
	stop          func()
}

func (c *carousel) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if c.fetched == c.left {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	at := c.fetched % len(c.deliveries)
	n := min(limit, c.left-c.fetched, len(c.deliveries)-at)
	c.fetched += n
	return c.deliveries[at : at+n], nil
}

func (c *carousel) Ack(*transport.Delivery) {
	if c.acked++; c.acked == c.left {
		c.stop()
	}
}

func (*carousel) Info() transport.Info        { return transport.Info{Ordered: true, StableIDs: true} }
func (*carousel) Release(*transport.Delivery) {}
func (*carousel) Flush(context.Context) error { return nil }
func (*carousel) SetIntake(transport.Intake)  {}
func (*carousel) Close(context.Context) error { return nil }

func BenchmarkEngine(b *testing.B) {
	ctx, stop := context.WithCancel(b.Context())
	src, from := &carousel{left: b.N, stop: stop}, transport.NewPartition("p")
	for i := range 10_000 {
		key := strconv.Itoa(i)
		src.deliveries = append(src.deliveries, &transport.Delivery{From: from, ID: key, Key: []byte(key), Body: make([]byte, 200)})
	}
	c, err := core.New(core.Config{Name: "bench", Source: src, Store: memstore.New(), Logger: slog.New(slog.DiscardHandler)},
		func(context.Context, *core.Message) error { return nil })
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	b.ResetTimer()
	if err := c.Run(ctx); err != nil {
		b.Fatal(err)
	}
}
