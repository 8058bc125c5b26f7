package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// fetch calls Fetch once, and checks what every delivery must have.
func (p *probe) fetch(src transport.Source, limit int, wait time.Duration) []*transport.Delivery {
	ctx, cancel := context.WithTimeout(p.ctx, wait)
	defer cancel()
	ds, err := src.Fetch(ctx, limit)
	p.require(!errors.Is(err, transport.ErrFatal), "Fetch failed for good: %v", err)
	p.require(err != nil || len(ds) > 0, "Fetch returned nothing and no error: wait for a delivery, or return the context's error")
	p.require(len(ds) <= limit, "Fetch returned %d deliveries for a limit of %d: keep the rest for the next call", len(ds), limit)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		_, _ = fmt.Fprintln(p.journal, "Fetch:", err)
	}
	for _, d := range ds {
		p.require(d.From != nil, "a delivery has no From: give it a transport.NewPartition")
		p.require(d.Fault == nil, "a delivery has the fault %v: read all that the sink writes", d.Fault)
		p.require(d.ID != "" || !p.info.StableIDs, "a delivery has no ID: set one, or do not declare StableIDs")
		p.require(d.Positioned || !p.info.Positions, "a delivery is not Positioned: set it, or do not declare Positions")
		p.require(d.Count > 0 || !p.info.CountsDeliveries, "a delivery has no Count: it is 1 on the first")
	}
	return ds
}

// take fetches n deliveries. Its calls often time out, which must lose nothing.
func (p *probe) take(src transport.Source, n int) (ds []*transport.Delivery) {
	p.await(func() string {
		for len(ds) < n {
			more := p.fetch(src, n-len(ds), 3*pollEvery)
			if ds = append(ds, more...); len(more) == 0 {
				return fmt.Sprintf("Fetch has given %d of %d messages: lose nothing when its context ends, and %s", len(ds), n, lostAdvice)
			}
		}
		return ""
	})
	return ds
}

func (p *probe) flush(src transport.Source) {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	p.must(src.Flush(ctx), "flush acks")
}

// unsettledComesAgain acks the messages on both sides of one that is released.
func unsettledComesAgain(p *probe) {
	p.needsSource()
	p.needs(Redelivery, ReadAhead)
	p.send(grid(12, 1, 1)...)
	first := p.openSource(p.name)
	ds := p.take(first, len(p.sent))
	gap := ds[1]
	for _, d := range ds {
		p.require(d.Count <= 1, "a first delivery has the Count %d: take nothing from the broker before the first Fetch", d.Count)
		if d != gap {
			first.Ack(d)
		}
	}
	p.flush(first)
	first.Release(gap)
	p.close(first)

	second := p.openSource(p.name)
	var again *transport.Delivery
	p.until(func() bool {
		for _, d := range p.fetch(second, len(ds), time.Second) {
			if second.Ack(d); bytes.Equal(d.Body, gap.Body) {
				again = d
			}
		}
		return again != nil
	}, "a released message has not come again after later ones were acked: commit only the settled prefix, and ack messages one by one")
	p.require(again.ID == gap.ID || !p.info.StableIDs, "a message came as %q and again as %q: keep its ID, or do not declare StableIDs", gap.ID, again.ID)
	p.require(again.Count == 2 || !p.info.CountsDeliveries, "a second delivery has the Count %d: report the broker's own, or do not declare CountsDeliveries", again.Count)
	if p.info.Positions {
		p.require(again.From.ID == gap.From.ID && again.Offset == gap.Offset, "a message came at %s@%d and again at %s@%d: keep a partition's ID the same for every owner", gap.From.ID, gap.Offset, again.From.ID, again.Offset)
		p.require(again.From.Epoch == 0 || again.From.Epoch > gap.From.Epoch, "a partition's Epoch went from %d to %d: make it higher for each owner, or always zero", gap.From.Epoch, again.From.Epoch)
		p.require(again.Offset < again.From.Horizon, "offset %d was delivered before, but the Horizon is %d: put it past all that an earlier owner can have reached", again.Offset, again.From.Horizon)
	}
}

func ackedStaysAcked(p *probe) {
	p.needsSource()
	p.send(grid(3, 1, 3)...)
	first := p.openSource(p.name)
	for range p.sent {
		d := p.take(first, 1)[0]
		p.succeed(string(d.Body))
		first.Ack(d)
	}
	p.close(first)
	p.close(first)
	ctx, cancel := context.WithTimeout(p.ctx, quietTime)
	defer cancel()
	_, err := first.Fetch(ctx, 1)
	p.require(errors.Is(err, transport.ErrFatal), "Fetch on a closed source gave %v: wrap transport.ErrFatal", err)

	p.send("later.1")
	second := p.openSource(p.name)
	for _, d := range append(p.take(second, 1), p.fetch(second, 10, quietTime)...) {
		p.require(string(d.Body) == "later.1", "%s came again after it was acked: flush acks in Close", d.Body)
	}
}

func pause(p *probe) {
	p.needsSource()
	p.send("a.1")
	src := p.openSource(p.name)
	src.Ack(p.take(src, 1)[0])
	src.SetIntake(transport.Intake{Paused: true})
	p.fetch(src, 1, 2*quietTime) // a request that was on its way may still take a message
	p.send("a.2")
	p.require(len(p.fetch(src, 1, quietTime)) == 0, "a paused source took a message: stop polling, or cancel the subscription")

	resume := time.AfterFunc(pollEvery, func() { src.SetIntake(transport.Intake{}) })
	defer resume.Stop()
	ds := p.fetch(src, 1, patience)
	p.require(len(ds) == 1, "Fetch gave nothing after the pause ended: apply SetIntake to a Fetch that is waiting")
	p.require(ds[0].Count <= 1, "a pause raised a message's Count to %d: do not receive and release while paused", ds[0].Count)
}

func singleIntake(p *probe) {
	p.needsSource()
	p.skipUnless(p.info.CountsDeliveries, "delivery counts")
	p.send(grid(5, 1, 1)...)
	first := p.openSource(p.name)
	first.SetIntake(transport.Intake{Single: true})
	ds := p.fetch(first, 10, patience)
	p.require(len(ds) == 1, "Fetch gave %d deliveries in single intake: take one message for each call", len(ds))
	time.Sleep(quietTime)
	first.Release(ds[0])
	p.close(first)

	for _, d := range p.take(p.openSource(p.name), len(p.sent)) {
		p.require(d.Count == 1 || bytes.Equal(d.Body, ds[0].Body), "%s has the Count %d, though it was never fetched: take none ahead in single intake", d.Body, d.Count)
	}
}

func tooLarge(p *probe) {
	p.skipUnless(p.h.MaxBytes > 0, "a size limit: Harness.MaxBytes is zero")
	large := &transport.Message{Key: []byte("large"), Body: bytes.Repeat([]byte("x"), p.h.MaxBytes)}
	err := p.trySend(p.sink, patience, labelled("a.1"), large)
	p.require(errors.Is(transport.ErrorAt(err, 1), transport.ErrTooLarge), "sending %d bytes gave %v: wrap transport.ErrTooLarge", p.h.MaxBytes, err)
	p.require(transport.ErrorAt(err, 0) == nil, "a small message failed beside a large one (%v): give each its outcome in a transport.SendError", transport.ErrorAt(err, 0))
	p.send("a.2")
	p.start(healthy)
	p.awaitHandled("Send confirmed them, so it must have stored them", slices.Concat(p.sent, []string{"a.1"})...)
}

func missingDestination(p *probe) {
	p.needs(MissingDestinations)
	name := newName()
	sink := p.openSink(name)
	err := p.trySend(sink, quietTime, labelled("a.1"))
	p.require(err != nil, "Send confirmed a message for a destination that does not exist: ask the broker to confirm that it was routed and stored")
	p.require(!errors.Is(err, transport.ErrTooLarge), "a missing destination gave ErrTooLarge: keep that for what can never be sent")
	p.create(name)
	p.until(func() bool { return p.trySend(sink, patience/4, labelled("a.1")) == nil }, "Send still fails though its destination now exists: look for it again at each call")
}
