package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/handlers"
)

// workerConfig is what the demo tells its child, as JSON on standard input.
type workerConfig struct {
	Source, DLQ, Store, Ledger string
	// Orders: the messages are the demo's own, and not a user's file.
	Orders bool
	// Fixed: this is the release that copes with the bad messages.
	Fixed bool
}

// Worker is the demo's child process: an ordinary consumer. It stops when its
// input closes, so it cannot outlive the demo.
func Worker(ctx context.Context, stdin io.Reader, stderr io.Writer) error {
	var cfg workerConfig
	if err := json.NewDecoder(stdin).Decode(&cfg); err != nil {
		return fmt.Errorf("only the demo starts its worker: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		stop()
	}()
	// The killer should not take a gigabyte with it.
	debug.SetMaxStack(8 << 20)

	st, err := connect.Store(ctx, cfg.Store)
	if err != nil {
		return err
	}
	defer st.Close()
	dlq, err := connect.Sink(ctx, cfg.DLQ)
	if err != nil {
		return err
	}
	defer dlq.Close(ctx)
	src, err := connect.Source(ctx, cfg.Source)
	if err != nil {
		return err
	}
	consumer, err := core.New(core.Config{
		Name: consumerName, Owner: "payments", Source: src, Store: st, DLQ: dlq,
		Logger: slog.New(slog.NewTextHandler(stderr, nil)),
	}, newBilling(cfg).handler())
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}

// billing is the service that the demo protects.
type billing struct {
	workerConfig
	client *http.Client
}

func newBilling(cfg workerConfig) billing {
	return billing{cfg, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}}
}

func (b billing) handler() core.Handler {
	switch {
	case !b.Orders && b.Fixed:
		return b.book
	case !b.Orders:
		return core.JSON(func(ctx context.Context, m *core.Message, _ json.RawMessage) error { return b.book(ctx, m) })
	case b.Fixed:
		return core.JSON(charge[typedCents](b))
	}
	return core.JSON(charge[int](b))
}

type order[Cents ~int] struct {
	Cents  Cents  `json:"cents"`
	Coupon string `json:"coupon"`
}

// typedCents also reads an amount as a person would type it: "12.50".
type typedCents int

func (c *typedCents) UnmarshalJSON(text []byte) error {
	n, err := strconv.Atoi(strings.NewReplacer(`"`, "", ".", "").Replace(string(text)))
	*c = typedCents(n)
	return err
}

func charge[Cents ~int](b billing) func(context.Context, *core.Message, order[Cents]) error {
	return func(ctx context.Context, m *core.Message, o order[Cents]) error {
		if b.discount(o.Coupon, 0) > int(o.Cents) {
			return core.Invalid(fmt.Errorf("coupon %q is worth more than the order", o.Coupon))
		}
		return b.book(ctx, m)
	}
}

// discount adds up a coupon and the one that it includes. The killer's coupon
// includes itself, and Go cannot recover from a stack overflow.
func (b billing) discount(coupon string, depth int) int {
	if coupon == "" || b.Fixed && depth > 3 {
		return 0
	}
	included := ""
	if coupon == killerCoupon {
		included = coupon
	}
	return 100 + b.discount(included, depth+1)
}

// book tells the ledger that a message has been handled.
func (b billing) book(ctx context.Context, m *core.Message) error {
	number, _ := m.Header(numberHeader)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, b.Ledger+"/"+string(number), nil)
	if err != nil {
		return err
	}
	resp, err := b.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return handlers.CheckResponse(resp)
}
