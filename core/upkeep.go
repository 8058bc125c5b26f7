package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// pollEvery is how often a process looks for orders, due lines and deadlines.
	pollEvery   = 250 * time.Millisecond
	reportEvery = time.Second
	sweepEvery  = time.Minute
)

// clock brings the scheduler the time. It never waits for the store.
func (c *Consumer) clock(ctx context.Context) {
	var ticked, reported time.Time
	for limit := time.Nanosecond; c.clockBell.Wait(ctx, limit); {
		report := false
		c.do(func(s *scheduler, now time.Time) {
			s.wake(now)
			if now.Sub(ticked) >= pollEvery {
				ticked, report = now, now.Sub(reported) >= reportEvery
				s.tick(now)
				if n := len(s.hung) + c.hungKeyCalls; n > c.cfg.Limits.Abandoned {
					c.abort(fmt.Errorf("%w: %d, and Limits.Abandoned is %d", ErrAbandoned, n, c.cfg.Limits.Abandoned))
				}
			}
			if c.clockAt = ticked.Add(pollEvery); !s.wakeAt().IsZero() && s.wakeAt().Before(c.clockAt) {
				c.clockAt = s.wakeAt()
			}
			limit = max(c.clockAt.Sub(now), time.Nanosecond)
		})
		if report {
			reported = ticked
			c.observers.status(c.Status())
		}
	}
}

// upkeep follows the operators' orders, and tells them how the process is.
func (c *Consumer) upkeep(ctx context.Context) {
	var last Status
	var counted, beaten time.Time
	for wait.Sleep(ctx, pollEvery) {
		var orders control.Orders
		err := within(ctx, func(ctx context.Context) (err error) {
			orders, err = control.ReadOrders(ctx, c.book)
			return err
		})
		if ctx.Err() != nil || c.fatal(err) {
			return
		}
		rescued := false
		c.do(func(s *scheduler, now time.Time) {
			if s.trouble.reading = err; err != nil {
				return
			}
			s.obey(orders, now)
			if rescued = s.rescued(now); s.capped() || now.Sub(counted) >= reportEvery {
				counted, c.countWanted = now, true
				c.ledgerBell.Ring()
			}
		})
		if err != nil {
			continue
		}
		if rescued {
			// If the acks did not arrive, the next process rescues them again.
			_ = within(ctx, c.cfg.Source.Flush)
			c.do(func(s *scheduler, _ time.Time) { s.rescue.active = false })
		}
		if log, ok := c.cfg.Source.(transport.Log); ok {
			for _, skip := range orders.Skips {
				log.Skip(skip.Partition, skip.Offset)
			}
		}
		c.heal(ctx)
		if status := c.Status(); time.Since(beaten) >= control.BeatEvery || !slices.Equal(conditions(status), conditions(last)) {
			if within(ctx, func(ctx context.Context) error { return c.beat(ctx, status) }) == nil {
				last, beaten = status, time.Now()
			}
		}
	}
}

func (c *Consumer) beat(ctx context.Context, status Status) error {
	if err := errors.Join(c.book.SyncClock(ctx), control.Beat(ctx, c.book, status)); err != nil {
		return err
	}
	processes, err := control.Processes(ctx, c.book)
	if err == nil {
		c.do(func(s *scheduler, _ time.Time) { s.replays.processes = len(processes) })
	}
	return err
}

// sweep removes what has outlived its use.
func (c *Consumer) sweep(ctx context.Context) {
	for wait.Sleep(ctx, sweepEvery) {
		err := errors.Join(attempts.Prune(ctx, c.book), c.book.TrimInflow(ctx), control.ForgetGone(ctx, c.book))
		if c.cfg.Retention > 0 {
			n, expireErr := quarantine.Expire(ctx, c.book, c.cfg.Retention)
			if err = errors.Join(err, expireErr); n > 0 {
				c.cfg.Logger.Info("records passed their retention and were removed", "count", n)
			}
		}
		if err != nil && ctx.Err() == nil {
			c.cfg.Logger.Warn("could not sweep the store", "error", err)
		}
	}
}
