package bezoartest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

var errStalled = errors.New("the fake clock stands still, as it does while the handler has a connection open or waits on a channel made outside it; pass bezoartest.RealIO() to Run")

// run plays the messages in a bubble, and watches it from outside.
func (o options) run(t *testing.T, handle core.Handler, messages []*core.Message) ([]Result, error) {
	if handle == nil {
		return nil, errors.New("the handler is nil")
	}
	if i := slices.Index(messages, nil); i >= 0 {
		return nil, fmt.Errorf("messages[%d] is nil", i)
	}
	if o.realIO {
		outside, stop := context.WithCancel(context.Background())
		defer stop()
		handle = inRealTime(outside, handle)
	}

	var results []Result
	var err error
	var pulse atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		finished := false
		defer func() {
			// synctest panics if goroutines stay blocked at the end, as a hung handler does.
			if v := recover(); !finished {
				err = fmt.Errorf("cannot run on a fake clock: %v", v)
			}
		}()
		synctest.Test(t, func(t *testing.T) {
			results, err = play(t.Context(), o.config, handle, messages, &pulse)
			finished = true
		})
	}()
	for last := int64(-1); last != pulse.Load(); {
		last = pulse.Load()
		// A third at a time, so that a stall is noticed soon after o.stall.
		for quiet := 0; quiet < 3 && last == pulse.Load(); quiet++ {
			select {
			case <-done:
				return results, err
			case <-time.After(o.stall / 3):
			}
		}
	}
	return nil, errStalled
}
