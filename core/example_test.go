package core_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strconv"
	"syscall"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// Payment is a message's body.
type Payment struct {
	Cents int `json:"cents"`
}

// Validate is called by core.JSON and core.Decode.
func (o Payment) Validate() error {
	if o.Cents <= 0 {
		return errors.New("the amount is not positive")
	}
	return nil
}

// A bad message stops its own key and no other.
func ExampleNew() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	orders := memory.New().Create("orders", memory.Config{})
	err := orders.Sink().Send(ctx,
		&core.Message{Key: []byte("acme"), Body: []byte(`{"cents": -5}`)},
		&core.Message{Key: []byte("acme"), Body: []byte(`{"cents": 200}`)},
		&core.Message{Key: []byte("globex"), Body: []byte(`{"cents": 300}`)},
	)
	if err != nil {
		log.Fatal(err)
	}

	consumer, err := core.New(core.Config{
		Name: "billing", Source: orders.Source("billing").Transport(), Store: memstore.New(), Logger: slog.New(slog.DiscardHandler),
	}, core.JSON(func(_ context.Context, m *core.Message, o Payment) error {
		fmt.Printf("charged %s %d\n", m.Key, o.Cents)
		return nil
	}))
	if err != nil {
		log.Fatal(err)
	}
	go func() { // a service would stop on a signal instead
		for len(orders.Unacked("billing")) > 0 {
			time.Sleep(time.Millisecond)
		}
		stop()
	}()
	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
	counts := consumer.Status().Counts
	fmt.Println("quarantined", counts.Quarantined, "and parked", counts.Parked)
	// Output:
	// charged globex 300
	// quarantined 1 and parked 1
}

func ExampleJSON() {
	handle := core.JSON(func(_ context.Context, _ *core.Message, o Payment) error {
		fmt.Println("charged", o.Cents)
		return nil
	})
	for _, body := range []string{`{"cents": 250}`, `{"cents": 0}`, `{"cents":`, `null`} {
		if err := handle(context.Background(), &core.Message{Body: []byte(body)}); err != nil {
			fmt.Println(body, "is", core.Classify(err))
		}
	}
	// Output:
	// charged 250
	// {"cents": 0} is invalid
	// {"cents": is malformed
	// null is malformed
}

func ExampleDecode() {
	handle := core.Decode(
		func(_ context.Context, body []byte) (float64, error) { return strconv.ParseFloat(string(body), 64) },
		func(_ context.Context, _ *core.Message, celsius float64) error {
			fmt.Println("stored", celsius)
			return nil
		},
	)
	for _, body := range [][]byte{[]byte("21.5"), []byte("warm"), nil} {
		if err := handle(context.Background(), &core.Message{Body: body}); err != nil {
			fmt.Printf("%s: %v\n", core.Classify(err), err)
		}
	}
	// Output:
	// stored 21.5
	// malformed: strconv.ParseFloat: parsing "warm": invalid syntax
	// malformed: the message is a tombstone, and the handler wants a value
}

func ExampleMalformed() {
	_, err := time.Parse(time.DateOnly, "yesterday")
	fmt.Println(core.Classify(err), core.Classify(core.Malformed(err)))
	// Output: unknown malformed
}

// A marker keeps the error's text and identity, and survives wrapping.
func ExampleInvalid() {
	errCurrency := errors.New("no such currency")
	err := fmt.Errorf("convert: %w", core.Invalid(errCurrency))
	fmt.Println(err, "is", core.Classify(err), errors.Is(err, errCurrency))
	// Output: convert: no such currency is invalid true
}

// A marker returns nil for nil, so it can wrap a call.
func ExampleTransient() {
	fmt.Println(core.Classify(core.Transient(errors.New("the account is locked"))))
	fmt.Println(core.Transient(nil))
	// Output:
	// transient
	// <nil>
}

func ExampleRetryAfter() {
	err := core.RetryAfter(time.Minute, errors.New("over quota"))
	fmt.Println(err, "is", core.Classify(err))
	// Output: over quota is transient
}

func ExampleClassify() {
	errClosed := errors.New("the books are closed until midnight")
	rule := func(err error) core.Class { // as in Config.Rules
		if errors.Is(err, errClosed) {
			return core.ClassTransient
		}
		return ""
	}
	fmt.Println(core.Classify(fmt.Errorf("call the bank: %w", syscall.ECONNREFUSED)))
	fmt.Println(core.Classify(errClosed))
	fmt.Println(core.Classify(errClosed, rule))
	// Output:
	// transient
	// unknown
	// transient
}
