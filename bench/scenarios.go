package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/holdtest"
)

// A scenario is one table.
type scenario struct {
	name, about string
	// against names the subject that ratios refer to.
	against  string
	job      job
	subjects []subject
}

// A subject is one row: a runner, and what it changes in the scenario's job.
type subject struct {
	name, runner string
	peer         bool
	edits        []func(*job)
}

func (s subject) with(suffix string, edit func(*job)) subject {
	s.name += "/" + suffix
	s.edits = append(slices.Clip(s.edits), edit)
	return s
}

func (s subject) at(concurrencies ...int) (out []subject) {
	for _, n := range concurrencies {
		out = append(out, s.with(fmt.Sprint(n), func(j *job) { j.Concurrency = n }))
	}
	return out
}

func (s subject) on(stores ...string) (out []subject) {
	for _, kind := range stores {
		out = append(out, s.with(kind, func(j *job) { j.StoreKind = kind }))
	}
	return out
}

// twice runs each subject shrunk to a tenth, and then at full size.
func twice(shrink func(*job), subjects ...subject) (out []subject) {
	for _, s := range subjects {
		out = append(out, s.with("tenth", shrink), s.with("full", func(*job) {}))
	}
	return out
}

func scenarios() []scenario {
	const log, queue = 3_000_000, 300_000
	named := func(name string) subject { return subject{name: name, runner: name} }
	peer := func(name string) subject { return subject{name: name, runner: name, peer: true} }
	var (
		bezoar, bare, router        = named("bezoar"), named("bare"), named("middleware")
		watermill, spring, parallel = peer("watermill"), peer("spring"), peer("parallel")

		stores    = []string{"redis", "postgres", "sqlite"}
		sweep     = []int{256, 1024, 4096}
		encrypt   = func(j *job) { j.Encrypted = true }
		skip      = bezoar.with("skip", func(j *job) { j.OnPoison = core.Skip })
		park      = bezoar.with("park", func(j *job) { j.OnPoison = core.ParkKey })
		replays   = append(named("replay").on(stores...), named("replay").on("redis")[0].with("encrypted", encrypt))
		unordered = watermill.with("unordered", func(j *job) { j.Unordered = true })

		slow   = func(j *job) { j.Work = 5 * time.Millisecond }
		poison = func(j *job) { j.Poison = 0.01 }
		skewed = func(j *job) { j.Skewed = true }
		paced  = func(j *job) { j.Pace = 1000 }
		whole  = func(j *job) { j.Whole = true }
		fewer  = func(j *job) { j.Messages /= 10 }
		holds  = func(lines, each int) func(*job) {
			return func(j *job) { j.Held = holdtest.Spec{Lines: lines, PerLine: each} }
		}
		fewerHeld = func(j *job) { j.Held.Lines /= 10 }
	)
	return []scenario{
		{"kafka/empty", "An empty handler.", "watermill", newJob(onKafka, log),
			[]subject{bezoar, bare, watermill, spring, parallel}},
		{"kafka/5ms", "A handler that sleeps for 5 ms. A number in a name is the concurrency.", "watermill", newJob(onKafka, log, slow),
			slices.Concat(bezoar.at(sweep...), bare.at(sweep...), []subject{watermill, spring}, parallel.at(sweep...))},
		{"kafka/poison", "1% poison, with a DLQ.", "watermill", newJob(onKafka, log, poison),
			[]subject{skip, park, park.with("encrypted", encrypt), park.with("tenth", fewer), watermill, spring, parallel}},
		{"kafka/latency", "1,000 messages a second, from send to handler.", "bare", newJob(onKafka, 0, paced),
			[]subject{bezoar, bare}},
		{"kafka/router", "A Watermill router with our middleware, and with the stock three.", "watermill", newJob(onKafka, log),
			[]subject{router, watermill}},
		{"kafka/http", "`bezoar run --http`, and a bare HTTP client that reads no broker.", "http-client", newJob(onKafka, log),
			[]subject{named("run"), named("http-client")}},
		{"kafka/telemetry", "An empty handler, with metrics and with a span for every message too.", "bezoar", newJob(onKafka, log),
			[]subject{bezoar, bezoar.with("metrics", func(j *job) { j.Metrics = true }), bezoar.with("tracing", func(j *job) { j.Metrics, j.Tracing = true, true })}},
		{"kafka/skewed", "Zipf keys (s = 1.1), an empty handler.", "watermill", newJob(onKafka, log, skewed),
			[]subject{bezoar, bare, watermill}},
		{"kafka/skewed-5ms", "Zipf keys (s = 1.1), a 5 ms handler.", "watermill", newJob(onKafka, log, skewed, slow),
			slices.Concat(bezoar.at(256), []subject{watermill}, parallel.at(256))},
		{"kafka/100kb", "100 KB bodies, an empty handler.", "watermill", newJob(onKafka, 15_000, func(j *job) { j.Size = 100_000 }),
			[]subject{bezoar, bare, watermill}},

		{"rabbitmq/empty", "An empty handler.", "watermill", newJob(onRabbit, queue),
			[]subject{bezoar, bare, watermill}},
		{"rabbitmq/5ms", "A handler that sleeps for 5 ms. A number in a name is the concurrency.", "watermill", newJob(onRabbit, queue*2/3, slow),
			slices.Concat(bezoar.at(256, 1024, maxPrefetch), bare.at(256, maxPrefetch), []subject{watermill.with("ordered", fewer)}, unordered.at(256, 1024))},
		{"rabbitmq/poison", "1% poison, with a DLQ.", "watermill", newJob(onRabbit, queue*2/3, poison),
			[]subject{skip, park, watermill}},
		{"rabbitmq/latency", "1,000 messages a second, from send to handler.", "bare", newJob(onRabbit, 0, paced),
			[]subject{bezoar, bare}},
		{"rabbitmq/router", "A Watermill router with our middleware, and with the stock three. The queue has no delivery limit, unless a name says so.", "watermill",
			newJob(onRabbit, queue*2/3, func(j *job) { j.SingleActive, j.NoDeliveryLimit = true, true }),
			[]subject{router, router.with("delivery-limit", func(j *job) { j.NoDeliveryLimit = false }), watermill}},

		{"sqs/calls", "API calls on a full standard queue. The speed is the emulator's.", "", newJob(onSQS, 1000, whole, func(j *job) { j.Unordered = true }),
			[]subject{bezoar}},

		{"store/replay", "Replay of quarantined messages, one for each key.", "replay/redis", newJob(onStore, 50_000, func(j *job) { j.Keys = 0 }), slices.Clone(replays)},
		{"store/replay-lines", "Replay of 10,000 keys, each with about four messages parked.", "replay/redis", newJob(onStore, 50_000), replays},
		{"store/import", "Import of a Spring Kafka dead-letter topic.", "import/redis", newJob(onKafka, 100_000, func(j *job) { j.DeadLetters = true }),
			named("import").on(stores...)},

		{"scale/held", "1,000,000 held messages on 100,000 keys: the tools, then a consumer of other keys.", "", newJob(onKafka, log/10, holds(100_000, 10)),
			twice(fewerHeld, named("admin").on(stores...)...)},
		{"scale/blocked-keys", "1,000,000 blocked keys: the tools, then a consumer of other keys.", "", newJob(onKafka, log/10, holds(1_000_000, 1)),
			twice(fewerHeld, named("admin").on("redis")...)},
		{"scale/one-key/park", "Parking 1,000,000 messages on one key.", "", newJob(onKafka, 1_000_000, whole, func(j *job) { j.Keys, j.BadHead = 1, true }),
			twice(fewer, bezoar)},
		{"scale/one-key/tools", "1,000,000 parked on one key: the tools, then a consumer of other keys.", "", newJob(onKafka, log/10, holds(1, 1_000_000)),
			twice(func(j *job) { j.Held.PerLine /= 10 }, named("admin").on("redis")...)},
		{"scale/one-key/replay", "Replay of 1,000,000 messages of one key.", "", newJob(onStore, 1_000_000, func(j *job) { j.Keys = 1 }),
			twice(fewer, named("replay"))},
		{"scale/bodies", "10 MB bodies.", "", newJob(onKafka, 100, whole, func(j *job) { j.Size = 10_000_000 }),
			twice(func(j *job) { j.Size /= 10 }, bezoar)},
		{"scale/partitions", "1,000 partitions.", "", newJob(onKafka, 1_000_000, whole, func(j *job) { j.Partitions = 1000 }),
			twice(func(j *job) { j.Partitions /= 10 }, bezoar)},
		{"scale/backlog", "A backlog of 10,000,000 messages.", "", newJob(onKafka, 10_000_000, whole),
			twice(fewer, bezoar)},
	}
}
