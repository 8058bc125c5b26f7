// Package telemetry reports a consumer through OpenTelemetry, and serves
// Prometheus metrics and health checks.
//
//	meters, metrics, err := telemetry.Prometheus()
//	tel, err := telemetry.New(telemetry.Config{MeterProvider: meters})
//	c, err := core.New(core.Config{Observers: []core.Observer{tel}, ...}, tel.Wrap(handle))
//	mux.Handle("/metrics", metrics)
//	mux.Handle("/healthz", telemetry.Live(c.Status))
//	mux.Handle("/readyz", telemetry.Ready(c.Status))
//
// No metric or span quotes a message or an error's text.
package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/bezoar-go/bezoar/core"
)

const scope = "github.com/bezoar-go/bezoar/telemetry"

// Config describes a Telemetry. The zero value uses OpenTelemetry's global
// providers.
type Config struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// Rules should be the consumer's Config.Rules, so that Wrap reports the
	// class that the consumer acts on.
	Rules []func(error) core.Class
}

// Telemetry is a core.Observer that keeps metrics. Consumers with different
// names may share one.
type Telemetry struct {
	rules    []func(error) core.Class
	tracer   trace.Tracer
	duration metric.Float64Histogram
	events   metric.Int64Counter
	outcomes sync.Map // outcomeKey to []metric.RecordOption

	mu       sync.Mutex
	statuses map[string]core.Status
}

// New makes the instruments.
func New(cfg Config) (*Telemetry, error) {
	meter := cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope)
	t := &Telemetry{
		rules:    cfg.Rules,
		tracer:   cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		statuses: map[string]core.Status{},
	}
	var errDuration, errEvents error
	t.duration, errDuration = meter.Float64Histogram("bezoar.attempt.duration", metric.WithUnit("s"),
		metric.WithDescription("Time that the handler took, by outcome."),
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
	t.events, errEvents = meter.Int64Counter("bezoar.events", metric.WithDescription("Things that happened, by kind and class of failure."))
	if err := errors.Join(errDuration, errEvents, t.observe(meter)); err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	return t, nil
}

// Prometheus returns a provider for Config.MeterProvider, and the handler that
// serves its metrics along with the Go runtime's and the process's. It
// registers nothing globally and starts no goroutine.
func Prometheus() (metric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	if err != nil {
		return nil, nil, fmt.Errorf("telemetry: %w", err)
	}
	// The labels are bounded already, and a limit would merge partitions.
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter), sdkmetric.WithCardinalityLimit(0))
	return provider, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}
