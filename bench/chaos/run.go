package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// patience is how long a run waits without any effect before it goes on.
const patience = 90 * time.Second

// run is one scenario under way. Its own connections bypass the proxies.
type run struct {
	scenario
	servers servers
	broker  string
	fleet   *fleet
	admin   *quarantine.Consumer // nil for Watermill
	effects *tail
	check   *checker
	result  result

	publishing sync.Mutex
	sink       transport.Sink
	published  atomic.Int64
}

func (s scenario) run(ctx context.Context, script string) (_ result, err error) {
	r := &run{
		scenario: s, servers: servers{script, filepath.Join(s.Dir, "servers")},
		check: newChecker(newWorkload(s.Messages, s.Seed)), result: result{scenario: s, Faults: map[fault]int{}},
	}
	log, err := os.Create(s.effectsPath())
	if err != nil {
		return result{}, err
	}
	defer log.Close()
	r.effects = &tail{file: log}

	defer func() { err = errors.Join(err, r.servers.do(context.WithoutCancel(ctx), "stop")) }()
	if err := r.servers.do(ctx, "start", s.System, s.storeServer()); err != nil {
		return result{}, err
	}
	store, storeErr := r.servers.address(s.storeServer())
	if r.broker, err = r.servers.address(s.System); cmp.Or(err, storeErr) != nil {
		return result{}, cmp.Or(err, storeErr)
	}
	if err := cmp.Or(s.create(ctx, r.broker, dlq), s.create(ctx, r.broker, s.queue()), r.openSink(ctx)); err != nil {
		return result{}, err
	}
	defer func() { r.sink.Close(ctx) }()
	if s.Subject == onBezoar {
		st, err := connect.Store(ctx, s.storeURL(store))
		if err != nil {
			return result{}, err
		}
		defer st.Close()
		if r.admin, err = quarantine.NewAdmin(st, name).Create(ctx, name); err != nil {
			return result{}, err
		}
	}
	if r.fleet, err = newFleet(s, r.broker, store); err != nil {
		return result{}, err
	}
	defer r.fleet.close()

	for _, phase := range []func(context.Context) error{r.storm, r.repair, r.noteDLQ} {
		if err := phase(ctx); err != nil {
			return result{}, fmt.Errorf("with %d of %d messages applied: %w", r.check.done, s.Messages, err)
		}
	}
	err = r.effects.read(r.check.observe)
	r.result.verdict, r.result.Exits = r.check.verdict(), r.fleet.exits.Load()
	return r.result, err
}

// storm publishes a share of the messages for each fault, and injects the fault
// when the consumers are part of the way through that share.
func (r *run) storm(ctx context.Context) error {
	freeBefore := make([]int, r.Messages+1)
	for i := range r.Messages {
		freeBefore[i+1] = freeBefore[i]
		if r.check.work.free(i) {
			freeBefore[i+1]++
		}
	}
	random, faults := rand.New(rand.NewPCG(r.Seed, 1)), schedule()
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	share := r.Messages / len(faults)

	r.fleet.start(ctx, false)
	for round, f := range faults {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return r.publish(ctx, round*share, (round+1)*share) })
		group.Go(func() error {
			mark := freeBefore[round*share+share/10+random.IntN(share/2)]
			if err := r.await(ctx, time.Millisecond, func() bool { return r.check.freeDone >= mark }); err != nil {
				return err
			}
			return r.inject(ctx, f, func() int { return freeBefore[r.published.Load()] - r.check.freeDone })
		})
		if err := group.Wait(); err != nil {
			return err
		}
	}
	err := r.await(ctx, time.Second, func() bool {
		if r.admin == nil {
			return r.check.doneOrRefused == r.Messages && r.drained(ctx)
		}
		status, err := r.admin.Status(ctx)
		return err == nil && r.check.freeDone == freeBefore[r.Messages] && r.killersQuarantined(ctx) &&
			r.check.done+int(status.Totals.Held) >= r.Messages && r.drained(ctx)
	})
	r.fleet.stop()
	return err
}

func (r *run) openSink(ctx context.Context) error {
	sink, err := connect.Sink(ctx, r.queueURL(r.broker, r.queue()))
	if err != nil {
		return err
	}
	if r.sink != nil {
		r.sink.Close(ctx)
	}
	r.sink = sink
	return nil
}

func (r *run) publish(ctx context.Context, from, to int) error {
	for from < to {
		var batch []*transport.Message
		for ; from < to && len(batch) < 5*block; from++ {
			batch = append(batch, newMessage(from))
		}
		r.publishing.Lock()
		r.published.Store(int64(from))
		err := r.sink.Send(ctx, batch...)
		r.publishing.Unlock()
		if err != nil {
			return fmt.Errorf("publish: %w", err)
		}
	}
	return nil
}

func (r *run) drained(ctx context.Context) bool {
	n, err := r.backlog(ctx, r.broker)
	return err == nil && n == 0
}

// await follows the effect log until reached is true. If the consumers fall
// silent first, that is a stall, and the run goes on so that its cost is counted.
func (r *run) await(ctx context.Context, every time.Duration, reached func() bool) error {
	for seen, since := r.check.effects, time.Now(); ctx.Err() == nil; pause(ctx, every) {
		if err := r.effects.read(r.check.observe); err != nil || reached() {
			return err
		}
		if seen != r.check.effects {
			seen, since = r.check.effects, time.Now()
		} else if time.Since(since) > patience {
			slog.Warn("the consumers have stalled", "applied", r.check.done)
			r.result.Stalls++
			return nil
		}
	}
	return context.Cause(ctx)
}
