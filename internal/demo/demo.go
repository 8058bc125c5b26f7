// Package demo is `bezoar demo`: the real pipeline in a supervised child
// process, on an in-process Kafka and a SQLite store. Every figure that it
// prints is counted, and it fails if one breaks a promise.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// The most that Options.Messages may hold: the demo's Kafka is in memory.
const (
	MaxMessages     = 100_000
	MaxBytes        = 128 << 20
	MaxMessageBytes = 16 << 20
)

const (
	customers    = 25
	perAct       = 100
	killerCoupon = "FRIEND"
	outage       = 3 * time.Second
	maxDeaths    = 4
	// Each bad order is the second of its customer's four in its act.
	malformedAt = customers + 7
	killerAt    = 2*perAct + customers + 19
)

// Options describes one run.
type Options struct {
	Out io.Writer
	// Worker is a command line that calls [Worker].
	Worker []string
	// Messages, unless nil, are consumed in place of the demo's own orders.
	Messages []*transport.Message
	// Inspect, if set, is called before the fix, while the bad messages are held.
	// They may be replayed or discarded meanwhile, so the demo ends there.
	Inspect func(ctx context.Context, storeURL string) error
}

// Run plays the demo. Whichever way it ends, it leaves no file or process behind.
func Run(ctx context.Context, opts Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s := &stage{Options: opts, ledger: &ledger{lastOf: map[string]int{}}, stopWorker: func() {}, fail: fail}
	defer s.close()
	err := s.play(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *stage) play(ctx context.Context) error {
	if err := s.open(ctx); err != nil {
		return err
	}
	s.deploy(ctx, false)
	acts := []func(context.Context) error{s.malformed, s.outage, s.killer, s.fix}
	if s.Messages != nil {
		acts = []func(context.Context) error{s.file, s.fix}
	}
	for _, act := range acts {
		if err := act(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) say(format string, args ...any) { fmt.Fprintf(s.Out, format+"\n", args...) }

// orders makes the demo's orders for one act, the customers taking turns.
func orders(act int) []*transport.Message {
	var ms []*transport.Message
	for n := act * perAct; n < (act+1)*perAct; n++ {
		amount := fmt.Sprint(500 + n*137%9000)
		switch n {
		case malformedAt:
			amount = `"12.50"`
		case killerAt:
			amount += `,"coupon":"` + killerCoupon + `"`
		}
		key := fmt.Appendf(nil, "customer-%02d", n%customers)
		ms = append(ms, &transport.Message{Key: key, Body: fmt.Appendf(nil, `{"order":%d,"customer":"%s","cents":%s}`, 1000+n, key, amount)})
	}
	return ms
}

// followers counts the orders behind the n'th of its customer, among those sent.
func followers(n, sent int) int64 { return int64((sent - 1 - n) / customers) }

// report prints where things stand, and checks it against what must be held.
func (s *stage) report(f figures, quarantined, parked int64) error {
	s.standing(f)
	if f.Quarantined != quarantined || f.Parked != parked || f.outOfOrder > 0 {
		return fmt.Errorf("want %d quarantined, %d parked and none out of order; %d were out of order", quarantined, parked, f.outOfOrder)
	}
	return nil
}

func (s *stage) standing(f figures) {
	s.say("   %d sent: %d handled, %d quarantined, %d parked\n", f.sent, f.handled, f.Quarantined, f.Parked)
}

func (s *stage) malformed(ctx context.Context) error {
	s.say("A billing consumer reads the orders of %d customers from Kafka.\n", customers)
	s.say(`1. A malformed order: its amount is "12.50", not a number of cents.`)
	if err := s.send(ctx, orders(0)); err != nil {
		return err
	}
	f, err := s.await(ctx, figures.settled)
	if err != nil {
		return err
	}
	s.say("   It is quarantined. Later orders wait behind it for %d of %d customers.", f.Keys, f.keys)
	return s.report(f, 1, followers(malformedAt, f.sent))
}

func (s *stage) outage(ctx context.Context) error {
	s.say("2. An outage: the payment service answers 503 for %v.", outage)
	before, err := s.await(ctx, figures.settled)
	if err != nil {
		return err
	}
	s.ledger.setDown(true)
	if err := s.send(ctx, orders(1)); err != nil {
		return err
	}
	if _, err := s.await(ctx, func(f figures) bool { return f.refused > 0 }); err != nil {
		return err
	}
	if !wait.Sleep(ctx, outage) {
		return ctx.Err()
	}
	s.ledger.setDown(false)
	f, err := s.await(ctx, figures.settled)
	if err != nil {
		return err
	}
	s.say("   %d calls failed and %d orders were quarantined for it. The consumer resumed by itself.", f.refused, f.Quarantined-before.Quarantined)
	return s.report(f, 1, followers(malformedAt, f.sent))
}

func (s *stage) killer(ctx context.Context) error {
	s.say("3. A killer: one order's coupon overflows the stack, and the process dies.")
	if err := s.send(ctx, orders(2)); err != nil {
		return err
	}
	f, err := s.await(ctx, func(f figures) bool { return f.settled() || f.deaths > maxDeaths })
	if err != nil {
		return err
	}
	if f.deaths == 0 || f.deaths > maxDeaths {
		return fmt.Errorf("the process died %d times, want 1 to %d", f.deaths, maxDeaths)
	}
	s.say("   After %d deaths that order is quarantined, and none of those that ran beside it.", f.deaths)
	return s.report(f, 2, followers(malformedAt, f.sent)+followers(killerAt, f.sent))
}

func (s *stage) file(ctx context.Context) error {
	s.say("1. A consumer that wants JSON reads your %d messages from Kafka.", len(s.Messages))
	if err := s.send(ctx, s.Messages); err != nil {
		return err
	}
	// Dense bad data opens the breaker, and then only a fix moves it on.
	var last figures
	var since time.Time
	f, err := s.await(ctx, func(f figures) bool {
		if f.handled != last.handled || since.IsZero() {
			last, since = f, time.Now()
		}
		return f.handled+int(f.Held) == f.sent || f.paused && time.Since(since) > outage
	})
	if err != nil {
		return err
	}
	groups, err := s.admin.Groups(ctx, 5)
	if err != nil {
		return err
	}
	for _, g := range groups {
		s.say("   %d %s: %.100s", g.Count, g.Class, quarantine.Visible(g.Text))
	}
	if waiting := int64(f.sent-f.handled) - f.Quarantined - f.Parked; waiting > 0 {
		s.say("   So many fail that it looks like a bad deploy: %d more wait, and are not quarantined.", waiting)
	}
	s.standing(f)
	return nil
}

func (s *stage) fix(ctx context.Context) error {
	if s.Inspect != nil {
		s.deploy(ctx, true)
		s.say("A fixed consumer is now running, so what you replay will succeed.")
		return s.Inspect(ctx, s.worker.Store)
	}
	f, err := s.await(ctx, func(figures) bool { return true })
	if err != nil {
		return err
	}
	if f.handled < f.sent {
		if s.Messages == nil {
			s.say("4. A fix is deployed, and the quarantined orders are replayed.")
		} else {
			s.say("2. A consumer that takes any body is deployed, and what is held is replayed.")
		}
		if f, err = s.replay(ctx); err != nil {
			return err
		}
		s.standing(f)
	}
	s.say("%d of %d handled: %d lost, %d out of order.", f.handled, f.sent, f.sent-f.handled, f.outOfOrder)
	if f.handled != f.sent || f.outOfOrder > 0 {
		return errors.New("want none lost and none out of order")
	}
	return nil
}

func (s *stage) replay(ctx context.Context) (figures, error) {
	s.deploy(ctx, true)
	failed := quarantine.Filter{States: []park.State{park.Quarantined, park.Delayed}}
	plan, err := s.admin.Plan(ctx, quarantine.Request{Action: quarantine.ActionReplay, Filter: failed})
	if err != nil {
		return figures{}, err
	}
	if _, err := s.admin.Replay(ctx, plan, quarantine.Options{Rate: quarantine.Unlimited}); err != nil {
		return figures{}, err
	}
	return s.await(ctx, func(f figures) bool { return f.handled == f.sent && f.Held == 0 })
}
