package core

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/bezoar-go/bezoar/internal/wait"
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

// await waits for a group, or for ctx to end.
func await(ctx context.Context, wg *sync.WaitGroup) {
	done := wait.NewBell()
	go func() {
		wg.Wait()
		done.Ring()
	}()
	done.Wait(ctx, 0)
}
