// A Watermill service that turns orders into invoices.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
)

func invoice(msg *message.Message) ([]*message.Message, error) {
	var order struct {
		ID    string `json:"id"`
		Cents int    `json:"cents"`
	}
	if err := json.Unmarshal(msg.Payload, &order); err != nil {
		return nil, err
	}
	if order.Cents <= 0 {
		return nil, errors.New("the amount is not positive")
	}
	return []*message.Message{message.NewMessage(watermill.NewUUID(), []byte(order.ID))}, nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	brokers := strings.Split(cmp.Or(os.Getenv("KAFKA_BROKERS"), "localhost:9092"), ",")
	shop := cmp.Or(os.Getenv("SHOP"), "shop")
	logger := watermill.NewStdLogger(false, false)

	client := kafka.DefaultSaramaSyncPublisherConfig()
	client.Version, client.Consumer.Offsets.Initial = sarama.V2_8_0_0, sarama.OffsetOldest
	subscriberConfig := kafka.SubscriberConfig{Brokers: brokers, ConsumerGroup: shop, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: client}

	pub := must(kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: client}, logger))
	sub := must(kafka.NewSubscriber(subscriberConfig, logger))
	router := must(message.NewRouter(message.RouterConfig{}, logger))
	retry := middleware.Retry{MaxRetries: 3, InitialInterval: 100 * time.Millisecond}
	router.AddMiddleware(must(middleware.PoisonQueue(pub, shop+".poison")), retry.Middleware, middleware.Recoverer)

	router.AddHandler("billing", shop+".orders", sub, shop+".invoices", pub, invoice)
	if err := router.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
