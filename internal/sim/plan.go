// Package sim runs real consumers on a fake clock through a history of faults
// that one seed decides, and checks the promises against what happened.
package sim

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// nature is what a message does to its handler until the poison is fixed.
type nature string

const (
	healthy nature = "healthy"
	slow    nature = "slow"
	flaky   nature = "flaky" // fails transiently a few times
	invalid nature = "invalid"
	buggy   nature = "buggy" // fails with an unknown error
	panics  nature = "panics"
	killer  nature = "killer"
	hangs   nature = "hangs"
)

// message is one message of the workload. Its body is its index in the plan,
// which is also the order of sending.
type message struct {
	key    string // empty for none
	nature nature
	at     time.Duration
	flakes int
}

// mishap is a kind of scheduled fault, or of an operator's action.
type mishap string

const (
	crash            mishap = "crash"
	restart          mishap = "graceful restart"
	rebalance        mishap = "rebalance"
	zombie           mishap = "zombie"
	storeOutage      mishap = "store outage"
	storeCut         mishap = "store cut off from one process"
	brokerOutage     mishap = "fetches fail"
	dlqOutage        mishap = "DLQ outage"
	dependencyOutage mishap = "dependency outage"
	badDeploy        mishap = "bad deploy"
	pause            mishap = "pause"
	replay           mishap = "replay"
	discard          mishap = "discard"
	discardLine      mishap = "discard whole line"
	accept           mishap = "accept"
)

type fault struct {
	mishap    mishap
	slot      int
	at, lasts time.Duration
}

// plan is all that a seed decides ahead. What befalls each call is drawn as the
// call is made, at these rates.
type plan struct {
	seed        uint64
	topic       memory.Config
	strategy    core.Strategy
	consumers   int
	concurrency int
	limits      core.Limits
	sole        bool
	customKey   bool
	// storeless: poison goes straight to the DLQ, and the broker's count convicts.
	storeless bool

	messages []message
	faults   []fault
	// stormy is how long faults go on.
	stormy                                  time.Duration
	crashRate, lossRate, lateRate, slowRate float64
}

func (p *plan) String() string {
	return fmt.Sprintf("seed %d: %+v, on poison %s, %d consumers of concurrency %d, window %d, cap %d, sole %t, custom key %t, storeless %t, %d messages, faults for %v",
		p.seed, p.topic, p.strategy, p.consumers, p.concurrency, p.limits.Window, p.limits.Held, p.sole, p.customKey, p.storeless, len(p.messages), p.stormy)
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func upTo(r *rand.Rand, d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }

// newPlan leaves whole kinds of trouble out of each plan, so that the rest can
// meet in ways that a storm of everything would drown.
func newPlan(seed uint64) *plan {
	r := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // it must repeat
	p := &plan{
		seed: seed,
		topic: memory.Config{
			Family: pick(r, memory.Log, memory.Queue, memory.FIFO), Partitions: 1 + r.IntN(3),
			DeliveryLimit: pick(r, 0, 20, 24), HoldTime: pick(r, 0, 0, 8*time.Second),
			Visibility: time.Second, AckDelay: pick(r, 0, 7*time.Millisecond, 310*time.Millisecond),
		},
		strategy:  pick(r, core.ParkKey, core.ParkKey, core.ParkKey, core.Skip, core.Halt, core.KeepRetrying),
		consumers: pick(r, 2, 2, 3), concurrency: pick(r, 1, 2, 4, 32),
		limits:    core.Limits{Window: pick(r, 0, 0, 0, 4, 16), Held: pick[int64](r, 0, 0, 0, 0, 0, 6)},
		customKey: r.IntN(8) == 0,
		stormy:    pick[time.Duration](r, 1, 1, 2, 3, 6, 14) * time.Second,
		crashRate: pick(r, 0, 0.01, 0.05), lossRate: pick(r, 0, 0.03, 0.2), lateRate: pick(r, 0, 0, 0.1), slowRate: pick(r, 0, 0, 0.05, 0.2),
	}
	p.sole = p.topic.Family == memory.Queue && r.IntN(2) == 0
	p.storeless = p.topic.Family != memory.Log && p.strategy == core.Skip && r.IntN(3) == 0
	p.drawMessages(r)
	for range r.IntN(pick(r, 5, 12)) {
		p.faults = append(p.faults, fault{
			mishap: pick(r, crash, restart, restart, rebalance, rebalance, zombie, zombie, storeOutage, storeCut, brokerOutage,
				dlqOutage, dependencyOutage, badDeploy, pause, replay, replay, discard, discardLine, accept),
			// Most faults strike while a message is on its way.
			at:   pick(r, p.messages...).at + upTo(r, pick(r, 20*time.Millisecond, 300*time.Millisecond, time.Second)),
			slot: r.IntN(p.consumers), lasts: upTo(r, p.stormy),
		})
	}
	return p
}

func (p *plan) drawMessages(r *rand.Rand) {
	keys, keyless := pick(r, 1, 2, 3, 6, 30), pick(r, 0, 0, 0.2)
	p.messages = make([]message, 4+r.IntN(16)+keys)
	var at time.Duration
	for i := range p.messages {
		if r.IntN(4) == 0 {
			at += upTo(r, (p.stormy-at)/2)
		}
		m := message{nature: healthy, at: at, flakes: pick(r, 1, 1, 2, 4)}
		if r.Float64() >= keyless {
			m.key = "k" + strconv.Itoa(r.IntN(keys))
		}
		p.messages[i] = m
	}
	for range r.IntN(pick(r, 6, 6, 6, len(p.messages))) {
		p.messages[r.IntN(len(p.messages))].nature = pick(r, slow, slow, flaky, flaky, invalid, invalid, buggy, panics)
	}
	for _, n := range []nature{killer, killer, hangs} {
		if r.IntN(5) == 0 {
			p.messages[r.IntN(len(p.messages))].nature = n
		}
	}
}
