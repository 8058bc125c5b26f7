package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/handlers"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func ExampleDedupe() {
	calls := 0
	charge := func(context.Context, *core.Message) error {
		if calls++; calls == 1 {
			return errors.New("declined")
		}
		return nil
	}
	handle, err := handlers.Dedupe(handlers.DedupeConfig{Store: memstore.New(), Name: "billing"}, charge)
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		err := handle(context.Background(), &core.Message{ID: "order-1"})
		fmt.Printf("error: %v, calls: %d\n", err, calls)
	}
	// Output:
	// error: declined, calls: 1
	// error: <nil>, calls: 2
	// error: <nil>, calls: 2
}

func ExampleSchema() {
	schema := `{"required": ["amount"], "properties": {"amount": {"type": "integer", "minimum": 1}}}`
	handle, err := handlers.Schema([]byte(schema), func(_ context.Context, m *core.Message) error {
		fmt.Printf("charged %s\n", m.Body)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, body := range []string{`{"amount": 5}`, `{"amount": -5}`, `amount=5`} {
		if err := handle(context.Background(), &core.Message{Body: []byte(body)}); err != nil {
			fmt.Println(core.Classify(err), body)
		}
	}
	// Output:
	// charged {"amount": 5}
	// invalid {"amount": -5}
	// malformed amount=5
}

func ExampleCheckResponse() {
	busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "120")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	}))
	defer busy.Close()

	resp, err := http.Post(busy.URL, "application/json", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	err = handlers.CheckResponse(resp)
	fmt.Println(err)
	fmt.Println(core.Classify(err), failure.Wait(err))
	// Output:
	// HTTP status 429: slow down
	// transient 2m0s
}
