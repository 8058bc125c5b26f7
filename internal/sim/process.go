package sim

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

const (
	handlerTimeout = time.Second
	// mostCrashes bounds the crashes at calls, so that some work gets done.
	mostCrashes = 4
)

var errBug = errors.New("a bug")

// process is one life of one consumer. Its goroutines cannot be killed, so once
// it has died its store, source, DLQ and handler do nothing while they run out.
type process struct {
	*world
	id     int
	source *memory.Source
	// life ends at its death; stop asks it to shut down.
	life       context.Context
	kill, stop context.CancelFunc

	storeCuts int
	// unsettled is in the order of delivery.
	unsettled []*transport.Delivery
}

// supervise keeps one process running.
func (w *world) supervise(ctx context.Context, slot int) {
	for {
		time.Sleep(w.dice(slot, "start").between(time.Millisecond, 200*time.Millisecond))
		p := &process{world: w, source: w.topic.Source(name)}
		var running context.Context
		p.life, p.kill = context.WithCancel(ctx)
		running, p.stop = context.WithCancel(p.life)
		ending := false
		w.locked(func() {
			w.started++
			p.id, w.slots[slot], ending = w.started, p, w.ending
		})
		if ending {
			p.kill()
			return
		}
		w.supervisor.Go(func() { p.run(running) })
		<-p.life.Done()
	}
}

func (p *process) run(ctx context.Context) {
	cfg := core.Config{
		Name: name, Source: p.faultySource(), Store: faultyStore{p}, DLQ: faultySink{p},
		Concurrency: p.plan.concurrency, OnPoison: p.plan.strategy, Limits: p.plan.limits,
		Timeout: handlerTimeout, Logger: slog.New(slog.DiscardHandler),
	}
	if p.plan.storeless {
		cfg.Store = nil
	}
	if p.plan.customKey {
		cfg.Key = func(m *core.Message) ([]byte, error) { return m.Key, nil }
	}
	c, err := core.New(cfg, p.handle)
	if err == nil {
		err = c.Run(ctx)
	}
	p.locked(func() {
		if p.life.Err() != nil {
			return
		}
		if err != nil {
			p.breach("KeptRunning", "p%d ended with: %v", p.id, err)
		}
		if len(p.unsettled) > 0 {
			p.breach("SettledOnce", "p%d shut down without settling m%d", p.id, index(&p.unsettled[0].Message))
		}
		p.add(event{process: p.id, verb: exited, message: noMessage})
		p.kill()
	})
}

// die is called with the world's lock held.
func (p *process) die(culprit int, where string) {
	if p.life.Err() == nil {
		p.add(event{process: p.id, verb: died, message: culprit, note: where})
		p.source.Crash()
		p.kill()
	}
}

// dice is the luck of one call.
type dice struct{ rand.PCG }

// dice depends on who calls what and when, and not on how many draws came
// before, so goroutines that wake at one instant get the same in any order.
func (w *world) dice(who int, what string) *dice {
	d := new(dice)
	d.Seed(w.plan.seed*0x9e3779b97f4a7c15+uint64(who), xxhash.Sum64String(what)^uint64(time.Since(w.start))*0xbf58476d1ce4e5b9) //nolint:gosec // any bits will do
	return d
}

func (d *dice) chance(p float64) bool { return float64(d.Uint64()>>11)/(1<<53) < p }

func (d *dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Uint64()%uint64(most-least)) //nolint:gosec // below most
}

// mayCrash kills the process at this point, with a chance in proportion to weight.
func (p *process) mayCrash(d *dice, weight float64, when, call string) {
	if p.id == operator || !d.chance(weight*p.plan.crashRate) || p.storm.Err() != nil {
		return
	}
	p.locked(func() {
		if p.crashes < mostCrashes && p.life.Err() == nil {
			p.crashes++
			p.die(noMessage, when+" "+call)
		}
	})
}

// handle is the handler. Its effect is the event that says it succeeded.
func (p *process) handle(ctx context.Context, m *core.Message) (err error) {
	i := index(m)
	attempt, _ := core.AttemptFrom(ctx)
	e := event{process: p.id, verb: began, message: i, record: attempt.RecordID}
	nature := healthy
	p.locked(func() {
		if p.life.Err() == nil {
			p.add(e)
		}
		if !p.fixed {
			nature = p.plan.messages[i].nature
		}
	})

	switch d := p.dice(p.id, "handle "+string(m.Body)); nature {
	case slow:
		if !sleep(ctx, d.between(handlerTimeout/10, handlerTimeout*11/10)) {
			err = ctx.Err()
			time.Sleep(d.between(0, 5*time.Millisecond)) // or all that are cancelled return at one instant
		}
	case hangs:
		sleep(p.life, d.between(2*handlerTimeout, 5*handlerTimeout))
		err = context.DeadlineExceeded
	default:
		time.Sleep(d.between(100*time.Microsecond, 20*time.Millisecond))
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if nature == killer {
		p.die(i, "")
	}
	switch {
	case p.life.Err() != nil:
		return errDead
	case err != nil:
		e.class = core.ClassTransient
	case p.active[badDeploy] > 0, nature == buggy, nature == panics:
		e.class, err = core.ClassUnknown, errBug
	case nature == invalid:
		e.class, err = core.ClassInvalid, core.Invalid(errBug)
	case p.active[dependencyOutage] > 0, nature == flaky && p.flakes[i] < p.plan.messages[i].flakes:
		p.flakes[i]++
		e.class, err = core.ClassTransient, core.Transient(errInjected)
	}
	if e.verb = succeeded; err != nil {
		e.verb = failed
	}
	if p.add(e); nature == panics {
		panic(err)
	}
	return err
}
