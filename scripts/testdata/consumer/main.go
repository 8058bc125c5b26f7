// A user's program, which scripts/install-check builds outside the checkout.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/redisstore"
	"github.com/bezoar-go/bezoar/transport/kafka"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	source, err := kafka.OpenSource(ctx, os.Getenv("KAFKA_URL"))
	if err != nil {
		return err
	}
	store, err := redisstore.Open(ctx, os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	defer store.Close()
	consumer, err := core.New(core.Config{Name: "billing", Source: source, Store: store}, func(_ context.Context, m *core.Message) error {
		log.Println("handled", m.ID)
		return nil
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}
