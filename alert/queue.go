package alert

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
)

const (
	queueLimit  = 1000
	sendTimeout = 10 * time.Second
	retryFor    = time.Hour
)

// Output delivers alerts somewhere.
type Output interface {
	// Send delivers one notice, and must return when ctx ends. It is retried for
	// up to an hour, unless its error wraps ErrRejected. Errors are logged.
	Send(ctx context.Context, a Alert) error
}

// ErrRejected means that sending the same notice again cannot help.
var ErrRejected = errors.New("rejected")

// queue feeds one output in order, so that a resolve never overtakes its
// trigger. Its goroutine lives only while notices wait.
type queue struct {
	out Output
	log *slog.Logger

	mu      sync.Mutex
	notices []Alert       // the first is being sent
	idle    chan struct{} // closed when notices runs out
}

func newQueues(outputs []Output, log *slog.Logger) []*queue {
	queues := make([]*queue, len(outputs))
	for i, out := range outputs {
		queues[i] = &queue{out: out, log: log}
	}
	return queues
}

func (q *queue) push(ctx context.Context, a Alert) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.notices) >= queueLimit {
		q.log.Error("alert dropped: too many wait for this output", "alert", q.notices[1].Key)
		q.notices = slices.Delete(q.notices, 1, 2)
	}
	if q.notices = append(q.notices, a); len(q.notices) == 1 {
		q.idle = make(chan struct{})
		go q.drain(ctx, a)
	}
}

func (q *queue) drain(ctx context.Context, a Alert) {
	for {
		if err := q.deliver(ctx, a); ctx.Err() != nil && err != nil {
			q.log.Error("alerts were not delivered before shutdown", "first", a.Key)
			return
		} else if err != nil {
			q.log.Error("alert not delivered", "alert", a.Key, "error", err)
		}
		q.mu.Lock()
		if q.notices = q.notices[1:]; len(q.notices) == 0 {
			close(q.idle)
			q.mu.Unlock()
			return
		}
		a = q.notices[0]
		q.mu.Unlock()
	}
}

func (q *queue) deliver(ctx context.Context, a Alert) error {
	warn := sync.Once{}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := q.send(ctx, a)
		if errors.Is(err, ErrRejected) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(retryFor), backoff.WithNotify(func(err error, _ time.Duration) {
		warn.Do(func() { q.log.Warn("alert output is failing; retrying", "alert", a.Key, "error", err) })
	}))
	return backoff.LastError(err)
}

// send keeps a faulty output from killing the process, which would look like
// the work of a message.
func (q *queue) send(ctx context.Context, a Alert) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: %T panicked with a %T", ErrRejected, q.out, v)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return q.out.Send(ctx, a)
}

func (q *queue) owes(key string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.notices, func(a Alert) bool { return a.Key == key })
}

func (q *queue) wait(ctx context.Context) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
