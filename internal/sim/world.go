package sim

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

const name = "sim"

// Options changes a run. The zero value is a plain one.
type Options struct {
	// Trace adds each commit, delivery and ack to the transcript.
	Trace bool
	// Patience is how long each phase after the storm may take. Default 10 min.
	Patience time.Duration
	// Store and Source, if set, wrap the real ones, to show that a flaw is caught.
	Store  func(store.Store) store.Store
	Source func(transport.Source) transport.Source
}

// world is the broker, the store, the processes and the people of one history.
type world struct {
	*History
	opts       Options
	start      time.Time
	topic, dlq *memory.Topic
	store      store.Store
	// book reads the store directly, out of the reach of faults.
	book  *park.Book
	admin *quarantine.Consumer
	// storm ends when the faults do.
	storm              context.Context
	faults, supervisor sync.WaitGroup

	mu      sync.Mutex // guards History, every process, and all below
	slots   []*process
	started int
	crashes int
	active  map[mishap]int
	flakes  []int
	heads   map[string]head
	fixed   bool
	ending  bool
}

// Run plays the history of one seed. Call it inside a testing/synctest bubble,
// which itself reports leaked goroutines and deadlocks.
func Run(ctx context.Context, seed uint64, opts Options) (*History, error) {
	p, broker := newPlan(seed), memory.New()
	w := &world{
		History: &History{plan: p}, opts: opts, start: time.Now(), store: memstore.New(),
		topic: broker.Create("orders", p.topic), dlq: broker.Create("orders.dlq", memory.Config{}),
		slots: make([]*process, p.consumers), flakes: make([]int, len(p.messages)),
		active: map[mishap]int{}, heads: map[string]head{},
	}
	var err error
	if w.book, err = park.Create(ctx, w.store, name); err != nil {
		return nil, err
	}
	if opts.Store != nil {
		w.store = opts.Store(w.store)
	}
	storm, calm := context.WithTimeout(ctx, p.stormy+time.Second/2)
	defer calm()
	w.storm = storm
	tools := &process{world: w, id: operator, life: ctx}
	for w.admin == nil {
		w.admin, _ = quarantine.NewAdmin(faultyStore{tools}, "operator").Open(ctx, name) // only the storm fails it
	}

	for slot := range w.slots {
		w.supervisor.Go(func() { w.supervise(ctx, slot) })
	}
	for _, f := range p.faults {
		w.faults.Go(func() { w.inflict(ctx, f) })
	}
	err = w.produce(ctx)
	<-storm.Done()
	w.faults.Wait()
	w.recover(ctx)

	w.locked(func() {
		w.ending = true
		for _, p := range w.slots {
			if p != nil {
				p.stop()
			}
		}
	})
	w.supervisor.Wait()
	time.Sleep(time.Minute) // whatever is still there after this has leaked
	w.check()
	return w.History, err
}

func (w *world) produce(ctx context.Context) error {
	for i, m := range w.plan.messages {
		time.Sleep(m.at - time.Since(w.start))
		sent := &transport.Message{Body: []byte(strconv.Itoa(i))}
		if m.key != "" {
			sent.Key = []byte(m.key)
		}
		if err := w.topic.Sink().Send(ctx, sent); err != nil {
			return err
		}
	}
	return nil
}

// index is a message's place in the plan.
func index(m *transport.Message) int {
	i, _ := strconv.Atoi(string(m.Body)) // produce wrote it
	return i
}

// recover is what follows the storm: the consumers must get past the poison by
// themselves, and once it is fixed and replayed nothing may be left.
func (w *world) recover(ctx context.Context) {
	w.note(operator, "the faults are over")
	w.await("Recovered", func() string {
		if s, err := w.admin.Status(ctx); err != nil || s.Orders.Paused && w.admin.Resume(ctx, quarantine.ResumeOptions{}) != nil {
			return "the operator cannot resume"
		}
		return ""
	})
	if w.plan.strategy != core.Halt && w.plan.limits.Held == 0 {
		w.await("PoisonIsolated", func() string {
			if w.plan.storeless && len(w.dlq.Messages()) >= allowance {
				return "" // what the allowance keeps out of the DLQ has nowhere else to go
			}
			return w.unacked()
		})
	} else if w.unacked() != "" {
		time.Sleep(3 * time.Second) // to get as far as a halt or the cap
	}
	w.await("CopiedToDLQ", func() string { return w.uncopied(ctx) })

	w.locked(func() { w.fixed = true })
	w.note(operator, "the poison is fixed")
	w.await("Recovered", func() string {
		left := w.unacked()
		if left != "" && w.plan.strategy == core.Halt {
			_ = w.admin.Resume(ctx, quarantine.ResumeOptions{}) // the next round tries again
		}
		if t, _ := w.book.Totals(ctx); t.Quarantined > 0 {
			w.operate(ctx, replay)
		}
		return left + w.leftovers(ctx)
	})
	w.locked(func() {
		for _, m := range w.topic.Dropped() {
			w.events = append(w.events, event{at: time.Since(w.start), verb: dropped, message: index(&m)})
		}
	})
}

// await polls until wrong has nothing to say, and breaches the promise if that
// takes too long.
func (w *world) await(promise string, wrong func() string) {
	const poll = 377 * time.Millisecond
	patience := cmp.Or(w.opts.Patience, 10*time.Minute)
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		what := wrong()
		if what == "" {
			return
		}
		if time.Now().After(deadline) {
			w.locked(func() { w.breach(promise, "after %v: %s", patience, what) })
			return
		}
	}
}

func (w *world) unacked() string {
	if ms := w.topic.Unacked(name); len(ms) > 0 {
		return fmt.Sprintf("the broker still has %d messages, from m%d; ", len(ms), index(&ms[0]))
	}
	return ""
}

// uncopied names a quarantined record that has no copy in the DLQ.
func (w *world) uncopied(ctx context.Context) string {
	copies := map[string]bool{}
	for _, m := range w.dlq.Messages() {
		id, _ := m.Header(quarantine.HeaderID)
		copies[string(id)] = true
	}
	for lines, err := range w.book.AllLines(ctx, "", 1000) {
		if err != nil {
			return err.Error()
		}
		for _, l := range lines {
			if l.State == park.Quarantined && !copies[l.HeadID()] {
				return l.HeadID() + " is quarantined, and the DLQ has no copy"
			}
		}
	}
	return ""
}

// leftovers names what a store that holds nothing should not have: a line, an
// entry, an index item, a copy that is owed, or a counter of any of those.
func (w *world) leftovers(ctx context.Context) string {
	for _, prefix := range []string{park.LineKey(""), park.EntryKey(""), "d/", "g/", "o/", "c/", "n/"} {
		items, err := w.book.Store().Range(ctx, name, store.Prefix(prefix, 2))
		if err != nil {
			return err.Error()
		}
		for _, it := range items {
			if !strings.HasSuffix(it.Key, "/births") { // it only ever rises
				return "the store still has " + it.Key
			}
		}
	}
	return ""
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// add is called with w.mu held.
func (w *world) add(e event) {
	e.at = time.Since(w.start)
	w.events = append(w.events, e)
}

func (w *world) note(process int, text string) {
	w.locked(func() { w.add(event{process: process, verb: noted, message: noMessage, note: text}) })
}

// sleep reports whether ctx has outlived the wait.
func sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
