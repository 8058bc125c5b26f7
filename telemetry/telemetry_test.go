package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/telemetry"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	traceparent = "00-" + traceID + "-00f067aa0ba902b7-01"
	marker      = "zq9marker"
)

type rig struct {
	*telemetry.Telemetry
	metrics http.Handler
	spans   *tracetest.InMemoryExporter
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, rules ...func(error) core.Class) rig {
	meters, metrics, err := telemetry.Prometheus()
	must(t, err)
	spans := tracetest.NewInMemoryExporter()
	tel, err := telemetry.New(telemetry.Config{MeterProvider: meters, TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans)), Rules: rules})
	must(t, err)
	return rig{tel, metrics, spans}
}

func get(h http.Handler) (int, string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Code, w.Body.String()
}

func (r rig) wantMetrics(t *testing.T, lines ...string) string {
	t.Helper()
	_, page := get(r.metrics)
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
	return page
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		s := core.Status{
			Name: "a", Owner: "team", Running: true, Paused: []control.Pause{control.PausedByBreaker}, DLQError: "x",
			Counts: control.Counts{Succeeded: 7, Failed: 3}, SourceRetention: time.Hour,
			Partitions: []transport.Progress{{Topic: "t", Partition: 2, Lag: 40, Oldest: time.Now().Add(-time.Minute)}},
		}
		s.Held.Parked, s.Held.Bytes = 5, 99
		r.Status(s)
		r.Status(core.Status{Name: "b"})
		r.Event(core.Event{Consumer: "a", Kind: core.EventParked, Count: 5})
		r.Event(core.Event{Consumer: "a", Kind: core.EventDeath, Class: core.ClassCrash, Count: 3})
		r.Event(core.Event{Consumer: "a", Kind: core.EventQuarantined, Class: core.ClassInvalid})
		r.wantMetrics(t,
			`bezoar_running{consumer="a",owner="team"} 1`,
			`bezoar_messages_total{consumer="a",outcome="succeeded"} 7`,
			`bezoar_messages_total{consumer="b",outcome="succeeded"} 0`,
			`bezoar_attempts_failed_total{consumer="a"} 3`,
			`bezoar_paused{consumer="a",reason="breaker"} 1`,
			`bezoar_paused{consumer="a",reason="cap"} 0`,
			`bezoar_failing{consumer="a",part="dlq"} 1`,
			`bezoar_held_messages{consumer="a",state="parked"} 5`,
			`bezoar_held_size_bytes{consumer="a"} 99`,
			`bezoar_backlog_age_seconds{consumer="a"} 60`,
			`bezoar_source_retention_seconds{consumer="a"} 3600`,
			`bezoar_partition_lag{consumer="a",partition="2",topic="t"} 40`,
			`bezoar_events_total{class="",consumer="a",kind="parked"} 5`,
			`bezoar_events_total{class="",consumer="a",kind="death"} 1`,
			`bezoar_events_total{class="invalid",consumer="a",kind="quarantined"} 1`,
			`bezoar_events_total{class="crash",consumer="a",kind="quarantined"} 0`)
		s.Partitions = nil
		if r.Status(s); strings.Contains(r.wantMetrics(t), "bezoar_partition_lag{") {
			t.Error("a partition that has moved away is still reported")
		}
	})
}

func TestWrap(t *testing.T) {
	busy := errors.New(marker)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		outcome string
		ctx     context.Context
		err     error
		code    codes.Code
	}{
		{"succeeded", t.Context(), nil, codes.Unset},
		{"invalid", t.Context(), core.Invalid(errors.New(marker)), codes.Error},
		{"transient", t.Context(), busy, codes.Error},
		{"interrupted", cancelled, context.Canceled, codes.Unset},
		{"panic", t.Context(), nil, codes.Error},
	} {
		t.Run(c.outcome, func(t *testing.T) {
			r := newRig(t, func(err error) core.Class { return map[error]core.Class{busy: core.ClassTransient}[err] })
			handle := r.Wrap(func(context.Context, *core.Message) error {
				if c.outcome == "panic" {
					panic(marker)
				}
				return c.err
			})
			func() {
				defer func() {
					if v := recover(); (v == marker) != (c.outcome == "panic") {
						t.Errorf("recovered %v", v)
					}
				}()
				m := &core.Message{Topic: "orders", Headers: []core.Header{{Key: "Traceparent", Value: []byte(traceparent)}, {Key: "tracestate", Value: []byte("v=" + marker)}}}
				if err := handle(c.ctx, m); !errors.Is(err, c.err) {
					t.Errorf("got %v, want %v", err, c.err)
				}
			}()
			span := r.spans.GetSpans()[0]
			if span.Name != "process orders" || span.Parent.TraceID().String() != traceID || span.Status.Code != c.code || strings.Contains(fmt.Sprint(span), marker) {
				t.Errorf("span %+v", span)
			}
			r.wantMetrics(t, `bezoar_attempt_duration_seconds_count{consumer="",outcome="`+c.outcome+`"} 1`)
		})
	}
}

func TestABrokenTraceparentStartsATrace(t *testing.T) {
	r := newRig(t)
	handle := r.Wrap(func(context.Context, *core.Message) error { return nil })
	must(t, handle(t.Context(), &core.Message{Headers: []core.Header{{Key: "traceparent", Value: []byte("00-\xff")}}}))
	if span := r.spans.GetSpans()[0]; span.Parent.IsValid() || !span.SpanContext.IsValid() {
		t.Errorf("span %+v", span)
	}
}

func TestHealth(t *testing.T) {
	paused := func(p control.Pause) core.Status {
		return core.Status{Running: true, Paused: []control.Pause{p}, BreakerFingerprint: "fp"}
	}
	for _, c := range []struct {
		status      core.Status
		live, ready int
		says        string
	}{
		{core.Status{}, 200, 503, `"starting"`},
		{core.Status{Running: true}, 200, 200, `"running"}`},
		{core.Status{Started: time.Now()}, 503, 503, `"stopped"`},
		{paused(control.PausedByBreaker), 200, 200, `"paused","reasons":["the breaker is open, on fingerprint fp"]`},
		{paused(control.PausedByOperator), 200, 200, "an operator"},
		{paused(control.PausedByCap), 200, 200, "at its cap"},
		{paused(control.PausedByStore), 200, 503, "the store is failing"},
		{core.Status{Running: true, SourceError: marker}, 200, 503, "the source is failing"},
		{core.Status{Running: true, DLQError: marker}, 200, 200, `"degraded","reasons":["the DLQ is failing"]`},
		{core.Status{Running: true, Halted: []control.Halt{{Position: "t/0@4"}}}, 200, 200, "t/0@4 has halted"},
		{core.Status{Running: true, Partitions: []transport.Progress{{Topic: "t", Stall: "corrupt", StallOffset: 9}}}, 200, 200, "t/0 is stalled at offset 9: corrupt"},
	} {
		status := func() core.Status { return c.status }
		live, body := get(telemetry.Live(status))
		ready, _ := get(telemetry.Ready(status))
		if live != c.live || ready != c.ready || !strings.Contains(body, c.says) || strings.Contains(body, marker) {
			t.Errorf("got %d, %d and %s; want %d, %d and %s", live, ready, body, c.live, c.ready, c.says)
		}
	}
}
