package sqs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/cenkalti/backoff/v7"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

type state int

const (
	held     state = iota // waiting or running: keep it hidden
	acked                 // delete it, and keep it hidden until then
	released              // make it visible
	deleted
	abandoned // left to SQS, which will deliver it again
)

// lease is the right to one received message.
type lease struct {
	handle string
	part   *transport.Partition
	// earlier is the message before it in its FIFO group, in the same receive.
	// SQS gives no more of a group while any of it is hidden, so there is no other.
	earlier *lease
	// polled is when the receive was asked for, which is the earliest that SQS
	// can have hidden the message.
	polled time.Time
	// unproven is set if the receive took so long that the message may be visible
	// again. It is not handed out until an extension has shown that it is ours.
	unproven atomic.Bool

	// The rest is guarded by keeper.mu.
	state state
	// deadline is the earliest that the message can become visible.
	deadline time.Time
	// lost means that somebody else may have the message.
	lost bool
	// busy means that a call is in flight. There is never a second, so that an
	// extension cannot overtake a release.
	busy     bool
	ackedAt  time.Time
	failures int
	retry    *backoff.ExponentialBackOff
	retryAt  time.Time
	// extendAt is when the next extension is due.
	extendAt time.Time
}

func (l *lease) over() bool { return l.state >= deleted }

// keeper keeps received messages hidden until they are settled, and then
// deletes or releases them.
type keeper struct {
	client     Client
	queue      *queue
	visibility time.Duration
	// report is told of each failure, and called with nil when a lease has been
	// proven, revoked or given up. It is called without mu.
	report func(error)

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    wait.Bell

	mu     sync.Mutex
	leases []*lease
	// shrunk is closed, and replaced, when leases have ended.
	shrunk chan struct{}
	// deletes and changes count the calls in flight.
	deletes, changes int
	flushes          int
	lastDelete       time.Time
	// eager sends deletes without waiting for a batch to fill.
	eager bool
	// keepHidden puts off releases, which a poll of our own would only take back.
	keepHidden bool
}

func newKeeper(client Client, q *queue, visibility time.Duration, report func(error)) *keeper {
	k := &keeper{client: client, queue: q, visibility: visibility, report: report, wake: wait.NewBell(), shrunk: make(chan struct{})}
	k.ctx, k.stop = context.WithCancel(context.Background())
	k.running.Go(k.run)
	return k
}

func newBackOff() *backoff.ExponentialBackOff {
	b := backoff.NewExponentialBackOff()
	b.InitialInterval, b.Multiplier, b.MaxInterval = 50*time.Millisecond, 2, 2*time.Second
	return b
}

// update changes the keeper's state and has the loop look at it.
func (k *keeper) update(change func()) {
	k.mu.Lock()
	change()
	k.mu.Unlock()
	k.wake.Ring()
}

// hiddenFrom records that SQS hid l for d, no earlier than from.
func (k *keeper) hiddenFrom(l *lease, from time.Time, d time.Duration) {
	l.deadline, l.extendAt = from.Add(d), from.Add(k.visibility/3)
}

// add takes charge of the messages of one receive.
func (k *keeper) add(ms []types.Message, polled time.Time) []*lease {
	part := transport.NewPartition(k.queue.arn)
	leases := make([]*lease, len(ms))
	last := map[string]*lease{}
	now := time.Now()
	for i := range ms {
		l := &lease{handle: aws.ToString(ms[i].ReceiptHandle), part: part, polled: polled}
		k.hiddenFrom(l, polled, k.visibility)
		if now.After(l.extendAt) {
			l.unproven.Store(true)
			l.deadline = now.Add(k.visibility) // only bounds the attempts at a proof
		}
		if k.queue.fifo {
			group := ms[i].Attributes["MessageGroupId"]
			l.earlier, last[group] = last[group], l
		}
		leases[i] = l
	}
	k.update(func() { k.leases = append(k.leases, leases...) })
	return leases
}

// settle moves a held lease to acked or released.
func (k *keeper) settle(l *lease, to state) {
	k.update(func() {
		if l.state == held {
			l.state, l.ackedAt = to, time.Now()
		}
	})
}

// deleting reports whether an ack has yet to reach SQS.
func (k *keeper) deleting() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(k.leases, func(l *lease) bool { return l.state == acked })
}

// flush waits until the leases that are acked now have ended.
func (k *keeper) flush(ctx context.Context) error {
	var pending []*lease
	k.update(func() {
		k.flushes++
		for _, l := range k.leases {
			if l.state == acked {
				pending = append(pending, l)
			}
		}
	})
	defer k.update(func() { k.flushes-- })
	return k.await(ctx, "deleted", func() int {
		pending = slices.DeleteFunc(pending, (*lease).over)
		return len(pending)
	})
}

// close deletes what is acked, releases the rest and ends the keeper.
func (k *keeper) close(ctx context.Context) error {
	k.update(func() {
		k.eager, k.keepHidden = true, false
		for _, l := range k.leases {
			l.part.Revoke()
			if l.state == held {
				l.state = released
			}
		}
	})
	err := k.await(ctx, "deleted or released", func() int { return len(k.leases) })
	k.stop()
	k.running.Wait()
	return err
}

// await waits until left, which it calls under mu, returns zero.
func (k *keeper) await(ctx context.Context, what string, left func() int) error {
	for {
		k.mu.Lock()
		n, shrunk := left(), k.shrunk
		k.mu.Unlock()
		if n == 0 {
			return nil
		}
		var err error
		select {
		case <-shrunk:
			continue
		case <-ctx.Done():
			err = ctx.Err()
		case <-k.ctx.Done():
			err = errSourceClosed
		}
		return fmt.Errorf("sqs queue %s: %d messages are not yet %s: %w", k.queue.name, n, what, err)
	}
}
