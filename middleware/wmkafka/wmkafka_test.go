package wmkafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/middleware"
	rt "github.com/bezoar-go/bezoar/middleware/internal/routertest"
	"github.com/bezoar-go/bezoar/middleware/wmkafka"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

type cluster []string

func connect(t *testing.T) cluster { return strings.Split(testenv.Kafka(t), ",") }

func tuned(c *sarama.Config) *sarama.Config {
	c.Version = sarama.V2_8_0_0
	c.Metadata.Full, c.Metadata.AllowAutoTopicCreation, c.Metadata.Retry.Backoff = false, false, 100*time.Millisecond
	c.Consumer.Offsets.Initial, c.Consumer.MaxWaitTime = sarama.OffsetOldest, 100*time.Millisecond
	c.Consumer.Group.Session.Timeout, c.Consumer.Group.Heartbeat.Interval = 4*time.Second, 300*time.Millisecond
	c.Producer.RequiredAcks = sarama.WaitForAll
	return c
}

func (c cluster) create(t *testing.T, name string) error {
	config := tuned(sarama.NewConfig())
	config.Metadata.Full = true
	admin, err := sarama.NewClusterAdmin(c, config)
	if err != nil {
		return err
	}
	t.Cleanup(func() {
		_ = admin.DeleteTopic(name)
		_ = admin.Close()
	})
	if err := admin.CreateTopic(name, &sarama.TopicDetail{NumPartitions: 4, ReplicationFactor: 1}, false); err != nil {
		return err
	}
	testenv.Eventually(t, "the topic", func() bool {
		topics, err := admin.DescribeTopics([]string{name})
		return err == nil && len(topics[0].Partitions) == 4
	})
	return nil
}

func (c cluster) config(name string) kafka.SubscriberConfig {
	return kafka.SubscriberConfig{Brokers: c, ConsumerGroup: name, OverwriteSaramaConfig: tuned(kafka.DefaultSaramaSubscriberConfig())}
}

func (c cluster) sink(t *testing.T, name string) (transport.Sink, error) {
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: c, Marshaler: wmkafka.Marshaler{}, OverwriteSaramaConfig: tuned(kafka.DefaultSaramaSyncPublisherConfig()),
	}, nil)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = pub.Close() })
	return middleware.NewSink(pub, name, middleware.SinkConfig{Confirmed: true, TooLarge: wmkafka.TooLarge}), nil
}

// topic makes one, and returns a function that sends bodies keyed by their first letter.
func (c cluster) topic(t *testing.T) (string, func(bodies ...string)) {
	name := testenv.Name(t)
	rt.Must(t, c.create(t, name))
	sink, err := c.sink(t, name)
	rt.Must(t, err)
	return name, func(bodies ...string) {
		for _, body := range bodies {
			rt.Must(t, sink.Send(t.Context(), &core.Message{Key: []byte(body[:1]), Body: []byte(body)}))
		}
	}
}

func serve(t *testing.T, cfg core.Config, config kafka.SubscriberConfig, handle message.NoPublishHandlerFunc) (*rt.Service, func()) {
	sub, err := wmkafka.NewSubscriber(config, nil)
	rt.Must(t, err)
	s := rt.New(t, cfg)
	s.AddConsumerHandler("h", config.ConsumerGroup, sub, handle)
	return s, s.Start()
}

func TestConformance(t *testing.T) {
	t.Parallel()
	c := connect(t)
	conformance.Transport(t, func(t *testing.T) conformance.Harness {
		return rt.Consume(t, conformance.Harness{
			Create:   c.create,
			Sink:     func(_ context.Context, name string) (transport.Sink, error) { return c.sink(t, name) },
			MaxBytes: 2 << 20,
		}, func(name string, logger watermill.LoggerAdapter) (message.Subscriber, error) {
			return wmkafka.NewSubscriber(c.config(name), logger)
		})
	})
}

// picky refuses one body until it is mended.
type picky struct{ mended atomic.Bool }

func (p *picky) Unmarshal(r *sarama.ConsumerMessage) (*message.Message, error) {
	if string(r.Value) == "a2" && !p.mended.Load() {
		return nil, errors.New("no magic byte")
	}
	return kafka.DefaultMarshaler{}.Unmarshal(r)
}

func TestRefusedRecordIsQuarantinedAndReplayedWithItsPosition(t *testing.T) {
	t.Parallel()
	c := connect(t)
	name, send := c.topic(t)
	send("a1", "a2", "a3")
	config, unmarshaler := c.config(name), &picky{}
	config.Unmarshaler, config.Tracer = unmarshaler, kafka.NewOTELSaramaTracer()
	var seen rt.List[string]
	s, _ := serve(t, core.Config{}, config, func(msg *message.Message) error {
		key, _ := kafka.MessageKeyFromCtx(msg.Context())
		offset, _ := kafka.MessagePartitionOffsetFromCtx(msg.Context())
		_, placed := kafka.MessagePartitionFromCtx(msg.Context())
		at, _ := kafka.MessageTimestampFromCtx(msg.Context())
		seen.Add(fmt.Sprintf("%s %s@%d %v", msg.Payload, key, offset, placed && !at.IsZero()))
		return nil
	})
	if class := s.Held("h", 2)[0].Failure.Class; class != core.ClassMalformed {
		t.Errorf("the class is %s", class)
	}
	unmarshaler.mended.Store(true)
	s.Replay("h")
	if got, want := seen.Await(t, 3), []string{"a1 a@0 true", "a2 a@1 true", "a3 a@2 true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRebalanceCancelsTheHandlerAndDiscardsItsFailure(t *testing.T) {
	t.Parallel()
	c, cfg := connect(t), core.Config{Store: memstore.New(), Timeout: 5 * time.Minute}
	name, send := c.topic(t)
	send("a1", "a2")
	var calls, handled rt.List[string]
	handle := func(msg *message.Message) error {
		if calls.Add("") == 1 {
			<-msg.Context().Done()
			return core.Invalid(errors.New("late"))
		}
		handled.Add(string(msg.Payload))
		return nil
	}
	first, _ := serve(t, cfg, c.config(name), handle)
	calls.Await(t, 1)
	serve(t, cfg, c.config(name), handle)
	if got := handled.Await(t, 2); !slices.Equal(got, []string{"a1", "a2"}) || first.Status()["h"].Counts.Quarantined > 0 {
		t.Errorf("handled %q, with %+v", got, first.Status()["h"].Counts)
	}
}

func TestHandoverAndShutdownLeaveNoSuspicion(t *testing.T) {
	t.Parallel()
	c, cfg := connect(t), core.Config{Store: memstore.New()}
	name, send := c.topic(t)
	start := func() func() {
		s, stop := serve(t, cfg, c.config(name), func(*message.Message) error { return nil })
		testenv.Eventually(t, "the consumer to get a partition", func() bool {
			send("a", "b", "c", "d")
			return s.Status()["h"].Counts.Succeeded > 0
		})
		return stop
	}
	stopFirst := start()
	stopSecond := start()
	stopFirst()
	stopSecond()
	owners, err := cfg.Store.Range(t.Context(), "svc.h", store.Prefix("p/", 10))
	if err != nil || len(owners) == 0 {
		t.Fatalf("%d owners, %v", len(owners), err)
	}
	for _, o := range owners {
		if text := string(o.Value); strings.Contains(text, "token") || strings.Contains(text, "suspect") {
			t.Errorf("a partition was left as %s", text)
		}
	}
}

func TestPausedSourceDoesNotHoldUpARebalance(t *testing.T) {
	t.Parallel()
	c := connect(t)
	name, send := c.topic(t)
	send("a1", "a2", "b1", "b2", "c1", "c2", "d1", "d2")
	take := func() (transport.Source, *transport.Delivery) {
		config := c.config(name)
		config.OverwriteSaramaConfig.Consumer.Group.Rebalance.Timeout = 10 * time.Minute
		sub, err := wmkafka.NewSubscriber(config, nil)
		rt.Must(t, err)
		src, err := middleware.NewSource(t.Context(), sub, name)
		rt.Must(t, err)
		t.Cleanup(func() { _ = src.Close(context.Background()) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ds, err := src.Fetch(ctx, 1)
		rt.Must(t, err)
		return src, ds[0]
	}
	paused, d := take()
	paused.SetIntake(transport.Intake{Paused: true})
	paused.Ack(d)
	rt.Must(t, paused.Flush(t.Context()))
	committed, err := paused.(transport.Log).Committed(t.Context())
	if err != nil || len(committed) != 4 || committed[d.From.ID] != 1 {
		t.Errorf("committed %v, %v", committed, err)
	}
	if _, next := take(); !d.From.Revoked() || next.From.Epoch <= d.From.Epoch {
		t.Errorf("revoked: %v; the epoch went from %d to %d", d.From.Revoked(), d.From.Epoch, next.From.Epoch)
	}
}

func TestGroupThatStartsAtTheNewestKeepsItsFirstMessage(t *testing.T) {
	t.Parallel()
	c, cfg := connect(t), core.Config{Store: memstore.New(), DrainTimeout: 2 * time.Second}
	name, send := c.topic(t)
	config := c.config(name)
	config.OverwriteSaramaConfig.Consumer.Offsets.Initial = sarama.OffsetNewest
	var calls rt.List[string]
	handle := func(msg *message.Message) error {
		if calls.Add(string(msg.Payload)) == 1 {
			<-msg.Context().Done()
		}
		return msg.Context().Err()
	}
	_, stop := serve(t, cfg, config, handle)
	sent := 0
	testenv.Eventually(t, "a first message", func() bool {
		sent++
		send(fmt.Sprint("a", sent))
		return len(calls.All()) > 0
	})
	stop()
	serve(t, cfg, config, handle)
	if got := calls.Await(t, 2); got[1] != got[0] {
		t.Errorf("%s was cut short, and the restart began with %s", got[0], got[1])
	}
}

func TestStockSubscriberIsRefused(t *testing.T) {
	stock, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: []string{"127.0.0.1:1"}, Unmarshaler: kafka.DefaultMarshaler{}}, nil)
	rt.Must(t, err)
	if _, err := middleware.NewSource(t.Context(), stock, "orders"); err == nil || !strings.Contains(err.Error(), "wmkafka.NewSubscriber") {
		t.Errorf("got %v", err)
	}
}

func ExampleNewSubscriber() {
	config := kafka.SubscriberConfig{Brokers: []string{"localhost:9092"}, ConsumerGroup: "billing"}
	sub, err := wmkafka.NewSubscriber(config, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer sub.Close()
	info := wmkafka.Info(config.ConsumerGroup, "orders")
	fmt.Println(info.System, "ordered:", info.Ordered, "stable IDs:", info.StableIDs)
	// Output: kafka ordered: true stable IDs: true
}
