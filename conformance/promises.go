package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

var (
	errPoison = core.Invalid(errors.New("the amount is negative"))
	errOutage = fmt.Errorf("charge the card: %w", &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED})
)

// rejecting fails the given labels for good.
func rejecting(labels ...string) script {
	return func(_ context.Context, label string) error {
		if slices.Contains(labels, label) {
			return errPoison
		}
		return nil
	}
}

// nothingLost stops a consumer that has messages in every state: done, held,
// running, and fetched but not started.
func nothingLost(p *probe) {
	p.needs(Redelivery)
	const poison, slow = "k0.2", "k1.4"
	p.send(grid(8, 1, 3)...)
	first := p.start(func(ctx context.Context, label string) error {
		if label == slow {
			return blocked(ctx)
		}
		return rejecting(poison)(ctx, label)
	}, hasty)
	p.awaitAccounted()
	p.send(grid(8, 4, 6)...)
	p.awaitCall(slow, 1)
	p.stop(first)

	p.start(healthy)
	p.awaitAccounted()
	p.replay(quarantine.Unlimited)
	p.awaitHandled("")
}

// orderKept has a retry in process, a delay in the store and a restart.
func orderKept(p *probe) {
	p.needs(Order)
	s := p.exclusive(func(_ context.Context, label string) error {
		switch n := len(p.calls(label)); {
		case label == "k0.2" && n <= 2:
			return errOutage
		case label == "k1.3" && n == 1:
			return core.RetryAfter(6*time.Second, errOutage)
		}
		time.Sleep(5 * time.Millisecond)
		return nil
	})
	p.send(grid(6, 1, 6)...)
	first := p.start(s)
	p.awaitCall("k1.3", 1)
	if p.has(Redelivery) {
		p.stop(first)
		p.start(s)
	}
	p.send(grid(6, 7, 10)...)
	p.awaitHandled("")
}

func poisonIsolated(p *probe) {
	dlq := p.dlq(p.create(newName()))
	p.send(grid(6, 1, 3)...)
	p.start(func(ctx context.Context, label string) error {
		if label == "k1.1" {
			panic("a bug that one message meets")
		}
		return rejecting("k0.2")(ctx, label)
	}, withDLQ(dlq))
	p.awaitQuarantined("k0.2", "k1.1")
	p.send(grid(6, 4, 5)...)

	others := slices.DeleteFunc(slices.Clone(p.sent), func(l string) bool {
		key, _ := split(l)
		return key == "k0" || key == "k1"
	})
	p.awaitHandled("another key's bad message stopped them, so give each message the Key that it was sent with", others...)
	p.awaitAccounted()
	if p.has(Order) {
		want := []string{"k0.3", "k0.4", "k0.5", "k1.2", "k1.3", "k1.4", "k1.5"}
		p.await(func() string {
			if got := p.held(park.Parked); !slices.Equal(got, want) {
				return fmt.Sprintf("%q are parked, want %q: deliver each message once, with its Key", got, want)
			}
			return ""
		})
	}
	for _, c := range p.awaitCopies(dlq, 2) {
		id, _ := c.Header(quarantine.HeaderID)
		p.require(slices.ContainsFunc(p.records(), func(r *quarantine.Record) bool {
			return r.ID == string(id) && string(r.Message.Body) == string(c.Body)
		}), "the DLQ's copy of %q has the %s %q, which is not its record's: carry every header", c.Body, quarantine.HeaderID, id)
	}
}

// awaitTrouble waits until the consumer has reacted to every message failing.
func (p *probe) awaitTrouble() {
	p.until(func() bool {
		// One message at a time, it would take minutes to see that all of them fail.
		return p.count(core.EventBreakerOpened) > 0 || !p.has(ReadAhead) && p.count(core.EventDelayed) > 0
	}, "every message fails, and the consumer has not paused: deliver other keys while some are unsettled")
	time.Sleep(quietTime)
}

func outageAbsorbed(p *probe) {
	var over atomic.Bool
	p.send(grid(20, 1, 2)...)
	p.start(func(context.Context, string) error {
		if over.Load() {
			return nil
		}
		return errOutage
	})
	p.awaitTrouble()
	p.send(grid(20, 3, 3)...)
	p.send("late.1")
	if time.Sleep(3 * quietTime); p.h.FakeTime {
		time.Sleep(20 * time.Minute)
	}
	over.Store(true)
	p.awaitHandled("the outage is over, so keep unsettled messages in hand, declare the broker's HoldTime and DeliveryLimit, and take messages again when SetIntake ends a pause")
	p.requireNoQuarantine("an outage")
}

func (p *probe) requireNoQuarantine(cause string) {
	held := p.held(park.Quarantined)
	n := max(len(held), p.count(core.EventQuarantined))
	p.require(n == 0, "%s quarantined %d messages %q: report a true Delivery.Count, and revoke a partition before it moves", cause, n, held)
}

func badDeployContained(p *probe) {
	const allowance = 10
	var fixed atomic.Bool
	s := func(_ context.Context, label string) error {
		switch key, _ := split(label); {
		case fixed.Load():
			return nil
		case key[len(key)-1]%2 == 0:
			return errPoison
		}
		return errors.New("no such column")
	}
	p.send(grid(30, 1, 2)...)
	bad := p.start(s)
	p.awaitTrouble()
	n := len(p.held(park.Quarantined))
	p.require(n <= allowance, "a bad deploy quarantined %d messages, and may %d: the store must apply a commit's counters with its puts", n, allowance)

	if p.has(Redelivery) {
		p.stop(bad)
		fixed.Store(true)
		p.start(s)
	}
	fixed.Store(true)
	p.awaitHandled("they must come back by themselves after the fix, so the store's Range must list every key, and the source must deliver again what was released")
}

func replaySamePath(p *probe) {
	const (
		head     = "k0.1"
		parked   = 12
		rate     = 4
		leastGap = parked / rate * time.Second / 2
	)
	other := p.neighbour()
	other.send(head, "k1.1")
	other.start(rejecting(head))
	other.awaitQuarantined(head)

	p.send(head, "k1.1")
	p.start(p.exclusive(func(ctx context.Context, label string) error {
		if label == head && !p.wasReplayed(ctx) {
			return errPoison
		}
		return nil
	}))
	p.awaitCall(head, 1)
	p.awaitQuarantined(head)
	p.send(grid(1, 2, 1+parked)...)
	p.send("k1.2")
	p.awaitAccounted()

	began := time.Now()
	p.replay(rate)
	p.awaitHandled("they were replayed, so the store's Range must list keys in order and Get must answer in the order asked")
	var took time.Duration
	for _, label := range grid(1, 1, 1+parked) {
		took = max(took, p.succeededAt(label).Sub(began))
		calls := p.calls(label)
		last := calls[len(calls)-1]
		p.require(last.Consumer == p.name && last.RecordID != "", "%s was replayed as %+v: pass the pipeline's context to the handler", label, last)
	}
	p.require(took >= leastGap, "%d messages were replayed in %v at a rate of %d a second: the store's clock must keep time", 1+parked, took, rate)

	p.until(func() bool { return len(p.records()) == 0 }, "replayed messages are still held: the store must apply a commit's deletes")
	p.send(fmt.Sprint("k0.", 2+parked))
	p.awaitHandled("a replay must unblock its key")
	for _, r := range other.records() {
		p.require(r.Failure != nil && r.Failure.Replays == 0, "a replay reached another consumer's record: keep the store's spaces apart")
	}
	other.awaitQuarantined(head)
}

// wasReplayed tells a handler's attempt after an operator's replay from the
// consumer's own probes of a quarantined message.
func (p *probe) wasReplayed(ctx context.Context) bool {
	book, err := park.Open(ctx, p.store, p.name)
	if err != nil {
		return false
	}
	for page, err := range book.AllLines(ctx, "", 100) {
		if err != nil {
			return false
		}
		if slices.ContainsFunc(page, func(l *park.Line) bool { return l.Failure != nil && l.Failure.Replays > 0 }) {
			return true
		}
	}
	return false
}
