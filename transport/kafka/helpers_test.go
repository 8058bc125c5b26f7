package kafka

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// rig is a cluster with a topic and a group of the test's own.
type rig struct {
	*testing.T
	fake           *kfake.Cluster // nil on real Kafka
	brokers, topic string
	client         *kgo.Client
	admin          *kadm.Client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRig(t *testing.T, brokers string) *rig {
	r := &rig{T: t, brokers: brokers, topic: testenv.Name(t)}
	r.client = r.newClient()
	r.admin = kadm.NewClient(r.client)
	return r
}

func onFake(t *testing.T, opts ...kfake.Opt) *rig {
	t.Parallel()
	fake := must(kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(2), kfake.GroupMinSessionTimeout(time.Second)}, opts...)...))
	t.Cleanup(fake.Close)
	r := newRig(t, strings.Join(fake.ListenAddrs(), ","))
	r.fake = fake
	return r
}

func onBoth(t *testing.T, test func(*rig)) {
	t.Parallel()
	t.Run("kfake", func(t *testing.T) { test(onFake(t)) })
	t.Run("Kafka", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, testenv.Kafka(t))
		t.Cleanup(func() { _, _ = r.admin.DeleteTopics(context.Background(), r.topic) })
		test(r)
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) newClient(opts ...kgo.Opt) *kgo.Client {
	client := must(kgo.NewClient(clientOpts(list(r.brokers), append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner())))...))
	r.Cleanup(client.Close)
	return client
}

func (r *rig) create(partitions int32, settings ...string) {
	configs := map[string]*string{}
	for i := 0; i < len(settings); i += 2 {
		configs[settings[i]] = &settings[i+1]
	}
	testenv.Eventually(r, "the topic to be created", func() bool {
		_, err := r.admin.CreateTopic(r.Context(), partitions, 1, configs, r.topic)
		return err == nil
	})
	testenv.Eventually(r, "the topic to be served", func() bool {
		_, err := listOffsets(r.Context(), r.newClient(), highWatermark(), []topicPartition{{r.topic, partitions - 1}})
		return err == nil
	})
}

func (r *rig) remove() {
	must(r.admin.DeleteTopic(r.Context(), r.topic))
	r.client = r.newClient()
}

func (r *rig) url(query string) string { return "kafka://" + r.brokers + "/" + r.topic + "?" + query }

// put writes n records whose bodies count from 0.
func (r *rig) put(partition int32, n int) { r.putWith(r.client, partition, n) }

func (r *rig) putWith(client *kgo.Client, partition int32, n int) {
	r.Helper()
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: r.topic, Partition: partition, Value: fmt.Append(nil, i)}
	}
	r.ok(client.ProduceSync(r.Context(), records...).FirstErr())
}

func (r *rig) sink() *Sink {
	s := must(OpenSink(r.Context(), r.url("")))
	r.Cleanup(func() { _ = s.Close(context.Background()) })
	return s
}

func (r *rig) browse() (all []*transport.Message) {
	r.Helper()
	r.ok(Browse(r.Context(), r.url(""), func(m *transport.Message) error {
		all = append(all, m)
		return nil
	}))
	return all
}

// reader is a Source with the failures that it has returned.
type reader struct {
	*Source
	r        *rig
	failures []string
}

func (r *rig) source(query string) *reader {
	if !strings.Contains(query, "session_timeout") {
		query += "&session_timeout=6s"
	}
	s := must(OpenSource(r.Context(), r.url("group="+r.topic+"&"+query)))
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = s.Close(ctx)
	})
	return &reader{Source: s, r: r}
}

// poll fetches for a moment.
func (s *reader) poll(limit int) []*transport.Delivery {
	ctx, cancel := context.WithTimeout(s.r.Context(), 50*time.Millisecond)
	defer cancel()
	ds, err := s.Fetch(ctx, limit)
	if err != nil && err != ctx.Err() { //nolint:errorlint // Fetch returns ctx's error itself
		s.failures = append(s.failures, err.Error())
	}
	return ds
}

func (s *reader) next(n int) (all []*transport.Delivery) {
	s.r.Helper()
	defer func() {
		if len(all) < n {
			s.r.Logf("got %d; failures: %q", len(all), s.failures)
		}
	}()
	testenv.Eventually(s.r, fmt.Sprint(n, " deliveries"), func() bool {
		for len(all) < n {
			ds := s.poll(n - len(all))
			if all = append(all, ds...); len(ds) == 0 {
				return false
			}
		}
		return true
	})
	return all
}

// until polls, and expects no delivery meanwhile.
func (s *reader) until(what string, done func() bool) {
	s.r.Helper()
	testenv.Eventually(s.r, what, func() bool {
		if ds := s.poll(1); len(ds) > 0 {
			s.r.Fatalf("got %s while waiting for %s", ds[0].ID, what)
		}
		return done()
	})
}

// quiet expects no delivery for longer than a fetch can take to come back.
func (s *reader) quiet() {
	s.r.Helper()
	start := time.Now()
	s.until("nothing", func() bool { return time.Since(start) > idleWait+commitInterval })
}

func (s *reader) failed(text string) bool {
	return strings.Contains(strings.Join(s.failures, "\n"), text)
}

func (s *reader) ack(ds ...*transport.Delivery) {
	for _, d := range ds {
		s.Ack(d)
	}
}

func (s *reader) committed(d *transport.Delivery) int64 {
	return must(s.Committed(s.r.Context()))[d.From.ID]
}

func (r *rig) wantOffsets(ds []*transport.Delivery, want ...int64) {
	r.Helper()
	var got []int64
	for _, d := range ds {
		got = append(got, d.Offset)
	}
	equal(r, "offsets", fmt.Sprint(got), fmt.Sprint(want))
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}
