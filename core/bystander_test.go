package core_test

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestAFailingMessageCancelsNoSlowNeighbour(t *testing.T) {
	test(t, memory.Config{Partitions: 3}, func(r *rig) {
		slow := stream("slow", 24, 12)
		r.send("bad-1")
		r.send(slow...)
		r.start(func(ctx context.Context, name string, call int) error {
			if name == "bad-1" {
				return []error{errDown, errDown, errBad}[min(call, 3)-1]
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(10 * time.Second):
				return nil
			}
		})
		r.pass(5 * time.Second)
		r.wantHeld(1, 0, 0)
		equal(r.T, "calls while the first of each key runs", r.allCalls(), 3+12)
		r.pass(16 * time.Second)
		r.wantHandled(slow...)
		for _, name := range slow {
			equal(r.T, "calls of "+name, r.callsOf(name), 1)
		}
	})
}

func TestUndecodableBytesSurviveReplaysUntilADecoderAcceptsThem(t *testing.T) {
	onEachFamily(t, func(r *rig) {
		body := make([]byte, 100)
		for i := range body {
			body[i] = byte(255 - i)
		}
		var fixed, handled atomic.Bool
		r.sendMessage(&core.Message{Key: []byte("a"), Body: slices.Clone(body)})
		r.send("b-1")
		r.startHandler(core.Decode(func(_ context.Context, b []byte) ([]byte, error) {
			if string(b) == "b-1" || fixed.Load() {
				return b, nil
			}
			clear(b)
			return nil, errBug
		}, func(_ context.Context, _ *core.Message, b []byte) error {
			if bytes.Equal(b, body) {
				handled.Store(true)
			}
			return nil
		}))
		r.pass(time.Second)
		for range 10 {
			r.replayAll(0)
			r.pass(time.Second)
			equal(r.T, "the held body", string(r.only().Message.Body), string(body))
		}
		equal(r.T, "DLQ copies", len(r.dlq.Messages()), 11)
		for _, m := range r.dlq.Messages() {
			equal(r.T, "a copy's body", string(m.Body), string(body))
		}
		fixed.Store(true)
		r.replayAll(0)
		r.pass(time.Second)
		r.wantHeld(0, 0, 0)
		equal(r.T, "handled", handled.Load(), true)
	})
}
