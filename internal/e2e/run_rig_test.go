package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	runKeys   = 30
	runPerKey = 10
	runTotal  = runKeys * runPerKey
	// runMarker is in every key, body and error answer, and must reach no log.
	runMarker = "4111-private"
)

// runOrder is a message: the Seq'th of a customer, counting from 1.
type runOrder struct {
	Customer int    `json:"customer"`
	Seq      int    `json:"seq"`
	Card     string `json:"card,omitempty"`
}

// runRig is one case: a queue, a DLQ, a store, a service that checks the order
// of what it accepts, and the `bezoar run` processes between them.
type runRig struct {
	*testing.T
	binary, name, storeURL, logFile string
	source, dlq                     runQueue
	service                         *httptest.Server
	book                            *park.Book
	// answer gives the service's status for an order from the process in a slot.
	answer func(slot int, o runOrder) int

	processes [3]atomic.Pointer[os.Process]
	exits     atomic.Int64

	mu              sync.Mutex
	highest, latest [runKeys]int
	peakQuarantined int64
}

func newRunRig(t *testing.T, binary string, queue func(*testing.T) runQueue, storeURL string) *runRig {
	r := &runRig{
		T: t, binary: binary, name: testenv.Name(t), storeURL: storeURL, source: queue(t), dlq: queue(t),
		logFile: filepath.Join(t.TempDir(), "log"), answer: func(int, runOrder) int { return http.StatusOK },
	}
	r.source.create()
	st, err := connect.Store(t.Context(), storeURL)
	noError(t, err)
	t.Cleanup(func() { st.Close() })
	r.book, err = park.Create(t.Context(), st, r.name)
	noError(t, err)
	r.service = httptest.NewServer(r)
	t.Cleanup(r.service.Close)
	t.Cleanup(func() {
		log := r.log()
		if strings.Contains(log, runMarker) {
			t.Error("the log quotes a key, a body or an answer")
		}
		if t.Failed() {
			t.Logf("%d handled, %d exits; the log ends:\n%s", r.handled(), r.exits.Load(), log[max(len(log)-4000, 0):])
		}
	})
	return r
}

func (r *runRig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var o runOrder
	if json.NewDecoder(req.Body).Decode(&o) != nil {
		http.Error(w, "not an order", http.StatusMethodNotAllowed)
		return
	}
	o.Card = ""
	slot, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Path, "/"))
	if status := r.answer(slot, o); status != http.StatusOK {
		http.Error(w, "refused card "+runMarker, status)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if o.Seq > r.highest[o.Customer]+1 {
		r.Errorf("%+v succeeded before the customer's order %d", o, r.highest[o.Customer]+1)
	}
	r.highest[o.Customer], r.latest[o.Customer] = max(r.highest[o.Customer], o.Seq), o.Seq
}

// handled counts the different orders that have succeeded.
func (r *runRig) handled() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, seq := range r.highest {
		n += seq
	}
	return n
}

// send publishes every customer's orders from first to last.
func (r *runRig) send(first, last int) {
	var ms []*transport.Message
	for seq := first; seq <= last; seq++ {
		for customer := range runKeys {
			body, _ := json.Marshal(runOrder{customer, seq, runMarker})
			ms = append(ms, &transport.Message{Key: fmt.Appendf(nil, "%s-%d", runMarker, customer), Body: body})
		}
	}
	r.publish(ms...)
}

func (r *runRig) publish(ms ...*transport.Message) {
	sink, err := connect.Sink(r.Context(), r.source.url)
	noError(r.T, err)
	defer sink.Close(r.Context())
	noError(r.T, sink.Send(r.Context(), ms...))
}

func (r *runRig) runArgs(more ...string) []string {
	return append([]string{"run", "--from", r.source.sourceURL, "--store", r.storeURL, "--name", r.name, "--dlq", r.dlq.url}, more...)
}

// start keeps n consumers of the service running, and waits until all are up.
func (r *runRig) start(n int) {
	for slot := range n {
		r.supervise(slot, r.runArgs("--http", fmt.Sprint(r.service.URL, "/", slot)))
	}
	r.await("the consumers to start", func() bool {
		live, err := control.Processes(r.Context(), r.book)
		return err == nil && len(live) >= n
	})
}

// supervise restarts a consumer whenever it is killed, until the case ends.
func (r *runRig) supervise(slot int, args []string) {
	log, err := os.OpenFile(r.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	noError(r.T, err)
	var done sync.WaitGroup
	r.Cleanup(done.Wait)
	done.Go(func() {
		defer log.Close()
		for r.Context().Err() == nil {
			cmd := exec.CommandContext(r.Context(), r.binary, args...)
			cmd.Stdout, cmd.Stderr = log, log
			if cmd.Start() != nil {
				return
			}
			r.processes[slot].Store(cmd.Process)
			_ = cmd.Wait()
			r.exits.Add(1)
			if cmd.ProcessState.Exited() {
				if !cmd.ProcessState.Success() {
					r.Errorf("a consumer stopped by itself: %v", cmd.ProcessState)
				}
				return
			}
		}
	})
}

func (r *runRig) kill(slot int) { _ = r.processes[slot].Load().Kill() }

func (r *runRig) log() string {
	text, _ := os.ReadFile(r.logFile)
	return string(text)
}

// await starts its patience anew whenever an order succeeds. It also watches
// the store, so that a passing quarantine is noticed.
func (r *runRig) await(what string, done func() bool) {
	r.Helper()
	for finished := false; !finished; {
		before := r.handled()
		testenv.Eventually(r, what, func() bool {
			if r.Failed() {
				r.FailNow()
			}
			r.peakQuarantined = max(r.peakQuarantined, r.held().Quarantined)
			if finished = done(); !finished {
				time.Sleep(80 * time.Millisecond) // many cases poll at once
			}
			return finished || r.handled() > before
		})
	}
}

func (r *runRig) awaitLog(text string) {
	r.Helper()
	r.await("the log to say "+strconv.Quote(text), func() bool { return strings.Contains(r.log(), text) })
}

func (r *runRig) held() park.Totals {
	totals, err := r.book.Totals(r.Context())
	noError(r.T, err)
	return totals
}

// awaitIsolated waits until one order is quarantined with only its followers
// behind it, and checks the DLQ's copy.
func (r *runRig) awaitIsolated(bad runOrder, class string) {
	r.Helper()
	followers := runPerKey - bad.Seq
	r.await("one quarantine, and every other customer's orders", func() bool {
		held := r.held()
		return held.Quarantined == 1 && held.Held == int64(1+followers) && r.handled() == runTotal-1-followers
	})
	copies := r.copies()
	if len(copies) != 1 || r.peakQuarantined != 1 {
		r.Fatalf("%d DLQ copies and up to %d quarantined, want 1", len(copies), r.peakQuarantined)
	}
	bad.Card = runMarker
	body, _ := json.Marshal(bad)
	if got, _ := copies[0].Header(quarantine.HeaderFailureClass); string(got) != class || string(copies[0].Body) != string(body) {
		r.Fatalf("the DLQ has %s as %s, want %s as %s", copies[0].Body, got, body, class)
	}
}

// copies reads the DLQ, once it is owed nothing.
func (r *runRig) copies() (ms []*transport.Message) {
	r.await("the outbox to empty", func() bool {
		owes, err := r.book.OwesCopies(r.Context())
		return err == nil && !owes
	})
	noError(r.T, connect.Browse(r.Context(), r.dlq.url, func(m *transport.Message) error {
		kept := m.Clone()
		ms = append(ms, &kept)
		return nil
	}))
	return ms
}

// awaitAll waits until every customer stands at the last order, and nothing is held.
func (r *runRig) awaitAll() {
	r.Helper()
	r.await("every order to be handled", func() bool {
		held := r.held().Held
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, seq := range r.latest {
			if seq != runPerKey {
				return false
			}
		}
		return held == 0
	})
}

func (r *runRig) wantQuarantinesAtMost(limit int) {
	r.Helper()
	ids := map[string]bool{}
	for _, m := range r.copies() {
		id, _ := m.Header(quarantine.HeaderID)
		ids[string(id)] = true
	}
	n := max(len(ids), int(r.peakQuarantined))
	if r.Logf("%d quarantined", n); n > limit {
		r.Errorf("%d messages were quarantined, want at most %d", n, limit)
	}
}

// bezoar runs the command to its end.
func (r *runRig) bezoar(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(r.Context(), 90*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, r.binary, args...).CombinedOutput()
	return string(out), err
}

func (r *runRig) replayAll() {
	r.Helper()
	if out, err := r.bezoar("replay", "--all", "--yes", "--store", r.storeURL, "--name", r.name); err != nil {
		r.Fatalf("replay: %v\n%s", err, out)
	}
}
