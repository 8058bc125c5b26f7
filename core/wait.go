package core

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// callTimeout bounds one call to the store or the DLQ.
const callTimeout = 15 * time.Second

func within(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

// newBackoff paces the retries of a broker, a store or a DLQ that is failing.
func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 50 * time.Millisecond, Multiplier: 2, MaxInterval: 2 * time.Second}
}

// bell wakes one goroutine. Rings that it has not heard yet count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// wait returns at a ring, or after limit if that is positive. It reports
// whether ctx is still live.
func (b bell) wait(ctx context.Context, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-b:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, d time.Duration) bool { return bell(nil).wait(ctx, d) }

// await waits for a group, or for ctx to end.
func await(ctx context.Context, wg *sync.WaitGroup) {
	done := newBell()
	go func() {
		wg.Wait()
		done.ring()
	}()
	done.wait(ctx, 0)
}
