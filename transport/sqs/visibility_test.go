package sqs

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
)

// One worker takes longer over each message than the visibility timeout of 30 s.
func TestWaitingAndRunningMessagesStayHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const work, visibility = 45 * time.Second, 30 * time.Second
		all := strings.Fields("a1 b1 c1 d1 e1 f1 g1 h1 i1 j1")
		hidden := map[string]time.Time{}
		for _, body := range all {
			hidden[body] = time.Now()
		}
		f := &fake{waiting: all}
		f.fail = func(event string) string {
			words := strings.Fields(event)
			if body := words[1]; time.Since(hidden[body]) >= visibility || words[0] == "hide" && words[2] != "30" {
				t.Errorf("%q came %v after the message was last hidden", event, time.Since(hidden[body]))
			}
			hidden[words[1]] = time.Now()
			return ""
		}
		var calls atomic.Int64
		consumer := must(core.New(core.Config{
			Name: "billing", Source: f.source(t, "q"), Store: memstore.New(),
			Concurrency: 1, Timeout: 2 * work, Logger: slog.New(slog.DiscardHandler),
		}, func(ctx context.Context, _ *core.Message) error {
			calls.Add(1)
			time.Sleep(work)
			return ctx.Err()
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(all)+1)*work)
		defer cancel()
		check(consumer.Run(ctx))
		equal(t, "calls", calls.Load(), 10)
		equal(t, "deletes", len(strings.Fields(f.did("delete"))), 10)
	})
}
