// Mixed takes orders from Kafka and refunds from SQS, and holds the bad
// messages of both in one store.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store"
)

type payment struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

// Validate is called by core.JSON.
func (p payment) Validate() error {
	if p.Cents <= 0 {
		return errors.New("the amount is not positive")
	}
	return nil
}

func charge(_ context.Context, _ *core.Message, p payment) error {
	fmt.Println("charged", p.ID)
	return nil
}

func refund(_ context.Context, _ *core.Message, p payment) error {
	fmt.Println("refunded", p.ID)
	return nil
}

// consume is the same for every broker.
func consume(ctx context.Context, st store.Store, name, url string, handle core.Handler) error {
	src, err := connect.Source(ctx, url)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	consumer, err := core.New(core.Config{Name: name, Source: src, Store: st}, handle)
	if err != nil {
		return errors.Join(err, src.Close(ctx))
	}
	return consumer.Run(ctx)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	orders := cmp.Or(os.Getenv("ORDERS_URL"), "kafka://localhost:9092/orders?group=billing")
	refunds := cmp.Or(os.Getenv("REFUNDS_URL"), "sqs://refunds.fifo?region=us-east-1&endpoint=http://localhost:5000")

	st, err := connect.Store(ctx, cmp.Or(os.Getenv("STORE_URL"), "sqlite:bezoar.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()

	consumers, ctx := errgroup.WithContext(ctx)
	consumers.Go(func() error { return consume(ctx, st, "orders", orders, core.JSON(charge)) })
	consumers.Go(func() error { return consume(ctx, st, "refunds", refunds, core.JSON(refund)) })
	if err := consumers.Wait(); err != nil {
		log.Fatal(err)
	}
}
