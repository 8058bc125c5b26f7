package telemetry

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/transport"
)

const consumerLabel = attribute.Key("consumer")

// Event implements core.Observer.
func (t *Telemetry) Event(e core.Event) {
	n := 1
	if e.Kind == core.EventParked || e.Kind == core.EventHealed {
		n = e.Count
	}
	t.count(e.Consumer, e.Kind, e.Class, n)
}

func (t *Telemetry) count(consumer string, kind core.EventKind, class core.Class, n int) {
	if !slices.Contains(classified, kind) {
		class = ""
	}
	t.events.Add(context.Background(), int64(n), metric.WithAttributes(
		consumerLabel.String(consumer), attribute.String("kind", string(kind)), attribute.String("class", string(class))))
}

// The kinds of event that are counted by class, and the rest.
var (
	classified   = []core.EventKind{core.EventFailed, core.EventDelayed, core.EventQuarantined}
	unclassified = []core.EventKind{
		core.EventParked, core.EventAllowanceSpent, core.EventDeath, core.EventInterrupted,
		core.EventHalted, core.EventHealed, core.EventBreakerOpened, core.EventBreakerClosed,
	}
)

// Status implements core.Observer.
func (t *Telemetry) Status(s core.Status) {
	t.mu.Lock()
	_, known := t.statuses[s.Name]
	t.statuses[s.Name] = s
	t.mu.Unlock()
	if known {
		return
	}
	// Prometheus sees no increase in a series that is born at 1.
	for _, kind := range slices.Concat(classified, unclassified) {
		for _, class := range failure.Classes() {
			t.count(s.Name, kind, class, 0)
		}
	}
}

// emit reports one value, with labels as pairs of name and value.
type emit func(value int64, labels ...string)

// reading is a metric that is read from the latest Status.
type reading struct {
	name, unit, help string
	counter          bool
	read             func(core.Status, emit)
}

var readings = []reading{
	{name: "bezoar.messages", counter: true, help: "Messages by what became of them.", read: func(s core.Status, emit emit) {
		c := s.Counts
		for outcome, n := range map[string]int64{
			"fetched": c.Fetched, "succeeded": c.Succeeded, "released": c.Released, "delayed": c.Delayed,
			"parked": c.Parked, "quarantined": c.Quarantined, "duplicate": c.Duplicates, "copied": c.Copied,
		} {
			emit(n, "outcome", outcome)
		}
	}},
	{name: "bezoar.attempts.failed", counter: true, help: "Attempts that failed.", read: func(s core.Status, emit emit) { emit(s.Counts.Failed) }},
	{name: "bezoar.running", help: "1 while the consumer runs, paused or not.", read: func(s core.Status, emit emit) { emit(one(s.Running), "owner", s.Owner) }},
	{name: "bezoar.paused", help: "1 while the consumer is paused for this reason.", read: func(s core.Status, emit emit) {
		for _, reason := range []control.Pause{control.PausedByOperator, control.PausedByBreaker, control.PausedByStore, control.PausedByCap} {
			emit(one(slices.Contains(s.Paused, reason)), "reason", string(reason))
		}
	}},
	{name: "bezoar.failing", help: "1 while this part is failing.", read: func(s core.Status, emit emit) {
		emit(one(s.SourceError != ""), "part", "source")
		emit(one(s.StoreError != ""), "part", "store")
		emit(one(s.DLQError != ""), "part", "dlq")
	}},
	{name: "bezoar.allowance", help: "Quarantines that the process may still make.", read: func(s core.Status, emit emit) { emit(int64(s.Allowance)) }},
	{name: "bezoar.window.messages", help: "Messages in memory.", read: func(s core.Status, emit emit) { emit(int64(s.Window)) }},
	{name: "bezoar.handlers", help: "Handlers that are running, or hung.", read: func(s core.Status, emit emit) {
		emit(int64(s.Busy), "state", "busy")
		emit(int64(s.Abandoned), "state", "abandoned")
	}},
	{name: "bezoar.held.messages", help: "Messages in the store, for all processes.", read: func(s core.Status, emit emit) {
		emit(s.Held.Delayed, "state", "delayed")
		emit(s.Held.Quarantined, "state", "quarantined")
		emit(s.Held.Parked, "state", "parked")
		emit(s.Held.Archived, "state", "archived")
	}},
	{name: "bezoar.held.size", unit: "By", help: "Size of the held messages, for all processes.", read: func(s core.Status, emit emit) { emit(s.Held.Bytes) }},
	{name: "bezoar.blocked.keys", help: "Keys that wait behind a held message, for all processes.", read: func(s core.Status, emit emit) { emit(s.Held.Keys) }},
	{name: "bezoar.backlog.age", unit: "s", help: "Age of the oldest message that is next in line.", read: func(s core.Status, emit emit) {
		oldest := age(s.Oldest)
		for _, p := range s.Partitions {
			oldest = max(oldest, age(p.Oldest))
		}
		emit(oldest)
	}},
	{name: "bezoar.source.retention", unit: "s", help: "How long the broker keeps an unread message, if known.", read: func(s core.Status, emit emit) {
		if s.SourceRetention > 0 {
			emit(int64(s.SourceRetention.Seconds()))
		}
	}},
	{name: "bezoar.halted.partitions", help: "Partitions that a poison message has stopped.", read: func(s core.Status, emit emit) { emit(int64(len(s.Halted))) }},
	{name: "bezoar.partition.lag", help: "Offsets between the first unsettled message and the end of the log.",
		read: perPartition(func(p transport.Progress) int64 { return p.Lag })},
	{name: "bezoar.partition.stalled", help: "1 while the partition's next data cannot be read.",
		read: perPartition(func(p transport.Progress) int64 { return one(p.Stall != "") })},
}

func perPartition(value func(transport.Progress) int64) func(core.Status, emit) {
	return func(s core.Status, emit emit) {
		for _, p := range s.Partitions {
			emit(value(p), "topic", p.Topic, "partition", strconv.Itoa(int(p.Partition)))
		}
	}
}

func one(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func age(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(0, int64(time.Since(t).Seconds()))
}

// observe registers the readings. They cost nothing until they are collected.
func (t *Telemetry) observe(meter metric.Meter) error {
	var errs []error
	for _, r := range readings {
		callback := metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			t.mu.Lock()
			statuses := maps.Clone(t.statuses)
			t.mu.Unlock()
			for name, s := range statuses {
				r.read(s, func(value int64, labels ...string) {
					attrs := []attribute.KeyValue{consumerLabel.String(name)}
					for pair := range slices.Chunk(labels, 2) {
						attrs = append(attrs, attribute.String(pair[0], pair[1]))
					}
					o.Observe(value, metric.WithAttributes(attrs...))
				})
			}
			return nil
		})
		var err error
		if r.counter {
			_, err = meter.Int64ObservableCounter(r.name, metric.WithDescription(r.help), callback)
		} else {
			_, err = meter.Int64ObservableGauge(r.name, metric.WithDescription(r.help), metric.WithUnit(r.unit), callback)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
