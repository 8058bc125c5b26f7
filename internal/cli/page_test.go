package cli

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
)

// pagedLedger is a service that notes the order of each customer's payments.
type pagedLedger struct {
	knowsYen atomic.Bool
	mu       sync.Mutex
	paid     map[string]string
}

type pagedPayment struct {
	Customer, Currency string
	N, Amount          int
}

func (l *pagedLedger) pay(_ context.Context, _ *core.Message, p pagedPayment) error {
	switch {
	case p.Amount < 0:
		return core.Invalid(fmt.Errorf("negative amount %d for %s", p.Amount, p.Customer))
	case p.Currency == "JPY" && !l.knowsYen.Load():
		return fmt.Errorf("no exchange rate for payment %d of %s", p.N, p.Customer)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paid[p.Customer] += fmt.Sprint(p.N)
	return nil
}

func (l *pagedLedger) snapshot() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.paid)
}

// A producer's release breaks the second payment of six customers in three ways.
func TestThePageAtThreeInTheMorning(t *testing.T) {
	s := newShell(t)
	url := s.topic(3)
	var stream strings.Builder
	broken := map[int]string{
		1: `"currency":"JPY"`, 2: `"currency":"JPY"`, 3: `"currency":"JPY"`,
		4: `"amount":"12.50"`,
		5: `"amount":-5`, 6: `"amount":-60`,
	}
	want := map[string]string{}
	for n := range 4 {
		for c := range 30 {
			field := `"amount":1`
			if n == 1 && broken[c] != "" {
				field = broken[c]
			}
			fmt.Fprintf(&stream, `{"key":"c%d","body":{"customer":"c%d","n":%d,%s}}`+"\n", c, c, n, field)
			want[fmt.Sprint("c", c)] = "0123"
		}
	}
	want["c5"], want["c6"] = "023", "023"
	s.piping(stream.String()).ok("send", "--to", url).has("Sent 120 messages")

	service := &pagedLedger{paid: map[string]string{}}
	source, err := connect.Source(s.ctx, url+"?group=billing")
	s.must(err)
	book := s.fill("billing", 0)
	consumer, err := core.New(core.Config{Name: "billing", Source: source, Store: book.Store(), Logger: slog.New(slog.DiscardHandler)}, core.JSON(service.pay))
	s.must(err)
	ctx, stop := context.WithCancel(s.ctx)
	done := make(chan error)
	go func() { done <- consumer.Run(ctx) }()
	defer func() { stop(); s.must(<-done) }()

	testenv.Eventually(t, "six keys are blocked", func() bool {
		out := s.ok("status").stdout
		return strings.Contains(out, "6 quarantined, 0 delayed, 12 parked") && !strings.Contains(out, "No consumer")
	})
	s.exits(exitAttention, "status", "--check").has("bezoar groups")
	groups := s.rows("groups")
	if len(groups) != 3 || groups[0].Count != 3 || groups[1].Class != "invalid" || groups[2].Class != "malformed" {
		t.Fatalf("want three groups of 3, 2 and 1: %+v", groups)
	}
	yen, negative, quoted := groups[0].Fingerprint, groups[1].Fingerprint, groups[2].Fingerprint

	// A replay before the fix says that it failed, and loses nothing.
	malformed := s.lists(1, "--group", quoted, "--state", "quarantined")[0].ID
	s.exits(exitAttention, "replay", malformed, "--yes").has("0 succeeded and 1 failed again")

	s.ok("show", s.lists(3, "--group", yen, "--state", "quarantined")[0].ID).has("no exchange rate", "JPY", "with 2 parked")
	s.ok("replay", "--group", yen, "--dry-run").has("replay 3 messages", "the 6 parked")
	s.ok("discard", "--group", negative, "--yes").has("Discarded 2 messages and released 4")

	mended := strings.Replace(s.ok("show", malformed, "--raw").stdout, `"12.50"`, "1250", 1)
	s.ok("replay", malformed, "--replace", s.file("mended.json", mended+"\n"), "--yes").has("1 succeeded and 0 failed", "The 2 parked behind ran too")

	service.knowsYen.Store(true)
	s.typing("y\n").ok("replay", "--group", yen).lacks("No consumer")

	testenv.Eventually(t, "nothing is held", func() bool { return len(s.rows("ls")) == 0 })
	testenv.Eventually(t, "every key ends right", func() bool { return maps.Equal(service.snapshot(), want) })
	s.ok("status", "--check").has("nothing")
	s.ok("audit").has("inspect", "discard", "edit", "replay").lacks("JPY", "customer")
}
