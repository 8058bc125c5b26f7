package relay

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

const awkward = "a b+c%41\r\nX-Injected: 1\x00\xff&=$(id)"

func awkwardMessage() *core.Message {
	return &core.Message{
		ID: "id-1", Topic: "orders", Key: []byte(awkward), Body: []byte(awkward),
		Headers: []core.Header{{Key: awkward, Value: []byte(awkward)}, {Key: awkward, Value: []byte("2")}, {Key: "Content-Type", Value: []byte(awkward)}},
	}
}

func checkAwkward(t *testing.T, body, key, headers string) {
	t.Helper()
	key, _ = url.PathUnescape(key)
	values, _ := url.ParseQuery(headers)
	if body != awkward || key != awkward || !slices.Equal(values[awkward], []string{awkward, "2"}) {
		t.Errorf("the service got body %q, key %q and headers %q", body, key, values)
	}
}

func wantClass(t *testing.T, what string, err error, want core.Class) {
	t.Helper()
	if got := core.Classify(err); got != want {
		t.Errorf("%s: got class %q (%v), want %q", what, got, err, want)
	}
}

func relayTo(t testing.TB, url string, log io.Writer) *HTTP {
	h, err := NewHTTP(HTTPConfig{URL: url, Headers: []string{"X-Team: billing"}, Concurrency: 32, Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return h
}

func serve(t testing.TB, handle http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server
}

func body(text string) *core.Message { return &core.Message{Body: []byte(text)} }

func TestHTTPCarriesAnyBytes(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		got, _ := io.ReadAll(r.Body)
		checkAwkward(t, string(got), r.Header.Get("Bezoar-Key"), r.Header.Get("Bezoar-Headers"))
		_, password, _ := r.BasicAuth()
		for name, want := range map[string]string{"X-Injected": "", "X-Team": "billing", "Bezoar-Id": "id-1", "Bezoar-Attempt": "1", "Content-Type": "application/json"} {
			if r.Header.Get(name) != want || password != "s3cret" {
				t.Errorf("%s is %q, want %q; the password is %q", name, r.Header.Get(name), want, password)
			}
		}
		http.Error(w, "no such customer", http.StatusUnprocessableEntity)
	})
	var log bytes.Buffer
	err := relayTo(t, strings.Replace(server.URL, "//", "//me:s3cret@", 1), &log).Handle(t.Context(), awkwardMessage())
	wantClass(t, "422", err, core.ClassInvalid)
	if !strings.Contains(err.Error(), "no such customer") {
		t.Errorf("the error %q lacks the answer", err)
	}
	if text := log.String(); !strings.Contains(text, "status=422") || strings.Contains(text, "customer") || strings.Contains(text, "s3cret") {
		t.Errorf("want only the status in the log, got %s", text)
	}
}

func TestHTTPFollowsNoRedirect(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	})
	wantClass(t, "302", relayTo(t, server.URL, io.Discard).Handle(t.Context(), body("x")), core.ClassUnknown)
}

func TestHTTPTellsDeathsFromOutages(t *testing.T) {
	// The body says how the service behaves. Down, it is a port proxy with no backend.
	start := func() *HTTP {
		var down atomic.Bool
		var server *httptest.Server
		server = serve(t, func(_ http.ResponseWriter, r *http.Request) {
			order, _ := io.ReadAll(r.Body)
			switch string(order) {
			case "die":
				server.Listener.Close()
			case "die behind a proxy":
				down.Store(true)
			case "restart":
				down.Store(false)
				return
			case "hang":
				<-r.Context().Done()
			case "":
				if !down.Load() {
					return
				}
			}
			panic(http.ErrAbortHandler)
		})
		return relayTo(t, server.URL, io.Discard)
	}
	ctx := t.Context()

	h := start()
	wantClass(t, "a worker's death", h.deliver(ctx, body("drop"), 1), core.ClassCrash)
	wantClass(t, "a success", h.deliver(ctx, body(""), 1), "")
	wantClass(t, "a kept connection that is closed", h.deliver(ctx, body("drop"), 1), core.ClassTransient)
	wantClass(t, "a success", h.deliver(ctx, body(""), 1), "")
	wantClass(t, "a retry, which shuns kept connections", h.deliver(ctx, body("drop"), 2), core.ClassCrash)

	h = start()
	wantClass(t, "the service's death", h.deliver(ctx, body("die"), 1), core.ClassCrash)
	wantClass(t, "a refused connection", h.deliver(ctx, body(""), 2), core.ClassTransient)

	h = start()
	wantClass(t, "a first death behind a proxy", h.deliver(ctx, body("die behind a proxy"), 1), core.ClassTransient)
	wantClass(t, "the outage after it", h.deliver(ctx, body(""), 2), core.ClassTransient)
	wantClass(t, "a restart", h.deliver(ctx, body("restart"), 1), "")
	wantClass(t, "a second death behind a proxy", h.deliver(ctx, body("die behind a proxy"), 2), core.ClassCrash)

	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	wantClass(t, "a timeout", start().deliver(short, body("hang"), 1), core.ClassTransient)
}

func TestHTTPKeepsItsConnections(t *testing.T) {
	const workers = 32
	var opened atomic.Int64
	var round atomic.Pointer[sync.WaitGroup]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		all := round.Load()
		all.Done()
		all.Wait()
		_, _ = io.WriteString(w, "an answer that nobody wants")
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			opened.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	h := relayTo(t, server.URL, io.Discard)
	for range 10 {
		var arrived, done sync.WaitGroup
		arrived.Add(workers)
		round.Store(&arrived)
		for range workers {
			done.Go(func() { wantClass(t, "200", h.Handle(t.Context(), body("x")), "") })
		}
		done.Wait()
	}
	if n := opened.Load(); n > 2*workers {
		t.Errorf("%d workers opened %d connections", workers, n)
	}
}

func TestHTTPRefusesABadConfig(t *testing.T) {
	for _, cfg := range []HTTPConfig{
		{URL: "localhost:8080/s3cret"}, {URL: "ftp://me:s3cret@localhost"}, {URL: "http://"}, {URL: "http://me:s3cret@localhost:port"},
		{URL: "http://localhost", Headers: []string{"Bearer s3cret"}},
	} {
		if _, err := NewHTTP(cfg); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v: got %v, want an error without the secret", cfg, err)
		}
	}
}
