package conformance

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// deliveryLimitOutlasted retries one message, and restarts over another, more
// often than the broker would deliver them.
func deliveryLimitOutlasted(p *probe) {
	limit := p.info.DeliveryLimit
	p.skipUnless(limit > 0, "a delivery limit")
	p.needs(Redelivery)
	const advice = "the broker may have dropped them, so declare its DeliveryLimit, report each Delivery.Count, and never requeue while running"

	p.send("retried.1")
	retrying := p.start(func(_ context.Context, label string) error {
		if len(p.calls(label)) <= limit+5 {
			return errOutage
		}
		return nil
	}, withPolicy(core.ClassTransient, core.Policy{Retries: limit + 5, Patience: time.Hour}))
	p.awaitHandled(advice)
	p.stop(retrying)

	const label = "restarted.1"
	p.send(label)
	for n := 1; n <= limit+1 && len(p.held()) == 0; n++ {
		failing := p.start(func(context.Context, string) error { return core.RetryAfter(4*time.Second, errOutage) })
		p.until(func() bool { return len(p.calls(label)) >= n || len(p.held()) > 0 }, "a message has not come again after a restart: "+advice)
		p.stop(failing)
	}
	p.start(healthy)
	p.awaitHandled(advice)
	p.requireNoQuarantine("an outage")
}

func shutdownIsNoFailure(p *probe) {
	p.needs(Redelivery)
	p.send("a.1")
	// A tenth of this is left for the store to note that the stop was no death.
	patient := func(cfg *core.Config) { cfg.DrainTimeout = 10 * time.Second }
	for n := 1; n <= 3; n++ {
		slow := p.start(func(ctx context.Context, _ string) error { return blocked(ctx) }, patient, withPolicy(core.ClassUnknown, core.Policy{}))
		p.awaitCall("a.1", n)
		p.stop(slow)
	}
	p.start(healthy)
	p.awaitHandled("")
	p.requireNoQuarantine("stopping the consumer")
	p.require(p.count(core.EventInterrupted) > 0, "three shutdowns cut one message short, and no event said so: keep its ID, or its bytes, the same on each delivery")
}

func attemptsSurviveHandover(p *probe) {
	p.needs(Redelivery)
	s := func(_ context.Context, label string) error {
		if label == "a.1" {
			return core.RetryAfter(6*time.Second, errOutage)
		}
		return nil
	}
	oneRetry := withPolicy(core.ClassTransient, core.Policy{Retries: 1})
	p.send("a.1", "b.1")
	first := p.start(s, oneRetry)
	p.awaitAccounted()
	p.start(s, oneRetry)
	p.stop(first)
	p.awaitQuarantined("a.1")
	for i, a := range p.calls("a.1") {
		p.require(a.Number == i+1, "call %d of a message was attempt %d: pass the pipeline's context to the handler, and ack what it has held", i+1, a.Number)
	}
}

func handoverDuringBackoff(p *probe) {
	p.needs(Redelivery)
	p.send(grid(4, 1, 2)...)
	first := p.start(func(context.Context, string) error { return core.RetryAfter(4*time.Second, errOutage) })
	p.until(func() bool { return p.count(core.EventFailed) > 0 }, "no message has reached the handler: "+lostAdvice)
	p.start(healthy)
	p.stop(first)
	p.awaitHandled("a message that is waiting for a retry must stay unacked, and go to the next owner")
	p.requireNoQuarantine("a handover")
}

// lateFailureAfterRevocation has handlers that fail for good, but only once
// their partition has moved.
func lateFailureAfterRevocation(p *probe) {
	p.needs(Redelivery, ReadAhead)
	p.skipUnless(p.info.Positions, "partitions that move to a consumer that joins")
	var cancelled sync.Map
	var overlap, moved atomic.Bool
	over, release := context.WithCancel(p.ctx)
	defer release()
	p.send(grid(24, 1, 1)...)
	p.start(func(ctx context.Context, label string) error {
		select {
		case <-over.Done():
			return nil
		case <-ctx.Done():
			cancelled.Store(label, true)
			return errPoison
		}
	}, func(cfg *core.Config) { cfg.Timeout = 3 * patience })
	for _, label := range p.sent {
		p.awaitCall(label, 1)
	}
	p.start(func(_ context.Context, label string) error {
		if _, ok := cancelled.Load(label); !ok && over.Err() == nil {
			overlap.Store(true)
		}
		moved.Store(true)
		return nil
	})
	p.until(moved.Load, "a consumer that joined has got no message: create two partitions or more, and Revoke one when it must move")
	release()
	p.awaitHandled("")
	p.require(!overlap.Load(), "a message ran at its new owner while the old one's handler was still running: Revoke the partition and Wait before giving it up")
	p.requireNoQuarantine("a consumer that had lost its partition")
}

func retryHoldsOnlyItsKey(p *probe) {
	p.needs(Order, ReadAhead)
	p.send("a.1", "b.1", "a.2", "b.2")
	p.start(func(_ context.Context, label string) error {
		if label == "a.1" && (len(p.calls(label)) <= 2 || p.succeededAt("b.2").IsZero()) {
			return errOutage
		}
		return nil
	})
	p.awaitHandled("deliver other keys while one message is unsettled")
	calls := p.calls("a.2")
	p.require(len(calls) == 1 && calls[0].Number == 1, "a message that only waited was run as %+v, want one first attempt: keep it in hand instead of requeueing it", calls)
}

// ackless is a source whose acks never reach the broker.
type ackless struct {
	transport.Source
	mu   sync.Mutex
	lost []*transport.Delivery
}

func (s *ackless) Ack(d *transport.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lost = append(s.lost, d)
}

func (s *ackless) acks() []*transport.Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.lost)
}

func (s *ackless) Close(ctx context.Context) error {
	for _, d := range s.acks() {
		s.Release(d)
	}
	return s.Source.Close(ctx)
}

func (s *ackless) transport() transport.Source {
	if log, ok := s.Source.(transport.Log); ok {
		return struct {
			*ackless
			transport.Log
		}{s, log}
	}
	return s
}

func lostAcksMakeOneRecord(p *probe) {
	p.needsSource()
	p.needs(Redelivery, Order)
	p.skipUnless(p.info.StableIDs, "stable IDs")
	const advice = "give a message the same ID and position, and its partition the same ID, on every delivery"
	p.send("a.1", "a.2", "a.3")
	for range 3 {
		src := &ackless{Source: p.openSource(p.name)}
		forgetful := p.start(rejecting("a.1"), func(cfg *core.Config) { cfg.Source = src.transport() })
		p.until(func() bool { return len(src.acks()) > 0 }, "an unacked message has not come again: "+lostAdvice)
		p.stop(forgetful)
	}
	var mended atomic.Bool
	p.start(func(ctx context.Context, label string) error {
		if mended.Load() {
			return nil
		}
		return rejecting("a.1")(ctx, label)
	})
	p.send("a.4")
	p.awaitAccounted()
	held := p.held()
	p.require(slices.Equal(held, p.sent), "after three lost acks the store holds %q, want %q: %s", held, p.sent, advice)
	mended.Store(true)
	p.replay(quarantine.Unlimited)
	p.awaitHandled(advice)
	for _, label := range p.sent[1:] {
		p.require(len(p.calls(label)) == 1, "the parked message %s ran %d times: %s", label, len(p.calls(label)), advice)
	}
}

func (p *probe) awaitDLQError(dlq deadLetters) {
	p.until(func() bool {
		p.require(len(dlq.copies()) == 0, "Send confirmed a message for a destination that does not exist: ask the broker to confirm that it was routed and stored")
		return p.lastStatus().DLQError != ""
	}, "the status does not show that the DLQ is missing: Send must fail, and not wait for ever")
}

func missingDLQ(p *probe) {
	p.needs(MissingDestinations)
	dlq := p.dlq(newName())
	p.send("a.1", "b.1")
	p.start(rejecting("a.1"), withDLQ(dlq))
	p.awaitDLQError(dlq)
	p.awaitHandled("a missing DLQ must not stop other keys", "b.1")
	p.create(dlq.name)
	p.awaitCopies(dlq, 1)
	fresh := slices.DeleteFunc(p.calls("a.1"), func(a core.Attempt) bool { return a.RecordID != "" })
	p.require(len(fresh) == 1, "the broker's message ran %d times while the DLQ was missing: ack what is held instead of requeueing it", len(fresh))
	p.until(func() bool {
		return slices.Equal(p.held(park.Quarantined), []string{"a.1"}) && p.lastStatus().DLQError == ""
	},
		"the DLQ exists, but the status still has its error or the record is gone: "+lostAdvice)
}

func missingDLQWithoutStore(p *probe) {
	p.needsSource()
	p.needs(MissingDestinations, Redelivery)
	p.skipUnless(p.info.CountsDeliveries, "delivery counts")
	p.skipUnless(!p.info.SingleReorders, "order without a store")
	dlq := p.dlq(newName())
	storeless := func(cfg *core.Config) { cfg.Store, cfg.DLQ, cfg.OnPoison = nil, dlq, core.Skip }
	p.send("a.1")
	first := p.start(rejecting("a.1"), storeless, hasty)
	p.awaitDLQError(dlq)
	p.stop(first)
	p.require(len(p.calls("a.1")) == 1, "the handler ran %d times while the DLQ was missing: keep the message in hand instead of requeueing it", len(p.calls("a.1")))

	p.create(dlq.name)
	p.start(rejecting("a.1"), storeless)
	p.awaitCall("a.1", 2)
	body := string(p.awaitCopies(dlq, 1)[0].Body)
	p.require(body == "a.1", "the DLQ's copy has the body %q, want a.1: carry every byte", body)
}

// twoConsumers is a rolling deploy under load.
func twoConsumers(p *probe) {
	p.needs(Redelivery)
	s := p.exclusive(func(context.Context, string) error {
		time.Sleep(20 * time.Millisecond)
		return nil
	})
	p.send(grid(8, 1, 4)...)
	first := p.start(s)
	p.awaitCall("k0.1", 1)
	p.start(s)
	for seq := 5; seq <= 12; seq++ {
		p.send(grid(8, seq, seq)...)
		time.Sleep(quietTime / 8)
	}
	p.stop(first)
	p.send(grid(8, 13, 14)...)
	p.awaitHandled("when a consumer closes, another must take over")
	p.requireNoQuarantine("a handover")
}
