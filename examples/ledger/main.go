// Ledger posts deposits and withdrawals from two Kafka topics to PostgreSQL,
// which also holds the messages that fail.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/sqlstore"
	"github.com/bezoar-go/bezoar/transport/kafka"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	brokers := cmp.Or(os.Getenv("KAFKA_BROKERS"), "localhost:9092")
	database := cmp.Or(os.Getenv("DATABASE_URL"), "postgres://postgres@localhost:5432/postgres")
	bank := cmp.Or(os.Getenv("BANK"), "bank")

	db, err := pgxpool.New(ctx, database)
	if err != nil {
		return err
	}
	defer db.Close()
	// The store has connections of its own, so that busy handlers cannot starve it.
	st, err := sqlstore.Open(ctx, database)
	if err != nil {
		return err
	}
	defer st.Close()
	src, err := kafka.OpenSource(ctx, fmt.Sprintf("kafka://%s/%[2]s.deposits,%[2]s.withdrawals?group=%[2]s&session_timeout=6s", brokers, bank))
	if err != nil {
		return err
	}

	l := ledger{db}
	byTopic := map[string]core.Handler{
		bank + ".deposits":    core.Decode(unmarshal, l.deposit),
		bank + ".withdrawals": core.Decode(unmarshal, l.withdraw),
	}
	consumer, err := core.New(core.Config{Name: "ledger", Source: src, Store: st}, func(ctx context.Context, m *core.Message) error {
		return byTopic[m.Topic](ctx, m)
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}
