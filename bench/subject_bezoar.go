package main

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/telemetry"
	"github.com/bezoar-go/bezoar/transport"
)

func (j *job) url(name string) string {
	if j.Place == onRabbit {
		return withQuery(j.Server, "queue="+name+"&key_header="+keyHeader)
	}
	return "kafka://" + j.Server + "/" + name
}

func (j *job) sourceURL() string {
	if j.Place == onRabbit {
		return withQuery(j.url(j.Topic), fmt.Sprint("prefetch=", j.prefetch()))
	}
	return withQuery(j.url(j.Topic), "group="+j.Name)
}

func (j *job) openAdmin(ctx context.Context) (store.Store, *quarantine.Consumer, error) {
	st, err := j.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	admin, err := quarantine.NewAdmin(st, "bench").Create(ctx, j.Name)
	return st, admin, err
}

func openSource(ctx context.Context, j *job, m *meter) (transport.Source, error) {
	if j.Place == onSQS {
		return sqsSource(ctx, j, m)
	}
	return connect.Source(ctx, j.sourceURL())
}

func newConsumer(ctx context.Context, j *job, m *meter) (*core.Consumer, *quarantine.Consumer, error) {
	st, admin, err := j.openAdmin(ctx)
	if err != nil {
		return nil, nil, err
	}
	cfg := core.Config{Name: j.Name, Store: st, Concurrency: j.Concurrency, OnPoison: j.OnPoison}
	// A store that was filled directly names no key scheme yet.
	cfg.AdoptKeyScheme = j.Held.Lines > 0 || j.Place == onStore
	if cfg.AdoptKeyScheme || j.hasPoison() {
		// These scenarios can hold as much as the default cap, at which a consumer pauses.
		cfg.Limits.Held, cfg.Limits.HeldBytes = 1<<40, 1<<40
	}
	if cfg.Source, err = openSource(ctx, j, m); err != nil {
		return nil, nil, err
	}
	if j.DLQ != "" {
		if cfg.DLQ, err = connect.Sink(ctx, j.url(j.DLQ)); err != nil {
			return nil, nil, err
		}
	}
	m.parks = j.OnPoison == core.ParkKey
	handle := func(_ context.Context, msg *core.Message) error { return core.Invalid(m.handle(msg.Body)) }
	if j.Metrics {
		tel, err := newTelemetry(j)
		if err != nil {
			return nil, nil, err
		}
		cfg.Observers, handle = []core.Observer{tel}, tel.Wrap(handle)
	}
	c, err := core.New(cfg, handle)
	return c, admin, err
}

func newTelemetry(j *job) (*telemetry.Telemetry, error) {
	meters, _, err := telemetry.Prometheus()
	if err != nil {
		return nil, err
	}
	cfg := telemetry.Config{MeterProvider: meters}
	if j.Tracing {
		cfg.TracerProvider = trace.NewTracerProvider(trace.WithBatcher(tracetest.NewNoopExporter()))
	}
	return telemetry.New(cfg)
}

func runBezoar(ctx context.Context, j *job, m *meter) error {
	c, admin, err := newConsumer(ctx, j, m)
	if err != nil {
		return err
	}
	if j.hasPoison() {
		m.gauge.Store(&gauge{
			done:   func() int64 { return settled(c.Status()) },
			parked: func() int64 { return c.Status().Counts.Parked },
			finish: func(ctx context.Context) error {
				return eventually(ctx, func() error { return accounted(ctx, admin, m) })
			},
		})
	}
	return c.Run(ctx)
}

// settled counts the messages that have succeeded or are held. Peers wait for
// the DLQ and Bezoar copies to it later, so the count is cut by the share of
// copies that are still owed.
func settled(s core.Status) int64 {
	n := s.Counts.Succeeded - s.Counts.Released + s.Counts.Parked + s.Counts.Delayed + s.Counts.Quarantined
	if s.Counts.Copied < s.Counts.Quarantined {
		return n * s.Counts.Copied / s.Counts.Quarantined
	}
	return n
}

// accounted checks the consumer's counters against the handler and the store.
func accounted(ctx context.Context, admin *quarantine.Consumer, m *meter) error {
	status, err := admin.Status(ctx)
	if err != nil {
		return err
	}
	if good, held := m.good.Load(), status.Totals.Held; good+held != int64(m.job.Messages) {
		return fmt.Errorf("%d handled and %d held, of %d", good, held, m.job.Messages)
	}
	return nil
}
