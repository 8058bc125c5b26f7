package demo

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/transport"
)

const workerArgument = "demo-worker"

// TestMain gives the demos one temporary directory, which they must leave empty.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == workerArgument {
		if err := Worker(context.Background(), os.Stdin, os.Stderr); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	dir, err := os.MkdirTemp("", "demo test?#%-")
	if err != nil || os.Setenv("TMPDIR", dir) != nil {
		panic(err)
	}
	code := m.Run()
	if err := os.Remove(dir); err != nil {
		fmt.Println("a demo left files behind:", err)
		code = 1
	}
	os.Exit(code)
}

func play(ctx context.Context, t *testing.T, opts Options, want ...string) error {
	t.Helper()
	var out strings.Builder
	opts.Out, opts.Worker = &out, []string{os.Args[0], workerArgument}
	err := Run(ctx, opts)
	for _, text := range want {
		if !strings.Contains(out.String(), text) {
			t.Errorf("want %q; got %v after:\n%s", text, err, &out)
		}
	}
	return err
}

func TestOrders(t *testing.T) {
	t.Parallel()
	err := play(t.Context(), t, Options{},
		"100 sent: 97 handled, 1 quarantined, 2 parked", "200 sent: 193 handled, 1 quarantined, 6 parked",
		"300 sent: 286 handled, 2 quarantined, 12 parked", "300 of 300 handled: 0 lost, 0 out of order")
	if err != nil {
		t.Error(err)
	}
}

func messages(pairs ...string) (ms []*transport.Message) {
	for _, pair := range pairs {
		key, body, _ := strings.Cut(pair, " ")
		ms = append(ms, &transport.Message{Key: []byte(key), Body: []byte(body)})
	}
	return ms
}

func TestFiles(t *testing.T) {
	t.Parallel()
	var allBad []string
	for i := range 60 {
		allBad = append(allBad, fmt.Sprint(i, " not JSON"))
	}
	for want, ms := range map[string][]*transport.Message{
		"4 sent: 2 handled, 1 quarantined, 1 parked": messages("a {}", "a {", "a {}", "b []"),
		"1 sent: 1 handled, 0 quarantined, 0 parked": messages("a \"" + strings.Repeat("x", 2<<20) + "\""),
		"looks like a bad deploy":                    messages(allBad...),
	} {
		if err := play(t.Context(), t, Options{Messages: ms}, want, fmt.Sprintf("%d of %[1]d handled: 0 lost, 0 out of order", len(ms))); err != nil {
			t.Error(err)
		}
	}
}

func TestInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	err := play(ctx, t, Options{Messages: messages("a {}"), Inspect: func(ctx context.Context, _ string) error {
		interrupt()
		return ctx.Err()
	}})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
}

func TestTheLedgerNoticesDisorder(t *testing.T) {
	l := &ledger{lastOf: map[string]int{}}
	l.expect(messages("a 1", "b 1", "a 2", "b 2"))
	for _, path := range []string{"/2", "/1", "/1", "/3"} {
		l.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", path, nil))
	}
	if got, want := l.count(), (counts{sent: 4, keys: 2, handled: 3, outOfOrder: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if (&stage{Out: new(strings.Builder)}).report(figures{counts: l.count()}, 0, 0) == nil {
		t.Error("a report with an order out of place passed")
	}
}
