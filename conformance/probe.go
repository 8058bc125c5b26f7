package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/store/sqlstore"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// patience is long because it only ever delays a failing case.
	patience = 2 * time.Minute
	// quietTime is how long a case watches for something that must not happen.
	quietTime = 2 * time.Second
	pollEvery = 100 * time.Millisecond
)

// probe is one case's destination, store and consumers. Its methods end the
// case on a fault, so only the case's own goroutine may call them.
type probe struct {
	*journal
	t     *testing.T
	ctx   context.Context
	h     Harness
	name  string // of the destination and of the consumer
	dir   string
	info  transport.Info
	store store.Store
	sink  transport.Sink
	sent  []string

	processes []*process
	cleanups  *[]func()
}

// verdict is the panic that ends a case early.
type verdict struct {
	lacks string
	err   error
}

func runProbe(t *testing.T, h Harness, run func(*probe)) (lacks string, err error) {
	p := &probe{journal: newJournal(), t: t, ctx: t.Context(), h: h, dir: t.TempDir(), cleanups: new([]func())}
	defer func() {
		for _, cleanup := range slices.Backward(*p.cleanups) {
			cleanup()
		}
		switch v := recover().(type) {
		case nil:
		case verdict:
			lacks, err = v.lacks, v.err
		default:
			panic(v)
		}
	}()
	p.require(h.Create != nil && h.Sink != nil && (h.Source != nil || h.Run != nil), "the Harness needs Create, Sink, and Source or Run")
	p.store, err = h.openStore(p.ctx, p.dir)
	p.must(err, "open the store")
	p.cleanup(func() { _ = p.store.Close() })
	p.open()
	run(p)
	return "", nil
}

func (h Harness) openStore(ctx context.Context, dir string) (store.Store, error) {
	switch {
	case h.Store != nil:
		return h.Store(ctx)
	case h.FakeTime:
		return memstore.New(), nil
	}
	return sqlstore.Open(ctx, "sqlite:"+filepath.Join(dir, "store.db"))
}

func (p *probe) open() {
	p.name = p.create(newName())
	p.sink = p.openSink(p.name)
	if p.info.Ordered = true; p.h.Source != nil {
		src := p.openSource(p.name)
		p.info = src.Info()
		p.close(src)
	}
}

// neighbour is another consumer name, with its own destination, in the same store.
func (p *probe) neighbour() *probe {
	n := &probe{journal: newJournal(), t: p.t, ctx: p.ctx, h: p.h, dir: p.dir, store: p.store, cleanups: p.cleanups}
	n.open()
	return n
}

func newName() string { return "conformance_" + strings.ToLower(rand.Text()[:16]) }

func (p *probe) cleanup(f func()) { *p.cleanups = append(*p.cleanups, f) }

func (p *probe) require(ok bool, format string, args ...any) {
	if !ok {
		panic(verdict{err: fmt.Errorf("%s%s", fmt.Sprintf(format, args...), p.lastWords())})
	}
}

func (p *probe) must(err error, doing string) { p.require(err == nil, "could not %s: %v", doing, err) }

func (p *probe) has(c Capability) bool {
	return !slices.Contains(p.h.Lacks, c) && (c != Order || p.info.Ordered)
}

func (p *probe) needs(cs ...Capability) {
	for _, c := range cs {
		p.skipUnless(p.has(c), string(c))
	}
}

func (p *probe) needsSource() {
	p.skipUnless(p.h.Run == nil, "a Source of its own: the harness has Run")
}

func (p *probe) skipUnless(ok bool, lacks string) {
	if !ok {
		panic(verdict{lacks: lacks})
	}
}

// await polls until wrong returns "". If it never does, its last answer is the fault.
func (p *probe) await(wrong func() string) {
	for deadline := time.Now().Add(patience); ; time.Sleep(pollEvery) {
		problem := wrong()
		p.checkInvariants()
		if problem == "" {
			return
		}
		p.require(time.Now().Before(deadline), "after %v, %s", patience, problem)
	}
}

func (p *probe) until(done func() bool, problem string) {
	p.await(func() string {
		if done() {
			return ""
		}
		return problem
	})
}

func (p *probe) checkInvariants() {
	for _, proc := range p.processes {
		if proc.exited() && proc.ctx.Err() == nil && !proc.mortal {
			p.require(false, "the consumer stopped by itself with %v: wrap ErrFatal only around what waiting cannot mend", proc.err)
		}
	}
	if p.has(Order) {
		breach := p.disorder()
		p.require(breach == "", "%s: deliver each key in the order sent, to one consumer at a time, and send its acks in order", breach)
	}
}

func (p *probe) create(name string) string {
	p.must(p.h.Create(p.t, name), "create a destination")
	return name
}

type closer interface{ Close(context.Context) error }

func (p *probe) close(c closer) { p.must(p.tryClose(c), "close") }

func (p *probe) tryClose(c closer) error {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	return c.Close(ctx)
}

func (p *probe) openSink(name string) transport.Sink {
	sink, err := p.h.Sink(p.ctx, name)
	p.must(err, "open a sink, which must work before its destination exists too")
	p.cleanup(func() { _ = p.tryClose(sink) })
	return sink
}

func (p *probe) openSource(name string) transport.Source {
	src, err := p.h.Source(p.ctx, name)
	p.must(err, "open a source")
	p.cleanup(func() { _ = p.tryClose(src) })
	return src
}

func (p *probe) trySend(sink transport.Sink, wait time.Duration, ms ...*transport.Message) error {
	ctx, cancel := context.WithTimeout(p.ctx, wait)
	defer cancel()
	return sink.Send(ctx, ms...)
}

func (p *probe) publish(ms ...*transport.Message) {
	p.must(p.trySend(p.sink, patience, ms...), "send")
}

// send publishes labelled messages.
func (p *probe) send(labels ...string) {
	ms := make([]*transport.Message, len(labels))
	for i, label := range labels {
		ms[i] = labelled(label)
	}
	p.publish(ms...)
	p.sent = append(p.sent, labels...)
}

// records returns what the store holds, each line in order.
func (p *probe) records() (all []*quarantine.Record) {
	book, err := park.Open(p.ctx, p.store, p.name)
	if errors.Is(err, park.ErrUnknownName) {
		return nil
	}
	p.must(err, "read the store")
	lines := map[string]*park.Line{}
	for page, err := range book.AllLines(p.ctx, "", 1000) {
		p.must(err, "read the store")
		for _, l := range page {
			lines[l.ID] = l
		}
	}
	for page, err := range book.AllEntries(p.ctx, "", "", 1000) {
		p.must(err, "read the store")
		for _, e := range page {
			if l := lines[e.LineID]; l != nil {
				all = append(all, quarantine.NewRecord(p.name, l, e.Entry))
			}
		}
	}
	return all
}

// held returns the labels of the records in a state, or in any, sorted.
func (p *probe) held(states ...park.State) (labels []string) {
	for _, r := range p.records() {
		if len(states) == 0 || slices.Contains(states, r.State) {
			labels = append(labels, string(r.Message.Body))
		}
	}
	slices.Sort(labels)
	return labels
}

// replay replays every quarantined message, as an operator does.
func (p *probe) replay(rate float64) {
	admin, err := quarantine.NewAdmin(p.store, "conformance").Open(p.ctx, p.name)
	p.must(err, "read the store")
	plan, err := admin.Plan(p.ctx, quarantine.Request{Action: quarantine.ActionReplay})
	p.must(err, "plan a replay")
	result, err := admin.Replay(p.ctx, plan, quarantine.Options{Rate: rate, Patience: patience, AtOnce: true})
	p.must(err, "replay")
	p.require(len(result.Busy) == 0, "a quarantined message is still leased: the store must apply every commit")
}

const lostAdvice = "ack a message only when Ack is called, deliver again what was not acked, and make the store keep every commit"

// awaitAccounted waits until all that was sent has succeeded or is held.
func (p *probe) awaitAccounted() {
	p.await(func() string {
		held := p.held()
		lost := slices.DeleteFunc(p.unhandled(p.sent), func(l string) bool { return slices.Contains(held, l) })
		return complaint(lost, "neither succeeded nor are held: "+lostAdvice)
	})
}

// awaitHandled waits until the labels, or all that was sent, have succeeded.
func (p *probe) awaitHandled(advice string, labels ...string) {
	if labels == nil {
		labels = p.sent
	}
	p.await(func() string {
		if lost := p.unhandled(labels); len(lost) > 0 || !p.has(Order) {
			return complaint(lost, "did not succeed: "+cmp.Or(advice, lostAdvice))
		}
		return complaint(p.regressed(), "ran again without what came after them: send each key's acks in order, so that what is redelivered is a suffix")
	})
}

// awaitQuarantined waits until exactly these labels, in sorted order, are quarantined.
func (p *probe) awaitQuarantined(want ...string) {
	p.await(func() string {
		if got := p.held(park.Quarantined); !slices.Equal(got, want) {
			return fmt.Sprintf("%q are quarantined, want %q: give each message the Key that it was sent with, %s", got, want, lostAdvice)
		}
		return ""
	})
}

func (p *probe) awaitCall(label string, n int) {
	p.until(func() bool { return len(p.calls(label)) >= n }, fmt.Sprintf("%s has not reached the handler %d times: %s", label, n, lostAdvice))
}

func complaint(labels []string, problem string) string {
	if len(labels) == 0 {
		return ""
	}
	return fmt.Sprintf("%d messages (%s) %s", len(labels), strings.Join(labels[:min(len(labels), 8)], " "), problem)
}
