package alert_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/alert"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport/memory"
)

func TestAnOutageIsRaisedAndResolved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in inbox
		st, logger := memstore.New(), slog.New(slog.DiscardHandler)
		alerter, err := alert.New(alert.Config{Store: st, Logger: logger, Outputs: []alert.Output{&in}, InflowWindow: time.Minute, Quiet: 30 * time.Second})
		must(t, err)
		topic := memory.New().Create("orders", memory.Config{})
		for n := range 50 {
			must(t, topic.Sink().Send(t.Context(), &core.Message{Key: fmt.Append(nil, n)}))
		}
		var mended atomic.Bool
		cfg := core.Config{Name: "billing", Owner: "payments", Source: topic.Source("g").Transport(), Store: st, Logger: logger, Observers: []core.Observer{alerter}}
		c, err := core.New(cfg, func(context.Context, *core.Message) error {
			if mended.Load() {
				return nil
			}
			return core.Transient(errors.New("database is down"))
		})
		must(t, err)
		defer time.AfterFunc(time.Minute, func() { mended.Store(true) }).Stop()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		must(t, c.Run(ctx))

		if got := c.Status().Counts.Succeeded; got != 50 {
			t.Errorf("%d messages succeeded", got)
		}
		in.got = slices.DeleteFunc(in.all(), func(a alert.Alert) bool { return a.Kind == alert.Inflow })
		if a := in.want(t, "critical breaker_open", "resolved breaker_open")[0]; a.Owner != "payments" {
			t.Errorf("owner %q", a.Owner)
		}
	})
}

func TestTheFirstAlertOfAProcessNamesTheOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in inbox
		logger := slog.New(slog.DiscardHandler)
		alerter, err := alert.New(alert.Config{Logger: logger, Outputs: []alert.Output{&in}})
		must(t, err)
		topic := memory.New().Create("orders", memory.Config{})
		must(t, topic.Sink().Send(t.Context(), &core.Message{}))
		cfg := core.Config{Name: "billing", Owner: "payments", Source: topic.Source("g").Transport(), Store: memstore.New(), Logger: logger, Observers: []core.Observer{alerter}}
		c, err := core.New(cfg, func(context.Context, *core.Message) error { return core.Invalid(errors.New("no amount")) })
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		must(t, c.Run(ctx))
		if a := in.want(t, "warning invalid_messages/orders")[0]; a.Owner != "payments" {
			t.Errorf("owner %q", a.Owner)
		}
	})
}
