package bezoartest

import (
	"context"
	"runtime"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

const (
	// step is how closely the fake clock follows the real one during a call.
	step = 20 * time.Millisecond
	// abandoned is longer than the pipeline waits for a handler after its deadline.
	abandoned = 6 * time.Second
)

// call is one attempt that runs outside the bubble. The fields below done are
// set when it is closed.
type call struct {
	done     chan struct{}
	err      error
	returned bool
	panicked any
	late     bool
}

// inRealTime returns a handler, for use in a bubble, that runs handle outside
// it. It must itself be called outside: a goroutine that waits on channels made
// there holds the fake clock still.
func inRealTime(outside context.Context, handle core.Handler) core.Handler {
	type request struct {
		values  context.Context
		timeout time.Duration
		m       *core.Message
	}
	requests, calls, ticks := make(chan request), make(chan *call), time.NewTicker(step)
	go func() {
		defer ticks.Stop()
		for {
			select {
			case <-outside.Done():
				return
			case r := <-requests:
				c := &call{done: make(chan struct{})}
				go c.run(r.values, r.timeout, handle, r.m)
				calls <- c
			}
		}
	}()

	return func(ctx context.Context, m *core.Message) error {
		deadline, _ := ctx.Deadline()
		requests <- request{context.WithoutCancel(ctx), time.Until(deadline), m}
		c := <-calls
		for time.Since(deadline) < abandoned {
			select {
			case <-ticks.C:
				time.Sleep(step)
			case <-c.done:
				return c.repeat(ctx)
			}
		}
		return ctx.Err()
	}
}

func (c *call) run(ctx context.Context, timeout time.Duration, handle core.Handler, m *core.Message) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer func() {
		c.panicked, c.late = recover(), ctx.Err() != nil
		close(c.done)
	}()
	c.err = handle(ctx, m)
	c.returned = true
}

// repeat ends the attempt in the bubble as the call ended outside.
func (c *call) repeat(ctx context.Context) error {
	if c.late {
		<-ctx.Done()
	}
	if c.panicked != nil {
		panic(c.panicked)
	}
	if !c.returned {
		runtime.Goexit()
	}
	return c.err
}
