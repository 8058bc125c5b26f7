package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachWaitEndsOnTime(t *testing.T) {
	const deadline = time.Minute
	errCall := errors.New("the call failed")
	for name, c := range map[string]struct {
		wait func(context.Context) bool
		want bool
		took time.Duration
	}{
		"sleep":             {func(ctx context.Context) bool { return Sleep(ctx, time.Second) }, true, time.Second},
		"sleep for no time": {func(ctx context.Context) bool { return Sleep(ctx, 0) }, true, 0},
		"sleep cut short":   {func(ctx context.Context) bool { return Sleep(ctx, time.Hour) }, false, deadline},
		"bell with a limit": {func(ctx context.Context) bool { return NewBell().Wait(ctx, time.Second) }, true, time.Second},
		"two rings are one": {func(ctx context.Context) bool {
			b := NewBell()
			b.Ring()
			b.Ring()
			return b.Wait(ctx, 0) && !b.Wait(ctx, 0)
		}, true, deadline},
		"call returns": {func(ctx context.Context) bool {
			return errors.Is(For(ctx, func() error { return errCall }), errCall)
		}, true, 0},
		"call hangs": {func(ctx context.Context) bool {
			hang := make(chan error)
			defer close(hang)
			return errors.Is(For(ctx, func() error { return <-hang }), context.DeadlineExceeded)
		}, true, deadline},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				start := time.Now()
				if got := c.wait(ctx); got != c.want || time.Since(start) != c.took {
					t.Errorf("got %t after %v, want %t after %v", got, time.Since(start), c.want, c.took)
				}
			})
		})
	}
}
