package telemetry

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
)

// The outcomes of an attempt, beside the classes of failure.
const (
	succeeded   = "succeeded"
	interrupted = "interrupted"
	panicked    = "panic"
)

const traceparent = "traceparent"

// Wrap times each attempt and runs it in a span, a child of the one in the
// message's traceparent header. An attempt from the store may come days later,
// so it starts a new trace with a link to that span. Errors and panics pass
// through unchanged.
func (t *Telemetry) Wrap(next core.Handler) core.Handler {
	live := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindConsumer)}
	return func(ctx context.Context, m *core.Message) error {
		attempt, _ := core.AttemptFrom(ctx)
		options, origin := slices.Clip(live), originOf(m)
		if attempt.RecordID != "" {
			options = append(options, trace.WithNewRoot())
			if origin.IsValid() {
				options = append(options, trace.WithLinks(trace.Link{SpanContext: origin}))
			}
		} else if origin.IsValid() {
			ctx = trace.ContextWithRemoteSpanContext(ctx, origin)
		}
		ctx, span := t.tracer.Start(ctx, "process "+m.Topic, options...)
		if span.IsRecording() {
			span.SetAttributes(describe(m, attempt)...)
		}

		outcome, start := panicked, time.Now()
		// Deferred directly, the SDK's End would record a panic's text.
		defer func() {
			t.duration.Record(ctx, time.Since(start).Seconds(), t.labels(attempt.Consumer, outcome)...)
			if outcome != succeeded && outcome != interrupted {
				span.SetStatus(codes.Error, outcome)
			}
			if span.IsRecording() {
				span.SetAttributes(attribute.String("bezoar.outcome", outcome))
			}
			span.End()
		}()

		err := next(ctx, m)
		switch {
		case err == nil:
			outcome = succeeded
		case errors.Is(ctx.Err(), context.Canceled):
			outcome = interrupted
		default:
			outcome = string(core.Classify(err, t.rules...))
			if span.IsRecording() {
				span.SetAttributes(attribute.String("error.type", failure.TypeOf(err)))
			}
		}
		return err
	}
}

// originOf reads traceparent only: tracestate and baggage are free text, which
// would end up in spans.
func originOf(m *core.Message) trace.SpanContext {
	for _, h := range slices.Backward(m.Headers) {
		if strings.EqualFold(h.Key, traceparent) {
			carrier := propagation.MapCarrier{traceparent: string(h.Value)}
			return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
		}
	}
	return trace.SpanContext{}
}

func describe(m *core.Message, attempt core.Attempt) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 7),
		attribute.String("messaging.operation.type", "process"),
		attribute.String("messaging.destination.name", m.Topic),
		attribute.String("bezoar.consumer", attempt.Consumer),
		attribute.Int("bezoar.attempt", attempt.Number))
	if m.Positioned {
		attrs = append(attrs,
			attribute.String("messaging.destination.partition.id", strconv.Itoa(int(m.Partition))),
			attribute.Int64("messaging.kafka.offset", m.Offset))
	}
	if attempt.RecordID != "" {
		attrs = append(attrs, attribute.String("bezoar.record.id", attempt.RecordID))
	}
	return attrs
}

type outcomeKey struct{ consumer, outcome string }

// labels builds each set once, because sorting and hashing one costs more than
// the measurement.
func (t *Telemetry) labels(consumer, outcome string) []metric.RecordOption {
	options, ok := t.outcomes.Load(outcomeKey{consumer, outcome})
	if !ok {
		options = []metric.RecordOption{metric.WithAttributes(consumerLabel.String(consumer), attribute.String("outcome", outcome))}
		t.outcomes.Store(outcomeKey{consumer, outcome}, options)
	}
	return options.([]metric.RecordOption)
}
