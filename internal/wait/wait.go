// Package wait has the ways to wait that end with a context.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, or for ctx to end. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// For returns f's error, or ctx's if that ends first; f then runs on. It is for
// a library's calls that take no context.
func For(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Bell wakes one goroutine, now or when it next waits. Rings that it has not
// heard yet count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns at a ring, or after limit if that is positive. It reports
// whether ctx is still live.
func (b Bell) Wait(ctx context.Context, limit time.Duration) bool {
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
