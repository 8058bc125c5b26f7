package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/wait"
)

const (
	// The broker logs each refused try for the lock, so they are kept rare.
	lockPoll    = 500 * time.Millisecond
	returnsPoll = 20 * time.Millisecond
	returnsWait = 5 * time.Second
)

// ErrOtherConsumers is why a keyed queue is not read while another program
// consumes it. The source keeps waiting.
var ErrOtherConsumers = errors.New("its order cannot be kept while it has other consumers")

// lock is the right to read a keyed queue: an exclusive queue on the reader's
// connection. Quorum queues ignore exclusive consumers, and a single active
// consumer gives way when it pauses.
//
// The broker may free the lock before its holder knows. So the holder gives up
// after one lease of silence, and a successor waits that out, unless the holder
// cleared the busy flag to say that it had finished.
type lock struct {
	conn  *amqp.Connection
	busy  flag
	ctx   context.Context // ends when the lock is lost
	heard atomic.Bool     // something has come from the broker
}

// acquire waits for the lock, and then until the last holder must have stopped.
func acquire(ctx context.Context, conn *amqp.Connection, config SourceConfig) (*lock, error) {
	name := companion("lock", config.Queue)
	for {
		err := probe(conn, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
			return err
		})
		if err == nil {
			break
		}
		if !refused(err, amqp.ResourceLocked) {
			return nil, fmt.Errorf("declare the lock queue %q: %w", name, err)
		}
		if !wait.Sleep(ctx, min(lockPoll, config.Lease/2)) {
			return nil, context.Cause(ctx)
		}
	}
	l := &lock{conn: conn, busy: flag(name)}
	if err := l.start(ctx, name, config.Lease); err != nil {
		hangUp(conn) // A process that cannot read must not keep others out.
		return nil, fmt.Errorf("take the lock %q: %w", name, err)
	}
	return l, nil
}

func (l *lock) start(ctx context.Context, name string, lease time.Duration) error {
	busy, err := l.busy.isSet(l.conn)
	if err != nil {
		return err
	}
	if busy && !wait.Sleep(ctx, lease+lease/4) {
		return context.Cause(ctx)
	}
	if err := l.busy.set(l.conn); err != nil {
		return err
	}
	ch, err := l.conn.Channel()
	if err != nil {
		return err
	}
	check := func() error {
		_, err := ch.QueueDeclarePassive(name, false, false, true, false, nil)
		return err
	}
	if err := check(); err != nil {
		return err
	}
	var lose context.CancelCauseFunc
	l.ctx, lose = context.WithCancelCause(context.Background())
	go func() {
		for wait.Sleep(l.ctx, lease/5) {
			if err := check(); err != nil {
				lose(fmt.Errorf("lost the lock: %w", err))
			}
			l.heard.Store(true)
		}
	}()
	go func() {
		// Silence is tested first: what a frozen process reads on waking is old.
		for last := time.Now(); wait.Sleep(l.ctx, lease/20); {
			if time.Since(last) > lease {
				lose(fmt.Errorf("gave up the lock: nothing came from the broker for %v", lease))
			} else if l.heard.Swap(false) {
				last = time.Now()
			}
		}
		hangUp(l.conn)
	}()
	return nil
}

// resign lets the next holder start at once. If it fails, that one waits.
func (l *lock) resign() {
	if l.ctx.Err() == nil {
		_ = l.busy.clear(l.conn)
	}
}

// awaitReturns waits until the queue has no consumer. The broker frees a lock
// and requeues its holder's messages independently, and it counts a consumer,
// even a cancelled one, for as long as that has any.
func awaitReturns(ctx context.Context, conn *amqp.Connection, queue string) error {
	for start := time.Now(); ; {
		q, err := inspect(conn, queue)
		if err != nil || q.Consumers == 0 {
			return err
		}
		if time.Since(start) > returnsWait {
			return fmt.Errorf("%w (%d now): stop them", ErrOtherConsumers, q.Consumers)
		}
		if !wait.Sleep(ctx, returnsPoll) {
			return context.Cause(ctx)
		}
	}
}
