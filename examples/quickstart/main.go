// Quickstart bills the orders on a Kafka topic, and holds the bad ones in Redis.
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

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/redisstore"
	"github.com/bezoar-go/bezoar/transport/kafka"
)

type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

func charge(_ context.Context, _ *core.Message, o order) error {
	if o.Cents <= 0 {
		return core.Invalid(errors.New("the amount is not positive"))
	}
	fmt.Println("charged", o.ID)
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	src, err := kafka.OpenSource(ctx, cmp.Or(os.Getenv("KAFKA_URL"), "kafka://localhost:9092/orders?group=billing"))
	if err != nil {
		log.Fatal(err)
	}
	st, err := redisstore.Open(ctx, cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()

	consumer, err := core.New(core.Config{Name: src.Info().Group, Source: src, Store: st}, core.JSON(charge))
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
