package telemetry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/alert"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/telemetry"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// consume runs a consumer named billing over the messages, for a time.
func consume(t *testing.T, cfg core.Config, handle core.Handler, d time.Duration, ms ...*core.Message) *core.Consumer {
	topic := memory.New().Create("orders", memory.Config{})
	must(t, topic.Sink().Send(t.Context(), ms...))
	cfg.Name, cfg.Source = "billing", topic.Source("billing").Transport()
	c, err := core.New(cfg, handle)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	must(t, c.Run(ctx))
	return c
}

func TestAnAttemptFromTheStoreLinksToTheOriginalTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var calls atomic.Int32
		cfg := core.Config{Store: memstore.New(), Observers: []core.Observer{r}, Logger: slog.New(slog.DiscardHandler)}
		c := consume(t, cfg, r.Wrap(func(context.Context, *core.Message) error {
			if calls.Add(1) == 1 {
				return core.RetryAfter(10*time.Second, errors.New("busy"))
			}
			return nil
		}), 30*time.Second, &core.Message{Key: []byte("k"), Headers: []core.Header{{Key: "traceparent", Value: []byte(traceparent)}}})

		spans := r.spans.GetSpans()
		if len(spans) != 2 {
			t.Fatalf("%d spans, want 2", len(spans))
		}
		if first := spans[0]; first.SpanContext.TraceID().String() != traceID || len(first.Links) != 0 {
			t.Errorf("the first attempt is not in the producer's trace: %+v", first)
		}
		if second := spans[1]; second.Parent.IsValid() || len(second.Links) != 1 || second.Links[0].SpanContext.TraceID().String() != traceID {
			t.Errorf("the second attempt is not a new trace with a link: %+v", second)
		}
		r.wantMetrics(t,
			`bezoar_messages_total{consumer="billing",outcome="released"} 1`,
			`bezoar_events_total{class="transient",consumer="billing",kind="delayed"} 1`,
			`bezoar_attempt_duration_seconds_count{consumer="billing",outcome="succeeded"} 1`)
		if code, body := get(telemetry.Live(c.Status)); code != 503 {
			t.Errorf("live after Run has returned: %d %s", code, body)
		}
	})
}

type transcript struct{ bytes.Buffer }

func (tr *transcript) Send(_ context.Context, a alert.Alert) error {
	_, err := fmt.Fprintf(tr, "%+v\n", a)
	return err
}

func TestNoSignalQuotesAMessageOrAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		var alerts transcript
		logger := slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
		st, r := memstore.New(), newRig(t)
		alerter, err := alert.New(alert.Config{Store: st, Logger: logger, Outputs: []alert.Output{&alerts}, KeyHeldFor: time.Minute, InflowWarning: 3})
		must(t, err)

		failures := []func(string) error{
			func(text string) error { return errors.New(text) },
			func(text string) error { return core.Invalid(errors.New(text)) },
			func(text string) error { return core.Malformed(errors.New(text)) },
			func(text string) error { return core.Transient(errors.New(text)) },
			func(text string) error { panic(text) },
		}
		var ms []*core.Message
		for n := range 100 {
			ms = append(ms, &core.Message{Key: fmt.Append(nil, marker, n%50), Body: []byte(marker), Headers: []core.Header{
				{Key: marker, Value: []byte(marker)}, {Key: "traceparent", Value: []byte(traceparent)},
				{Key: "tracestate", Value: []byte("v=" + marker)}, {Key: "baggage", Value: []byte("v=" + marker)},
			}})
		}
		cfg := core.Config{Store: st, Owner: "payments", Logger: logger, Observers: []core.Observer{r, alerter}}
		c := consume(t, cfg, r.Wrap(func(_ context.Context, m *core.Message) error {
			if n := int(m.Offset); n%10 == 0 {
				return failures[n/10%len(failures)](string(m.Key) + string(m.Body))
			}
			return nil
		}), 150*time.Second, ms...)
		synctest.Wait()

		_, health := get(telemetry.Live(c.Status))
		for _, signal := range []struct {
			name, text string
			shows      []string
		}{
			{"log", logs.String(), []string{"alert raised", "quarantined"}},
			{"alerts", alerts.String(), []string{"Kind:inflow", "Kind:invalid_messages", "Kind:key_held", "Owner:payments"}},
			{"metrics", r.wantMetrics(t), []string{`outcome="panic"`, `outcome="malformed"`, `outcome="transient"`}},
			{"spans", fmt.Sprintf("%+v", r.spans.GetSpans()), []string{"error.type", "panic", "bezoar.record.id"}},
			{"health", health, []string{"billing"}},
		} {
			if at := strings.Index(signal.text, marker); at >= 0 {
				t.Errorf("the marker is in the %s: %s", signal.name, signal.text[max(0, at-200):at+len(marker)])
			}
			for _, want := range signal.shows {
				if !strings.Contains(signal.text, want) {
					t.Errorf("no %q in the %s: %.2000s", want, signal.name, signal.text)
				}
			}
		}
	})
}
