package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// ErrAbandoned is returned by Run when too many handlers have hung. Only a
// restart frees what they hold.
var ErrAbandoned = errors.New("too many handlers have ignored their deadline")

// Consumer runs one handler over one source.
//
// It is the goroutines and the I/O around a scheduler: intake fetches, workers
// run the handler, the ledger writes to the store, replay reads what is due,
// and the outbox feeds the DLQ.
type Consumer struct {
	cfg       Config
	handle    Handler
	host      string
	book      *park.Book
	observers observers
	// abort ends Run with an error.
	abort context.CancelCauseFunc

	intakeBell, ledgerBell, replayBell, outboxBell, clockBell wait.Bell

	mu      sync.Mutex // guards all below
	s       scheduler
	work    *sync.Cond
	pool    pool
	running bool
	started time.Time
	told    transport.Intake
	lookup  *lookup
	clockAt time.Time

	intakeWaiting, ledgerBusy, countWanted, replayHungry bool
	hungKeyCalls                                         int
}

// New checks the config and returns a consumer that is not running yet.
func New(cfg Config, handle Handler) (*Consumer, error) {
	cfg, err := cfg.prepared()
	if handle == nil {
		err = errors.Join(err, errors.New("the handler is nil"))
	}
	if err != nil {
		return nil, err
	}
	c := &Consumer{
		cfg: cfg, handle: handle,
		intakeBell: wait.NewBell(), ledgerBell: wait.NewBell(), replayBell: wait.NewBell(), outboxBell: wait.NewBell(), clockBell: wait.NewBell(),
	}
	c.host, _ = os.Hostname() // it is only shown
	c.work = sync.NewCond(&c.mu)
	c.s = scheduler{
		cfg: &c.cfg, info: cfg.Source.Info(), notify: c.observers.event,
		process: strconv.FormatUint(park.NewToken(), 32), rand: rand.New(rand.NewPCG(park.NewToken(), 0)),
		byKey: map[string]*lane{}, partitions: map[*transport.Partition]*partition{},
		replays: replays{lines: map[string]*lane{}, paces: map[float64]*pace{}},
	}
	c.s.reuser, _ = cfg.Source.(transport.Reuser)
	c.s.firstAttempt = &Attempt{Consumer: cfg.Name, Number: 1}
	return c, nil
}

// aborted carries the error that ends Run, apart from the caller's own causes.
type aborted struct{ error }

// Run consumes until ctx ends, then drains, closes the source and returns nil.
// It outlasts outages of the broker, the store and the DLQ, and returns an
// error only for what waiting cannot mend. It can be called once.
func (c *Consumer) Run(ctx context.Context) error {
	detached := context.WithoutCancel(ctx)
	base, cancelHandlers := context.WithCancel(detached)
	defer cancelHandlers()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	c.mu.Lock()
	again := !c.started.IsZero()
	if !again {
		c.running, c.started, c.s.base = true, time.Now(), base
		c.s.minimal.until = c.started.Add(c.s.info.Lapse)
		c.abort = func(err error) { cancel(aborted{err}) }
		c.observers.start(append([]Observer{&logger{log: c.cfg.Logger}}, c.cfg.Observers...), c.status())
	}
	c.mu.Unlock()
	if again {
		return errors.New("this consumer has run already; make another with New")
	}

	// The helpers outlive ctx, because draining needs them.
	helping, stopHelping := context.WithCancel(detached)
	defer stopHelping()
	copying, stopCopying := context.WithCancel(detached)
	defer stopCopying()
	var helpers, fetcher, copier sync.WaitGroup
	helpers.Go(func() { c.clock(helping) })
	opened := c.open(ctx)
	if opened {
		c.do(func(*scheduler, time.Time) {}) // the source hears of a pause before the first Fetch
		fetcher.Go(func() { c.intake(ctx) })
		if c.book == nil {
			helpers.Go(func() { c.sendDirect(helping) })
		} else {
			for _, help := range []func(context.Context){c.ledger, c.replay, c.upkeep, c.sweep} {
				helpers.Go(func() { help(helping) })
			}
			if c.cfg.DLQ != nil {
				copier.Go(func() { c.outbox(helping, copying) })
			}
		}
		c.cfg.Logger.Info("consuming", "source", c.s.info.Name, "process", c.s.process, brokerLimits(c.s.info))
	}
	<-ctx.Done()

	deadline, cancelDeadline := context.WithTimeout(detached, c.cfg.DrainTimeout)
	defer cancelDeadline()
	c.drainHandlers(deadline, cancelHandlers)
	// What is left of the time is shared between the store and the broker. A write
	// that is cut off here makes the next owner take this stop for a death.
	end, _ := deadline.Deadline()
	tidying, cancelTidying := context.WithTimeout(deadline, min(time.Until(end)/2, c.cfg.DrainTimeout/5))
	defer cancelTidying()
	await(tidying, &fetcher)
	stopCopying()
	if opened && c.book != nil {
		c.do(func(s *scheduler, _ time.Time) { s.resignAll() })
		c.awaitState(tidying, c.cfg.DrainTimeout, func() bool {
			return len(c.s.jobs) == 0 && !c.ledgerBusy && !c.s.allowance.changed || c.s.trouble.storeDown()
		})
		await(tidying, &copier)
	}
	stopHelping()
	stopping, cancelStopping := context.WithTimeout(deadline, c.cfg.DrainTimeout/100)
	defer cancelStopping()
	await(stopping, &helpers)
	c.end()
	if opened && c.book != nil && c.Status().StoreError == "" {
		_ = control.Beat(tidying, c.book, c.Status()) // left in place, it goes stale by itself
	}
	if err := c.cfg.Source.Close(deadline); err != nil {
		c.cfg.Logger.Warn("the source did not close cleanly; some messages may come again", "error", err)
	}
	c.observers.stop(deadline, c.Status())
	if a, ok := errors.AsType[aborted](context.Cause(ctx)); ok {
		return a.error
	}
	return nil
}

// brokerLimits shows the limits that the consumer relies on. Some brokers
// cannot be asked for theirs, so these may be the driver's assumption.
func brokerLimits(info transport.Info) slog.Attr {
	var limits []slog.Attr
	if info.DeliveryLimit > 0 {
		limits = append(limits, slog.Int("deliveries", info.DeliveryLimit))
	}
	if info.HoldTime > 0 {
		limits = append(limits, slog.String("hold_time", info.HoldTime.String()))
	}
	return slog.GroupAttrs("assumed", limits...)
}

// end gives back what is left, and lets the workers and the driver go.
func (c *Consumer) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = false
	c.s.endDrain()
	for _, p := range c.s.partitions {
		p.close()
	}
	c.work.Broadcast()
}

// open reads what the store knows of this name, for as long as it takes.
func (c *Consumer) open(ctx context.Context) bool {
	cfg := &c.cfg
	if cfg.Store == nil {
		return true
	}
	return c.persist(ctx, func(ctx context.Context) error {
		book, err := park.Create(ctx, cfg.Store, cfg.Name)
		if err != nil {
			return err
		}
		if err := book.UseScheme(ctx, cfg.scheme(), cfg.AdoptKeyScheme); errors.Is(err, park.ErrScheme) {
			return fmt.Errorf("%w; replay or discard them under the old scheme, or set Config.AdoptKeyScheme to let new messages overtake them", err)
		} else if err != nil {
			return err
		}
		orders, errOrders := control.ReadOrders(ctx, book)
		totals, errTotals := book.Totals(ctx)
		spent, errSpent := store.Read[allowance](ctx, cfg.Store, cfg.Name, allowanceKey)
		if err := errors.Join(errOrders, errTotals, errSpent); err != nil {
			return err
		}
		err = control.WriteProfile(ctx, book, control.Profile{
			Owner: cfg.Owner, System: c.s.info.System, Source: c.s.info.Name, Retention: cfg.Retention,
			DLQ: cfg.DLQ != nil, DLQReferences: cfg.DLQReferences, MaxHeld: cfg.Limits.Held, MaxHeldBytes: cfg.Limits.HeldBytes,
		})
		if err != nil {
			return err
		}
		c.do(func(s *scheduler, _ time.Time) {
			c.book, s.book, s.watch = book, book, book.Watch()
			s.orders, s.held, s.allowance = orders, totals, spent
			s.healing.probe = totals.Quarantined > 0 // this process may bring the fix
		})
		return nil
	})
}

// fatal ends Run if err is one that waiting cannot mend.
func (c *Consumer) fatal(err error) bool {
	if !errors.Is(err, store.ErrUnreadable) && !errors.Is(err, park.ErrScheme) {
		return false
	}
	c.do(func(s *scheduler, _ time.Time) { s.trouble.writing = err })
	c.abort(err)
	return true
}

// do changes the scheduler, and acts on the change. A call that outlived Run
// changes nothing: its deliveries have been given back.
func (c *Consumer) do(change func(s *scheduler, now time.Time)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.s.drain.ended {
		return
	}
	now := time.Now()
	change(&c.s, now)
	c.flush(now)
}

// signal wakes whoever has work after a success. It is called with c.mu held,
// once for each message.
func (c *Consumer) signal(now time.Time) {
	s := &c.s
	c.wakeWorker()
	if !c.ledgerBusy && s.book != nil && (len(s.jobs) > 0 || s.allowance.changed) {
		c.ledgerBusy = true
		c.ledgerBell.Ring()
	}
	if c.intakeWaiting && s.room(now) > 0 {
		c.intakeWaiting = false
		c.intakeBell.Ring()
	}
	if at := s.wakeAt(); !at.IsZero() && at.Before(c.clockAt) {
		c.clockAt = at
		c.clockBell.Ring()
	}
}

// flush is signal after any other change.
func (c *Consumer) flush(now time.Time) {
	s := &c.s
	if s.drain.ended {
		return
	}
	c.signal(now)
	if len(s.direct) > 0 {
		c.outboxBell.Ring()
	}
	if in := s.intake(now); in.Paused != c.told.Paused || in.Single != c.told.Single || !slices.Equal(in.Halted, c.told.Halted) {
		c.told = in
		c.cfg.Source.SetIntake(in)
	}
}
