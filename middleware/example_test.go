package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/middleware"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func ExampleNewRouter() {
	bus := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	byCustomer := middleware.Describe(bus, middleware.Traits{
		Key: func(msg *message.Message) []byte { return []byte(msg.Metadata["customer"]) },
	})
	router, err := middleware.NewRouter(message.RouterConfig{}, nil, core.Config{
		Name: "shop", Store: memstore.New(), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	billing := router.AddConsumerHandler("billing", "orders", byCustomer, func(msg *message.Message) error {
		if string(msg.Payload) == "-5" {
			return core.Invalid(errors.New("the amount is negative"))
		}
		fmt.Printf("charged %s %s\n", msg.Metadata["customer"], msg.Payload)
		return nil
	})

	go func() {
		defer router.Close()
		<-router.Running()
		for _, order := range [][2]string{{"acme", "-5"}, {"acme", "20"}, {"globex", "30"}} {
			msg := message.NewMessage("", []byte(order[1]))
			msg.Metadata["customer"] = order[0]
			if err := bus.Publish("orders", msg); err != nil {
				log.Fatal(err)
			}
		}
	}()
	if err := router.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	status := billing.Status()
	fmt.Println(status.Name, "quarantined", status.Counts.Quarantined, "and parked", status.Counts.Parked)
	// Output:
	// charged globex 30
	// shop.billing quarantined 1 and parked 1
}

func ExampleNewSource() {
	bus := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	defer bus.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	sink := middleware.NewSink(bus, "orders", middleware.SinkConfig{})
	if err := sink.Send(ctx, &core.Message{Body: []byte("one order")}); err != nil {
		fmt.Println(err)
	}
	source, err := middleware.NewSource(ctx, bus, "orders")
	if err != nil {
		fmt.Println(err)
		return
	}
	config := core.Config{Name: "billing", Source: source, Store: memstore.New(), Logger: slog.New(slog.DiscardHandler)}
	consumer, err := core.New(config, func(_ context.Context, m *core.Message) error {
		fmt.Printf("%s: %s\n", m.Topic, m.Body)
		stop()
		return nil
	})
	if err == nil {
		err = consumer.Run(ctx)
	}
	fmt.Println("ordered:", source.Info().Ordered, "error:", err)
	// Output:
	// orders: one order
	// ordered: false error: <nil>
}
