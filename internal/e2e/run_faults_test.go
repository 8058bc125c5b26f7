package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// runFiftyCrashes goes far past the quorum queue's limit of 20 deliveries.
func runFiftyCrashes(r *runRig) {
	const crashes = 50
	r.dlq.create()
	r.source.sourceURL = r.source.url + "&lease=200ms"
	r.answer = func(slot int, _ runOrder) int {
		if r.exits.Load() >= crashes {
			return http.StatusOK
		}
		r.kill(slot)
		return http.StatusServiceUnavailable
	}
	r.start(1)
	sent := 0
	for n := range int64(crashes) {
		if n%(crashes/2) == 0 {
			r.send(sent+1, sent+runPerKey/2)
			sent += runPerKey / 2
		}
		began := time.Now()
		r.await(fmt.Sprint("crash ", n+1), func() bool {
			// Once the store has everything, a dead process's leases keep the next
			// from reaching the service for a while. It crashes all the same.
			if r.exits.Load() <= n && time.Since(began) > 400*time.Millisecond && r.held().Held >= int64(sent*runKeys) {
				r.kill(0)
			}
			return r.exits.Load() > n
		})
	}
	// What ran alone at two deaths looks like a killer, and waits for an operator.
	r.await("all that is not quarantined to be handled", func() bool {
		held := r.held()
		return r.handled()+int(held.Held) >= runTotal && held.Delayed == 0 && held.Keys == held.Quarantined
	})
	r.wantQuarantinesAtMost(10)
	if r.held().Quarantined > 0 {
		r.replayAll()
	}
	r.awaitAll()
}

// restartable serves the rig's service to one consumer. restart stops it in the
// given way, and brings it back on the same port 300 ms later.
func (r *runRig) restartable() (restart func(stop func(*http.Server) error)) {
	address := fmt.Sprint("127.0.0.1:", testenv.FreePort(r))
	var server atomic.Pointer[http.Server]
	listen := func() {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			r.Error(err)
			return
		}
		s := &http.Server{Handler: r}
		server.Store(s)
		go func() { _ = s.Serve(listener) }()
	}
	listen()
	r.Cleanup(func() { server.Load().Close() })
	r.supervise(0, r.runArgs("--http", "http://"+address))
	return func(stop func(*http.Server) error) {
		_ = stop(server.Load())
		time.Sleep(300 * time.Millisecond)
		listen()
	}
}

func runGracefulRestarts(r *runRig) {
	r.dlq.create()
	r.answer = func(int, runOrder) int {
		time.Sleep(60 * time.Millisecond)
		return http.StatusOK
	}
	restart := r.restartable()
	r.send(1, runPerKey)
	for range 4 {
		before := r.handled()
		r.await("progress", func() bool { return r.handled() > min(before, runTotal-1) })
		restart(func(s *http.Server) error { return s.Shutdown(r.Context()) })
	}
	r.awaitAll()
	r.wantQuarantinesAtMost(0)
}

// runServiceKiller's service loses its port and every connection at the bad order.
func runServiceKiller(r *runRig) {
	r.dlq.create()
	var deaths atomic.Int64
	restarts := make(chan func(func(*http.Server) error), 1)
	fix := r.failBad(func(int) int {
		deaths.Add(1)
		restart := <-restarts
		restart((*http.Server).Close)
		restarts <- restart
		return http.StatusServiceUnavailable
	})
	restarts <- r.restartable()
	r.send(1, runPerKey)
	r.awaitIsolated(runBad, "crash")
	if deaths.Load() > 4 || r.exits.Load() > 0 {
		r.Errorf("the service died %d times and the consumer %d, want at most 4 and 0", deaths.Load(), r.exits.Load())
	}
	fix()
	r.replayAll()
	r.awaitAll()
}

// cuttable forwards connections to a server, except while it is cut.
func (r *runRig) cuttable(server string) (address string, cut func(bool)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	noError(r.T, err)
	r.Cleanup(func() { listener.Close() })
	var mu sync.Mutex
	var open []net.Conn
	down := false
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", server)
			if err != nil {
				in.Close()
				continue
			}
			mu.Lock()
			if open = append(open, in); down {
				in.Close()
			}
			mu.Unlock()
			go func() { _, _ = io.Copy(out, in); out.Close() }()
			go func() { _, _ = io.Copy(in, out); in.Close() }()
		}
	}()
	return listener.Addr().String(), func(cut bool) {
		mu.Lock()
		defer mu.Unlock()
		if down = cut; cut {
			for _, c := range open {
				c.Close()
			}
		}
	}
}

// runStoreDown kills the consumer while its store is down: anything that it
// had acked then would be lost.
func runStoreDown(r *runRig) {
	r.dlq.create()
	storeURL, err := url.Parse(r.storeURL)
	noError(r.T, err)
	var cut func(bool)
	storeURL.Host, cut = r.cuttable(storeURL.Host)
	r.storeURL = storeURL.String()
	var once sync.Once
	fix := r.failBad(func(int) int {
		once.Do(func() { cut(true) })
		return http.StatusUnprocessableEntity
	})
	r.start(1)
	r.send(1, runPerKey)
	r.awaitLog("store is")
	if r.exits.Load() > 0 || r.held().Held > 0 {
		r.Fatalf("%d exits and %d held while the store is down, want none", r.exits.Load(), r.held().Held)
	}
	noError(r.T, r.processes[0].Load().Signal(syscall.SIGSTOP))
	cut(false)
	r.kill(0)
	r.awaitIsolated(runBad, "invalid")
	fix()
	r.replayAll()
	r.awaitAll()
}

func runDLQDown(r *runRig) {
	r.failBad(func(int) int { return http.StatusUnprocessableEntity })
	r.start(1)
	r.send(1, runPerKey)
	r.awaitLog(r.dlq.name)
	r.dlq.create()
	r.awaitIsolated(runBad, "invalid")
}

// runMistakes ends with a right command, which must still find every order.
func runMistakes(r *runRig) {
	r.dlq.create()
	r.send(1, runPerKey)
	nowhere := fmt.Sprint("127.0.0.1:", testenv.FreePort(r))
	missing := kafkaRunQueue(r.T)
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--store", "redis://:s3cret@" + nowhere}, nowhere},
		{[]string{"--store", "reddis://:s3cret@" + nowhere}, "--store: the URL has no scheme"},
		{[]string{"--from", missing.sourceURL}, missing.name},
		{[]string{"--from", r.source.sourceURL + "&grop=x"}, "grop"},
		{[]string{"--from", "amqp://me:s3cret@" + nowhere + "?queue=q"}, nowhere},
		{[]string{"--dlq", r.storeURL}, "--dlq: the scheme redis is for a store"},
		{[]string{"--http", nowhere}, "--http: the service's URL"},
		{[]string{"--http", "", "--", "./no-such-handler"}, "no-such-handler"},
		{[]string{"--", "true"}, "either --http"},
		{[]string{"--schema", "no-such.json"}, "--schema: open no-such.json"},
		{[]string{"--on-poison", "drop"}, "park|skip|halt|retry"},
		{[]string{"--concurrency", "1000000"}, "--concurrency is 1000000"},
		{[]string{"--listen", r.service.Listener.Addr().String()}, "--listen"},
	} {
		out, err := r.bezoar(append(r.runArgs("--http", r.service.URL), c.args...)...)
		if err == nil || !strings.Contains(out, c.want) || strings.Contains(out, "s3cret") {
			r.Errorf("%q: got %v and %q, want a failure that says %q and no secret", c.args, err, out, c.want)
		}
	}

	r.supervise(0, r.runArgs("--http", "http://"+nowhere))
	r.awaitLog("cannot connect to the service")
	noError(r.T, r.processes[0].Load().Signal(syscall.SIGTERM))
	r.await("a clean stop", func() bool { return r.exits.Load() == 1 })

	r.start(1)
	r.awaitAll()
	r.wantQuarantinesAtMost(0)
}

// runCommandHandler also covers the flags that wrap and watch a handler.
func runCommandHandler(r *runRig) {
	r.dlq.create()
	dir := r.TempDir()
	schema, seen := filepath.Join(dir, "schema.json"), filepath.Join(dir, "seen")
	noError(r.T, os.WriteFile(schema, []byte(`{"required": ["seq"]}`), 0o600))
	var alerted atomic.Bool
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		var alert struct{ Kind, Owner string }
		if json.NewDecoder(req.Body).Decode(&alert) == nil && alert.Kind == "invalid_messages" && alert.Owner == "checkout" {
			alerted.Store(true)
		}
	}))
	r.Cleanup(webhook.Close)
	listen := fmt.Sprint("127.0.0.1:", testenv.FreePort(r))
	r.supervise(0, r.runArgs("--schema", schema, "--dedupe-header", "id", "--listen", listen,
		"--alert-webhook", webhook.URL, "--producer", r.source.name+"=checkout", "--", "sh", "-c",
		`body=$(cat); case $body in *card*) echo "$body" >&2; exit 65;; esac; echo "$BEZOAR_MESSAGE_KEY $body$BEZOAR_TEST_REDIS" >>"$0"`, seen))

	message := func(key, id, body string) *transport.Message {
		return &transport.Message{Key: []byte(key), Body: []byte(body), Headers: []transport.Header{{Key: "id", Value: []byte(id)}}}
	}
	r.publish(message("a", "1", `{"seq":1}`), message("a", "1", `{"seq":1}`), message("a", "2", `{"seq":2}`),
		message("b", "3", `{}`), message("c", "4", `{"seq":1,"card":"`+runMarker+`"}`))
	r.await("two quarantines, an alert and each good order once", func() bool {
		text, _ := os.ReadFile(seen)
		return r.held().Quarantined == 2 && alerted.Load() && string(text) == "a {\"seq\":1}\na {\"seq\":2}\n"
	})
	for path, want := range map[string]string{"/healthz": "running", "/readyz": "running", "/metrics": "bezoar_"} {
		resp, err := http.Get("http://" + listen + path)
		noError(r.T, err)
		text, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if resp.StatusCode != http.StatusOK || !strings.Contains(string(text), want) || strings.Contains(string(text), runMarker) {
			r.Errorf("%s: got %d and %.200q, want 200 with %q and no payload", path, resp.StatusCode, text, want)
		}
	}
}
