package sim

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// noOutage is never active.
const noOutage mishap = ""

// faultySource is one process's connection to the broker. It also holds the
// engine to its side of the contract.
type faultySource struct {
	transport.Source
	p *process
}

type faultyLog struct {
	faultySource
	transport.Log
}

func (p *process) faultySource() transport.Source {
	inner := p.source.Transport()
	s := faultySource{inner, p}
	if p.opts.Source != nil {
		s.Source = p.opts.Source(inner)
	}
	if log, ok := inner.(transport.Log); ok {
		return faultyLog{s, log}
	}
	return s
}

func (s faultySource) Info() transport.Info {
	info := s.Source.Info()
	info.Sole = s.p.plan.sole
	return info
}

// staggered delays each look that a waiting Fetch takes, which follows a call
// of Err. The broker wakes all of them at once, and the seed must say who wins.
type staggered struct {
	context.Context
	p *process
}

func (s staggered) Err() error {
	time.Sleep(s.p.dice(s.p.id, "poll").between(50*time.Microsecond, 2*time.Millisecond))
	return s.Context.Err()
}

func (s faultySource) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	p := s.p
	p.mayCrash(p.dice(p.id, "fetch"), writeWeight, "before", "fetch")
	ds, err := s.Source.Fetch(staggered{ctx, p}, limit)
	p.locked(func() {
		p.unsettled = append(p.unsettled, ds...)
		for _, d := range ds {
			p.traceDelivery("fetched", d)
		}
	})
	d := p.dice(p.id, "fetched")
	if p.storm.Err() == nil && d.chance(p.plan.slowRate) {
		time.Sleep(d.between(0, 400*time.Millisecond))
	}
	p.mayCrash(d, writeWeight, "after", "fetch")
	return ds, err
}

func (s faultySource) Ack(d *transport.Delivery) { s.settle(d, "ack", s.Source.Ack) }

func (s faultySource) Release(d *transport.Delivery) { s.settle(d, "release", s.Source.Release) }

// Reuse spares a dead process's deliveries, which settle leaves on its list.
func (s faultySource) Reuse(d *transport.Delivery) {
	s.p.locked(func() {
		if s.p.life.Err() == nil {
			s.p.source.Reuse(d)
		}
	})
}

func (s faultySource) settle(d *transport.Delivery, how string, do func(*transport.Delivery)) {
	p := s.p
	luck := p.dice(p.id, how+string(d.Body))
	p.mayCrash(luck, writeWeight/2.0, "before", how)
	p.locked(func() {
		if p.life.Err() != nil {
			return
		}
		p.traceDelivery(how, d)
		i := slices.Index(p.unsettled, d)
		if i < 0 {
			p.breach("SettledOnce", "p%d settled a delivery of m%d twice", p.id, index(&d.Message))
			return
		}
		for _, earlier := range p.unsettled[:i] {
			if how == "ack" && d.Key != nil && bytes.Equal(earlier.Key, d.Key) && !earlier.From.Revoked() && earlier.From == d.From {
				p.breach("SettledOnce", "p%d acked m%d before m%d of its key", p.id, index(&d.Message), index(&earlier.Message))
			}
		}
		p.unsettled = slices.Delete(p.unsettled, i, i+1)
		do(d)
	})
	p.mayCrash(luck, writeWeight/2.0, "after", how)
}

func (p *process) traceDelivery(how string, d *transport.Delivery) {
	if p.opts.Trace {
		p.add(event{process: p.id, verb: noted, message: index(&d.Message), note: fmt.Sprintf("%s count=%d revoked=%t", how, d.Count, d.From.Revoked())})
	}
}

func (s faultySource) Flush(ctx context.Context) error {
	return s.p.call(ctx, "flush", writeWeight, noOutage, func() error { return s.Source.Flush(ctx) })
}

func (s faultySource) Close(ctx context.Context) error {
	s.p.mayCrash(s.p.dice(s.p.id, "close"), writeWeight, "before", "close")
	return s.Source.Close(ctx)
}

func (s faultyLog) Committed(ctx context.Context) (offsets map[string]int64, err error) {
	err = s.p.call(ctx, "committed", readWeight, noOutage, func() (err error) {
		offsets, err = s.Log.Committed(ctx)
		return err
	})
	return offsets, err
}

// faultySink is one process's connection to the DLQ.
type faultySink struct{ p *process }

func (s faultySink) Send(ctx context.Context, ms ...*transport.Message) error {
	p := s.p
	return p.call(ctx, "send", writeWeight, dlqOutage, func() error {
		if err := p.dlq.Sink().Send(ctx, ms...); err != nil || !p.plan.storeless {
			return err
		}
		for _, m := range ms {
			id, _ := m.Header(quarantine.HeaderID)
			class, _ := m.Header(quarantine.HeaderFailureClass)
			p.add(event{process: p.id, verb: quarantined, message: index(m), record: string(id), class: core.Class(class)})
		}
		return nil
	})
}

func (faultySink) Close(context.Context) error { return nil }
