package conformance

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	killer    = "k2.1"
	maxDeaths = 4
	// neighbourTime keeps healthy messages running when the killer strikes.
	neighbourTime = 50 * time.Millisecond
)

// life is one run of a consumer that the killer may end.
type life interface {
	died() bool
	stop()
}

func killerConvicted(how death) func(*probe) {
	return func(p *probe) {
		p.needs(Redelivery)
		begin := p.simulate
		if p.h.Crash == nil {
			p.needs(ChildProcess)
			begin = func() life { return p.spawn(how) }
		} else {
			p.skipUnless(how == bySignal, string(ChildProcess)+": its deaths are simulated, and all alike")
		}
		p.send(grid(5, 1, 2)...)
		const follower = "k2.2"
		neighbours := slices.DeleteFunc(slices.Clone(p.sent), func(l string) bool { return l == killer || l == follower })

		const advice = "report the broker's own Delivery.Count, or on a log set Exclusive, Epoch and Horizon"
		for deaths := 0; ; deaths++ {
			p.require(deaths <= maxDeaths, "one message has killed %d processes, and may kill %d: %s", deaths, maxDeaths, advice)
			l := begin()
			var died bool
			p.await(func() string {
				quarantined := p.held(park.Quarantined)
				innocents := slices.DeleteFunc(slices.Clone(quarantined), func(l string) bool { return l == killer })
				p.require(len(innocents) == 0, "%q were quarantined, but only %s kills: %s", innocents, killer, advice)
				if died = l.died(); died {
					return ""
				}
				if len(quarantined) == 0 {
					return "the killer is not quarantined, and has not come again: " + lostAdvice
				}
				return complaint(p.unhandled(neighbours), "did not succeed after their neighbour killed the process: "+lostAdvice)
			})
			if died {
				l.stop()
				continue
			}
			p.require(deaths > 0, "the killer was quarantined without having run: a first delivery must have a Count of 1 or 0")
			p.awaitAccounted()
			p.awaitHandled("", neighbours...)
			l.stop()
			p.t.Logf("convicted after %d deaths", deaths)
			break
		}
		for _, r := range p.records() {
			if r.State == park.Quarantined {
				p.require(r.Failure.Class == core.ClassCrash, "the killer was quarantined as %s, want crash", r.Failure.Class)
			}
		}
	}
}

// simulated is a consumer that dies by losing its broker and its store at once.
type simulated struct {
	store.Store
	dead atomic.Bool
	end  func()
}

func (s *simulated) died() bool { return s.dead.Load() }
func (s *simulated) stop()      { s.end() }

var errDead = errors.New("the process is dead")

func (s *simulated) Commit(ctx context.Context, space string, c store.Commit) error {
	if s.died() {
		return errDead
	}
	return s.Store.Commit(ctx, space, c)
}

func (p *probe) simulate() life {
	p.needsSource()
	s, src := &simulated{Store: p.store}, p.openSource(p.name)
	proc := p.start(func(_ context.Context, label string) error {
		if label != killer {
			time.Sleep(neighbourTime)
		} else if !s.dead.Swap(true) {
			p.h.Crash(src)
		}
		if s.died() {
			return errDead
		}
		return nil
	}, hasty, func(cfg *core.Config) {
		cfg.Source, cfg.Store, cfg.Observers, cfg.Logger = src, s, nil, slog.New(slog.DiscardHandler)
	})
	proc.mortal = true
	s.end = func() { p.stop(proc) }
	return s
}
