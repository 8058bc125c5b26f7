package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/handlers"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func accept(context.Context, *core.Message) error { return nil }

// counted deduplicates a handler that takes a millisecond and counts its calls.
func counted(t *testing.T, cfg handlers.DedupeConfig) (core.Handler, *atomic.Int64) {
	t.Helper()
	var calls atomic.Int64
	cfg.Name, cfg.Logger = "billing", slog.New(slog.DiscardHandler)
	handle, err := handlers.Dedupe(cfg, func(context.Context, *core.Message) error {
		calls.Add(1)
		time.Sleep(time.Millisecond)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return handle, &calls
}

func TestDedupeTellsMessagesApart(t *testing.T) {
	id := func(value string) []core.Header { return []core.Header{{Key: "id", Value: []byte(value)}} }
	for name, c := range map[string]struct {
		header string
		a, b   core.Message
		calls  int64
	}{
		"one ID":          {"", core.Message{ID: "1"}, core.Message{ID: "1"}, 1},
		"two IDs":         {"", core.Message{ID: "1"}, core.Message{ID: "2"}, 2},
		"two topics":      {"", core.Message{Topic: "a", ID: "b1"}, core.Message{Topic: "ab", ID: "1"}, 2},
		"no ID":           {"", core.Message{}, core.Message{}, 2},
		"one header":      {"id", core.Message{ID: "1", Headers: id("x")}, core.Message{ID: "2", Headers: id("x")}, 1},
		"one property":    {"id", core.Message{Properties: id("x")}, core.Message{Properties: id("x")}, 1},
		"an empty header": {"id", core.Message{Headers: id("")}, core.Message{Headers: id("")}, 2},
		"no header":       {"id", core.Message{ID: "1"}, core.Message{ID: "1"}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			handle, calls := counted(t, handlers.DedupeConfig{Store: memstore.New(), Header: c.header})
			var both sync.WaitGroup
			for _, m := range []core.Message{c.a, c.b} {
				both.Go(func() {
					if err := handle(t.Context(), &m); err != nil {
						t.Error(err)
					}
				})
			}
			if both.Wait(); calls.Load() != c.calls {
				t.Errorf("%d calls, want %d", calls.Load(), c.calls)
			}
		})
	}
}

func TestDedupeExpiresAndPrunes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memstore.New()
		handle, calls := counted(t, handlers.DedupeConfig{Store: st, TTL: time.Hour})
		send := func(from, to int) {
			for i := from; i < to; i++ {
				if err := handle(t.Context(), &core.Message{ID: fmt.Sprint("secret-", i)}); err != nil {
					t.Fatal(err)
				}
			}
		}
		send(0, 2000)
		time.Sleep(50 * time.Minute)
		if send(0, 2000); calls.Load() != 2000 {
			t.Fatalf("%d calls within the TTL, want 2000", calls.Load())
		}
		time.Sleep(11 * time.Minute)
		if send(1999, 4000); calls.Load() != 4001 {
			t.Fatalf("%d calls after the TTL, want 4001", calls.Load())
		}
		marks, err := st.Range(t.Context(), "billing", store.Prefix("x/", 10_000))
		if err != nil || len(marks) != 2001 {
			t.Fatalf("%d marks, %v; want only the 2001 live ones", len(marks), err)
		}
		if strings.Contains(fmt.Sprintf("%s %s", marks[0].Key, marks[0].Value), "secret") {
			t.Error("a mark shows its ID")
		}
	})
}

type failingStore struct {
	store.Store
	get, commit error
}

func (s *failingStore) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	items, _ := s.Store.Get(ctx, space, keys...)
	return items, s.get
}

func (s *failingStore) Commit(context.Context, string, store.Commit) error { return s.commit }

func TestDedupeInAStoreOutage(t *testing.T) {
	st := &failingStore{Store: memstore.New(), get: errors.New("down"), commit: errors.New("down")}
	handle, calls := counted(t, handlers.DedupeConfig{Store: st})
	if err := handle(t.Context(), &core.Message{ID: "1"}); core.Classify(err) != core.ClassTransient || calls.Load() != 0 {
		t.Errorf("unreadable marks: got %v and %d calls, want a transient error and none", err, calls.Load())
	}
	st.get = nil
	if err := handle(t.Context(), &core.Message{ID: "1"}); err != nil || calls.Load() != 1 {
		t.Errorf("an unwritable mark: got %v and %d calls, want one success", err, calls.Load())
	}
}

func TestSchemaClassesAndGroups(t *testing.T) {
	handle, err := handlers.Schema([]byte("\ufeff{\"type\": \"object\",\r\n"+
		`"properties": {"amount": {"minimum": 1}, "currency": {"enum": ["EUR"]}, "id": {"maximum": 9007199254740992}}}`), accept)
	if err != nil {
		t.Fatal(err)
	}
	for body, want := range map[string]core.Class{
		"\ufeff{}\r\n":             "",
		"":                         core.ClassMalformed,
		`{"amount": 1`:             core.ClassMalformed,
		`{} {}`:                    core.ClassMalformed,
		strings.Repeat("[", 1<<20): core.ClassMalformed,
		`null`:                     core.ClassInvalid,
		`{"id": 9007199254740993}`: core.ClassInvalid,
	} {
		if got := core.Classify(handle(t.Context(), &core.Message{Body: []byte(body)})); got != want {
			t.Errorf("%.30q is %q, want %q", body, got, want)
		}
	}
	group := func(body string) string {
		m := &core.Message{Body: []byte(body)}
		return quarantine.Fingerprint(failure.Cause{Text: handle(t.Context(), m).Error()}, m)
	}
	for range 20 {
		if group(`{"amount": 0}`) != group(`{"amount": -7, "currency": "X"}`) || group(`{"amount": 0}`) == group(`{"currency": "X"}`) {
			t.Fatal("want one group for each rule")
		}
	}
}

func TestSchemaLoadsNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a schema was fetched") }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "other.json")
	if err := os.WriteFile(file, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for schema, want := range map[string]string{
		`{"$ref": "` + server.URL + `"}`:  "never loaded",
		`{"$ref": "file://` + file + `"}`: "never loaded",
		`{"$ref": "other.json"}`:          "never loaded",
		`{"type": 5}`:                     "not valid",
		`type: object`:                    "not JSON",
	} {
		if _, err := handlers.Schema([]byte(schema), accept); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", schema, err, want)
		}
	}
}

func TestCheckResponse(t *testing.T) {
	for class, statuses := range map[core.Class][]int{
		"":                  {200, 202, 204},
		core.ClassInvalid:   {400, 422},
		core.ClassTransient: {408, 429, 502, 503, 504},
		core.ClassUnknown:   {101, 302, 307, 401, 404, 409, 500},
	} {
		for _, status := range statuses {
			if got := core.Classify(handlers.CheckResponse(&http.Response{StatusCode: status})); got != class {
				t.Errorf("%d is %q, want %q", status, got, class)
			}
		}
	}
	for value, want := range map[string]time.Duration{
		" 7 ": 7 * time.Second, "-1": 0, "soon": 0, "99999999999999999999": (1<<32 - 1) * time.Second,
		"Sun, 06 Nov 1994 08:50:37 GMT": time.Minute, "Sunday, 06-Nov-94 08:50:37 GMT": time.Minute, "Sun, 06 Nov 1994 08:00:00 GMT": 0,
	} {
		header := http.Header{"Retry-After": {value}, "Date": {"Sun, 06 Nov 1994 08:49:37 GMT"}}
		if got := failure.Wait(handlers.CheckResponse(&http.Response{StatusCode: 503, Header: header})); got != want {
			t.Errorf("Retry-After %q waits %v, want %v", value, got, want)
		}
	}
	err := handlers.CheckResponse(&http.Response{StatusCode: 500, Body: io.NopCloser(strings.NewReader(`{"error": "no such plan"}`))})
	if !strings.HasPrefix(err.Error(), "HTTP status 500: no such plan\n") {
		t.Errorf("got %q, want the reason on the first line", err)
	}
}
