package conformance

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport"
)

// process is a consumer running inside the test.
type process struct {
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	mortal bool // it may stop by itself
}

type option func(*core.Config)

// hasty makes a stop cancel handlers soon, for cases in which one is blocked.
func hasty(cfg *core.Config) { cfg.DrainTimeout = 3 * time.Second }

func withDLQ(dlq transport.Sink) option { return func(cfg *core.Config) { cfg.DLQ = dlq } }

func withPolicy(class core.Class, policy core.Policy) option {
	return func(cfg *core.Config) { cfg.Policies = map[core.Class]core.Policy{class: policy} }
}

func (h Harness) consume(ctx context.Context, name string, cfg core.Config, handle core.Handler) (err error) {
	if h.Run != nil {
		return h.Run(ctx, name, cfg, handle)
	}
	if cfg.Source == nil {
		if cfg.Source, err = h.Source(ctx, name); err != nil {
			return err
		}
	}
	c, err := core.New(cfg, handle)
	if err != nil {
		_ = cfg.Source.Close(ctx)
		return err
	}
	return c.Run(ctx)
}

func (p *probe) start(s script, options ...option) *process { return p.run(p.handler(s), options...) }

func (p *probe) run(handle core.Handler, options ...option) *process {
	cfg := core.Config{
		Name: p.name, Store: p.store, Observers: []core.Observer{p.journal},
		Logger: slog.New(slog.NewTextHandler(p.journal, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	for _, o := range options {
		o(&cfg)
	}
	proc := &process{done: make(chan struct{})}
	proc.ctx, proc.cancel = context.WithCancel(p.ctx)
	go func() {
		defer close(proc.done)
		proc.err = p.h.consume(proc.ctx, p.name, cfg, handle)
	}()
	p.processes = append(p.processes, proc)
	p.cleanup(func() {
		proc.cancel()
		select {
		case <-proc.done:
		case <-time.After(patience):
		}
	})
	return proc
}

func (proc *process) exited() bool {
	select {
	case <-proc.done:
		return true
	default:
		return false
	}
}

func (p *probe) stop(proc *process) {
	proc.cancel()
	p.until(proc.exited, "the consumer has not stopped: Fetch, Flush and Close must return when their context ends")
}

// blocked waits as a slow handler does, until its attempt is cancelled.
func blocked(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// tap is a sink that remembers what the broker has confirmed.
type tap struct {
	transport.Sink
	mu        sync.Mutex
	confirmed []transport.Message
}

func (t *tap) Send(ctx context.Context, ms ...*transport.Message) error {
	err := t.Sink.Send(ctx, ms...)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, m := range ms {
		if transport.ErrorAt(err, i) == nil {
			t.confirmed = append(t.confirmed, m.Clone())
		}
	}
	return err
}

func (t *tap) copies() []transport.Message {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.confirmed)
}

// deadLetters is a case's DLQ.
type deadLetters struct {
	*tap
	name string
}

func (p *probe) dlq(name string) deadLetters { return deadLetters{&tap{Sink: p.openSink(name)}, name} }

// awaitCopies returns a DLQ's n copies, from the broker if the harness can read it.
func (p *probe) awaitCopies(dlq deadLetters, n int) []transport.Message {
	p.until(func() bool { return len(dlq.copies()) >= n }, "a quarantined message has not been copied to the DLQ: Send must work once the destination exists")
	copies := dlq.copies()
	p.require(len(copies) == n, "the DLQ got %d copies, want %d: Send must return nil for what it has stored", len(copies), n)
	if p.h.Source == nil {
		return copies
	}
	src := p.openSource(dlq.name)
	for i := range copies {
		d := p.take(src, 1)[0]
		copies[i] = d.Message
		src.Ack(d)
	}
	p.close(src)
	return copies
}
