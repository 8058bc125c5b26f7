package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// runReplay replays all that is held into a running consumer, with no rate limit.
func runReplay(ctx context.Context, j *job, m *meter) error {
	c, admin, err := newConsumer(ctx, j, m)
	if err != nil {
		return err
	}
	// A message counts once the handler has had it and the store has let it go.
	m.gauge.Store(&gauge{
		done:   func() int64 { return min(m.good.Load(), c.Status().Counts.Released) },
		finish: expect(admin, park.Tally{}),
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.Run(ctx) })
	group.Go(func() error {
		plan, err := admin.Plan(ctx, quarantine.Request{Action: quarantine.ActionReplay})
		if err == nil {
			_, err = admin.Replay(ctx, plan, quarantine.Options{Rate: quarantine.Unlimited})
		}
		return err
	})
	return group.Wait()
}

// runImport archives a dead-letter topic.
func runImport(ctx context.Context, j *job, m *meter) error {
	_, admin, err := j.openAdmin(ctx)
	if err != nil {
		return err
	}
	var imported atomic.Int64
	m.gauge.Store(&gauge{done: imported.Load, finish: expect(admin, park.Tally{Archived: int64(j.Messages)})})
	browse := func(visit func(*transport.Message) error) error {
		return connect.Browse(ctx, j.url(j.Topic), func(msg *transport.Message) error {
			if err := m.handle(msg.Body); err != nil {
				return err
			}
			return visit(msg)
		})
	}
	_, err = admin.Import(ctx, browse, quarantine.ImportOptions{Progress: func(r quarantine.ImportResult) { imported.Store(r.Imported) }})
	return err
}

// expect checks what the store holds in the end.
func expect(admin *quarantine.Consumer, want park.Tally) func(context.Context) error {
	return func(ctx context.Context) error {
		return eventually(ctx, func() error {
			status, err := admin.Status(ctx)
			if err == nil && status.Totals.Tally != want {
				return fmt.Errorf("the store holds %+v, want %+v", status.Totals.Tally, want)
			}
			return err
		})
	}
}
