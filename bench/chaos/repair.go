package main

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// repair deploys the fixed handler and replays, with two more faults on the way.
func (r *run) repair(ctx context.Context) error {
	slog.Info("deploying the fix", "applied", r.check.done)
	replay := r.replayStore
	if r.admin == nil {
		replay = r.republishDLQ
	}
	if err := replay(ctx); err != nil {
		return err
	}
	r.fleet.start(ctx, true)
	defer r.fleet.stop()
	before := r.check.done
	for i, f := range []fault{sigkill, storeRestart} {
		mark := before + (r.Messages-before)*(i+1)/4
		if err := r.await(ctx, time.Millisecond, func() bool { return r.check.done >= mark }); err != nil {
			return err
		}
		if err := r.inject(ctx, f, func() int { return r.Messages - r.check.done }); err != nil {
			return err
		}
	}
	// The quiet time lets a dead process's messages come back and be repeated.
	seen := -1
	return r.await(ctx, 2*failover, func() bool {
		quiet := seen == r.check.effects
		seen = r.check.effects
		if r.admin != nil {
			if status, err := r.admin.Status(ctx); err != nil || status.Totals.Held > 0 {
				return false
			}
		}
		return quiet && r.check.done == r.Messages && r.drained(ctx)
	})
}

func (r *run) noteQuarantined(m *transport.Message) error {
	i, err := r.check.work.index(m.Body)
	if err == nil {
		r.check.quarantined[i] = true
	}
	return err
}

// noteDLQ also finds the quarantines that healed before the store was read.
func (r *run) noteDLQ(ctx context.Context) error {
	return connect.Browse(ctx, r.queueURL(r.broker, dlq), r.noteQuarantined)
}

func (r *run) noteStore(ctx context.Context) error {
	quarantined := quarantine.Selection{Filter: quarantine.Filter{States: []park.State{park.Quarantined}}}
	_, err := r.admin.Export(ctx, quarantined, func(record *quarantine.Record) error { return r.noteQuarantined(&record.Message) })
	return err
}

func (r *run) killersQuarantined(ctx context.Context) bool {
	if r.noteStore(ctx) != nil {
		return false
	}
	for i, n := range r.check.work {
		if n == killer && !r.check.quarantined[i] {
			return false
		}
	}
	return true
}

func (r *run) replayStore(ctx context.Context) error {
	if err := r.noteStore(ctx); err != nil {
		return err
	}
	plan, err := r.admin.Plan(ctx, quarantine.Request{Action: quarantine.ActionReplay})
	if err != nil {
		return err
	}
	_, err = r.admin.Replay(ctx, plan, quarantine.Options{Rate: quarantine.Unlimited})
	return err
}

// republishDLQ is a replay for Watermill: each message of the poison queue goes
// back to the source once, in its original order.
func (r *run) republishDLQ(ctx context.Context) error {
	if err := r.noteDLQ(ctx); err != nil {
		return err
	}
	var messages []*transport.Message
	for i := range r.Messages {
		if r.check.quarantined[i] {
			messages = append(messages, newMessage(i))
		}
	}
	for batch := range slices.Chunk(messages, block) {
		if err := r.sink.Send(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}
