package console_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/bezoar-go/bezoar/console"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

var screenshots = flag.String("screenshots", "", "save the browser's pages, light and dark, in this directory")

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun,
		chromedp.StartTimeout(90 * time.Second),
	}
	for _, name := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(name, true))
	}
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(1366, 768))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// eval gives nothing while a page is being replaced.
func (b *browser) eval(script string) string {
	result, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](script))
	return result
}

// see waits until the page says all of these.
func (b *browser) see(wants ...string) {
	b.t.Helper()
	var page string
	defer func() {
		if b.t.Failed() {
			b.t.Log("the page says:", page)
		}
	}()
	testenv.Eventually(b.t, fmt.Sprintf("a page that says %q", wants), func() bool {
		page = strings.Join(strings.Fields(b.eval(`document.readyState === "complete" ? document.body.innerText : ""`)), " ")
		return !slices.ContainsFunc(wants, func(want string) bool { return !strings.Contains(page, want) })
	})
}

// press focuses a link or button and presses Enter, as somebody without a mouse
// does. With a row, it is the one in the row that has that text.
func (b *browser) press(row, label string) {
	b.t.Helper()
	if b.eval(fmt.Sprintf(`(() => {
		const within = %q ? [...document.querySelectorAll("tr")].find((tr) => tr.innerText.includes(%[1]q)) : document;
		const target = [...within.querySelectorAll("a, button")].find((e) => e.innerText.includes(%q));
		target.focus();
		return String(document.activeElement === target);
	})()`, row, label)) != "true" {
		b.t.Fatalf("cannot focus %q in row %q of: %s", label, row, b.eval("document.body.innerText"))
	}
	b.do(chromedp.KeyEvent("\r"))
}

func (b *browser) shoot(name string) {
	if *screenshots == "" {
		return
	}
	for _, theme := range []string{"light", "dark"} {
		b.eval(fmt.Sprintf("document.documentElement.dataset.theme = %q", theme))
		if err := os.WriteFile(filepath.Join(*screenshots, name+"-"+theme+".png"), must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100))), 0o600); err != nil {
			b.t.Fatal(err)
		}
	}
}

type order struct {
	Number   int    `json:"number"`
	Amount   int    `json:"amount"`
	Currency string `json:"currency"`
}

// shop is a consumer with a bug, fed by a producer with two more.
type shop struct {
	fixed   atomic.Bool
	mu      sync.Mutex
	charged map[string][]order
}

func (s *shop) charge(_ context.Context, m *core.Message, o order) error {
	switch {
	case o.Amount < 0:
		return core.Invalid(errors.New("the amount is negative"))
	case o.Currency == "CHF" && !s.fixed.Load():
		return errors.New("no exchange rate for the currency")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.charged[string(m.Key)] = append(s.charged[string(m.Key)], o)
	return nil
}

// openShop starts the consumer on 20 customers' orders. It returns what each
// customer must have been charged once all is repaired.
func openShop(t *testing.T, st store.Store) (*shop, map[string][]order) {
	topic := memory.New().Create("orders", memory.Config{Partitions: 3})
	want := map[string][]order{}
	for number := range 4 {
		for customer := range 20 {
			key, o := fmt.Sprintf("customer-%02d", customer), order{number, 1000 + customer, "EUR"}
			amount := fmt.Sprint(o.Amount)
			switch {
			case number == 1 && customer < 3:
				o.Currency = "CHF"
			case number == 1 && customer == 3:
				amount = `"10.03"`
			case number == 2 && customer >= 18:
				amount = "-5"
			}
			if amount != "-5" {
				want[key] = append(want[key], o)
			}
			if err := topic.Sink().Send(t.Context(), &transport.Message{
				Key: []byte(key), Body: fmt.Appendf(nil, `{"number":%d,"amount":%s,"currency":%q}`, number, amount, o.Currency),
				Headers: []transport.Header{{Key: "content-type", Value: []byte("application/json")}, {Key: "producer", Value: []byte("checkout/2.14.0")}},
			}); err != nil {
				t.Fatal(err)
			}
		}
	}
	s := &shop{charged: map[string][]order{}}
	consumer := must(core.New(core.Config{
		Name: "billing", Source: topic.Source("billing").Transport(), Store: st, Concurrency: 1, Logger: slog.New(slog.DiscardHandler),
	}, core.JSON(s.charge)))
	// Steady good traffic shows that the bad messages are at fault. Without it
	// their quarantine is provisional, and the fix would heal them unasked.
	go func() {
		for tick := time.Tick(50 * time.Millisecond); t.Context().Err() == nil; <-tick {
			_ = topic.Sink().Send(t.Context(), &transport.Message{Key: []byte("regular"), Body: []byte("{}")})
		}
	}()
	stopped := make(chan error)
	go func() { stopped <- consumer.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-stopped; err != nil && !errors.Is(err, context.Canceled) {
			t.Errorf("the consumer: %v", err)
		}
	})
	return s, want
}

func TestThreeBugsAreRepairedInTheBrowser(t *testing.T) {
	t.Parallel()
	b, st := newBrowser(t), memstore.New()
	shop, want := openShop(t, st)
	handler := must(console.New(console.Config{Store: st, Token: operatorToken}))
	defer handler.Close()
	mux := http.NewServeMux()
	mux.Handle("/ops/bezoar/", handler)
	server := httptest.NewServer(mux)
	defer server.Close()

	var billing *quarantine.Consumer
	holds := func(quarantined, parked int64) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprintf("%d quarantined and %d parked", quarantined, parked), func() bool {
			var err error
			if billing, err = quarantine.NewAdmin(st, "test").Open(t.Context(), "billing"); err != nil {
				return false
			}
			got := must(billing.Status(t.Context())).Totals
			return got.Quarantined == quarantined && got.Held == quarantined+parked &&
				!slices.ContainsFunc(must(billing.List(t.Context(), quarantine.Filter{}, "", 0)).Records, func(r *quarantine.Record) bool {
					return r.Failure != nil && r.Failure.Provisional
				})
		})
	}
	holds(6, 10)
	if groups := must(billing.Groups(t.Context(), 0)); len(groups) != 3 {
		t.Fatalf("three bugs made %d groups: %+v", len(groups), groups)
	}

	b.do(chromedp.Navigate(server.URL + "/ops/bezoar/"))
	b.see("Sign in")
	b.shoot("login")
	b.do(chromedp.Navigate(server.URL + "/ops/bezoar/?token=" + operatorToken))
	b.see("Quarantined 6", "Parked behind them 10", "no exchange rate", "amount is negative", "cannot unmarshal")
	if at := b.eval("location.href"); at != server.URL+"/ops/bezoar/" {
		t.Errorf("after signing in, the address is %q", at)
	}
	b.shoot("overview")
	const background = "getComputedStyle(document.body).backgroundColor"
	before := b.eval(background)
	if b.do(chromedp.KeyEvent("t")); b.eval(background) == before {
		t.Errorf("the theme's key left the background %s", before)
	}

	// A pause from elsewhere appears without a reload.
	if err := billing.Pause(t.Context()); err != nil {
		t.Fatal(err)
	}
	b.see("An operator has paused")
	b.press("", "Resume")
	testenv.Eventually(t, "the resume", func() bool { return b.eval(`String(document.querySelector("[formaction=resume]"))`) == "null" })
	b.see("Pause")

	// The consumer's own bug is fixed, and its group replayed.
	b.do(chromedp.KeyEvent("j\r"))
	b.see("All that match", "customer-00", "customer-02")
	b.shoot("records")
	shop.fixed.Store(true)
	b.press("", "Replay…")
	b.see("Replay 3 records of billing?", "no exchange rate", "Followers released 6")
	b.shoot("preview")
	b.press("", "Replay 3 records")
	b.see("Replay finished", "Succeeded 3")
	b.shoot("result")
	holds(3, 4)

	// The malformed order is edited.
	b.do(chromedp.KeyEvent("g"))
	b.see("Quarantined 3")
	b.press("cannot unmarshal", "cannot unmarshal")
	b.see(`"amount": "10.03"`, "customer-03", "checkout/2.14.0", "2 messages parked")
	b.shoot("record")
	b.press("", "Edit and replay")
	b.see("The key and headers stay")
	b.eval(`{ const area = document.querySelector("textarea"); area.value = area.value.replace('"10.03"', 1003) }`)
	b.shoot("edit")
	b.press("", "Preview")
	b.see("After the edit", `"amount": 1003`)
	b.shoot("edit-preview")
	b.press("", "Save and replay")
	b.see("Replay finished", "Succeeded 1")
	holds(2, 2)

	// The invalid orders are discarded, and those behind them run.
	b.do(chromedp.KeyEvent("g"))
	b.see("Quarantined 2")
	b.press("amount is negative", "Discard…")
	b.see("Discarded for good 2", "Followers released 2")
	b.shoot("discard")
	b.press("", "Discard 2 messages")
	b.see("Discard finished")
	holds(0, 0)

	b.do(chromedp.KeyEvent("a"))
	b.see("operator token discard 2", "operator token edit 1", "operator token replay 3", "operator token inspect 1")
	b.shoot("audit")
	shop.mu.Lock()
	defer shop.mu.Unlock()
	for key, orders := range want {
		if !slices.Equal(shop.charged[key], orders) {
			t.Errorf("%s was charged %v, want %v", key, shop.charged[key], orders)
		}
	}
}
