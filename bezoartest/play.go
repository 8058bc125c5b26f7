package bezoartest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

const (
	topicName = "messages"
	// healthyTraffic is the number of blank messages that succeed, unseen by the
	// handler, after each failure. They confirm a quarantine, earn its allowance
	// back and keep the breaker closed.
	healthyTraffic = 20
)

var errHeld = core.RetryAfter(time.Hour, errors.New("a held message is not run again"))

// player stands between the consumer and its source, handler and observer.
type player struct {
	transport.Source
	cfg      core.Config
	consumer *core.Consumer
	sink     transport.Sink
	sent     int
	// rested gets a value for each message that is acked or halts the partition.
	rested chan struct{}
	pulse  *atomic.Int64

	mu sync.Mutex // guards turn and its fields
	// turn is nil during healthy traffic.
	turn *turn
}

// turn is the message that is being judged.
type turn struct {
	m         *core.Message
	position  string
	attempts  int
	err       error
	succeeded bool
	// verdict is the event that delayed, quarantined or halted it.
	verdict core.Event
}

var outcomes = map[core.EventKind]Outcome{core.EventDelayed: Delayed, core.EventQuarantined: Quarantined, core.EventHalted: Halted}

// play runs in a bubble. It raises pulse for as long as it gets on.
func play(ctx context.Context, cfg core.Config, handle core.Handler, messages []*core.Message, pulse *atomic.Int64) (results []Result, err error) {
	topic := memory.New().Create(topicName, memory.Config{})
	p := &player{Source: topic.Source("test"), sink: topic.Sink(), rested: make(chan struct{}, healthyTraffic), pulse: pulse}
	cfg.Name = cmp.Or(cfg.Name, "test")
	cfg.Source, cfg.Store, cfg.DLQ, cfg.DLQReferences = p, memstore.New(), nil, false
	cfg.Observers, cfg.Logger = []core.Observer{p}, cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Limits.Abandoned = cmp.Or(cfg.Limits.Abandoned, len(messages))
	if cfg.Key != nil {
		cfg.Key = p.keyer(cfg.Key)
	}
	p.cfg = cfg
	if p.consumer, err = core.New(cfg, p.handler(handle)); err != nil {
		return nil, err
	}

	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(p.consumer.Run(ctx)) })
	defer running.Wait()
	defer stop(nil)

	for i, m := range messages {
		r := Result{Outcome: Halted}
		if i == 0 || results[i-1].Outcome != Halted {
			if r, err = p.judge(ctx, m); err != nil {
				return nil, fmt.Errorf("messages[%d]: %w", i, err)
			}
		}
		results = append(results, r)
	}
	return results, nil
}

func (p *player) judge(ctx context.Context, m *core.Message) (Result, error) {
	live := &turn{m: m, position: fmt.Sprintf("%s/0@%d", topicName, p.sent)}
	p.mu.Lock()
	p.turn = live
	p.mu.Unlock()
	if err := p.send(ctx, m, 1); err != nil {
		return Result{}, err
	}
	p.mu.Lock()
	t := *live
	p.turn = nil
	p.mu.Unlock()

	r := Result{Outcome: Parked, Attempts: t.attempts}
	if outcome, failed := outcomes[t.verdict.Kind]; failed {
		r.Outcome, r.Class, r.Err = outcome, t.verdict.Class, t.err
		if r.Err == nil {
			r.Err = p.recordedError(ctx, t.verdict)
		}
	} else if t.succeeded {
		r.Outcome = Succeeded
	}
	if r.Outcome == Halted || r.Err == nil && r.Attempts <= 1 {
		return r, nil
	}
	return r, p.send(ctx, &core.Message{}, healthyTraffic)
}

// send returns once n copies of m have come to rest.
func (p *player) send(ctx context.Context, m *core.Message, n int) error {
	if err := p.sink.Send(ctx, slices.Repeat([]*core.Message{m}, n)...); err != nil {
		return err
	}
	p.sent += n
	patience := 30*time.Minute + 10*p.cfg.Timeout
	giveUp := time.NewTimer(patience)
	defer giveUp.Stop()
	for range n {
		select {
		case <-p.rested:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-giveUp.C:
			status := p.consumer.Status()
			return fmt.Errorf("no outcome after %v of fake time (paused: %v) %s", patience, status.Paused, status.SourceError)
		}
	}
	synctest.Wait()
	p.pulse.Add(1)
	return nil
}

// recordedError describes a failure for which the handler returned no error.
func (p *player) recordedError(ctx context.Context, e core.Event) error {
	if admin, err := quarantine.NewAdmin(p.cfg.Store, "test").Open(ctx, p.cfg.Name); err == nil {
		if held, err := admin.Show(ctx, e.RecordID); err == nil && held.Failure != nil {
			return fmt.Errorf("%s [%s]", held.Failure.Text, e.Summary)
		}
	}
	return errors.New(e.Summary) // a message that halts has no record
}

func (p *player) handler(handle core.Handler) core.Handler {
	return func(ctx context.Context, m *core.Message) error {
		if attempt, _ := core.AttemptFrom(ctx); attempt.RecordID != "" {
			return errHeld
		}
		t := p.present(m)
		if t == nil {
			return nil
		}
		p.mu.Lock()
		t.attempts, t.err = t.attempts+1, nil
		p.mu.Unlock()
		err := handle(ctx, m)
		p.mu.Lock()
		defer p.mu.Unlock()
		t.err, t.succeeded = err, err == nil
		return err
	}
}

func (p *player) keyer(key func(*core.Message) ([]byte, error)) func(*core.Message) ([]byte, error) {
	return func(m *core.Message) ([]byte, error) {
		if p.present(m) == nil {
			return nil, nil
		}
		return key(m)
	}
}

// present returns the turn, and gives m back what the broker has replaced.
func (p *player) present(m *core.Message) *turn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.turn != nil {
		given := p.turn.m
		m.ID, m.Topic, m.Timestamp = cmp.Or(given.ID, m.ID), cmp.Or(given.Topic, m.Topic), cmp.Or(given.Timestamp, m.Timestamp)
		m.Partition, m.Offset, m.Positioned = given.Partition, given.Offset, given.Positioned
	}
	return p.turn
}

func (p *player) Ack(d *transport.Delivery) {
	p.Source.Ack(d)
	p.rested <- struct{}{}
}

func (p *player) Event(e core.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t := p.turn; t != nil && e.Position == t.position && t.verdict.Kind == "" && outcomes[e.Kind] != "" {
		if t.verdict = e; e.Kind == core.EventHalted {
			p.rested <- struct{}{}
		}
	}
}

func (p *player) Status(core.Status) { p.pulse.Add(1) }
