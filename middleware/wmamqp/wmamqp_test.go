package wmamqp_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/middleware"
	rt "github.com/bezoar-go/bezoar/middleware/internal/routertest"
	"github.com/bezoar-go/bezoar/middleware/wmamqp"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/rabbitmq"
)

var keyed = wmamqp.Options{KeyHeader: "key"}

// quorum is a keyed quorum queue with the given delivery limit, and prefetch 1,000.
func quorum(url string, limit int) amqp.Config {
	config := amqp.NewDurableQueueConfig(url)
	config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": limit}
	config.Consume.Qos.PrefetchCount = 1000
	return config
}

// tagged has a setting that only the stock subscriber honours.
func tagged(config amqp.Config) amqp.Config {
	config.Consume.Consumer = "billing"
	return config
}

func create(t *testing.T, config amqp.Config, name string) (*amqp091.Channel, error) {
	conn, err := amqp091.Dial(config.Connection.AmqpURI)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		_, _ = ch.QueueDelete(name, false, false, false)
		_ = ch.ExchangeDelete("bezoar.lock."+name, false, false)
		_ = conn.Close()
	})
	_, err = ch.QueueDeclare(name, true, false, false, false, config.Queue.Arguments)
	return ch, err
}

func openSink(ctx context.Context, url, name string) (transport.Sink, error) {
	return rabbitmq.OpenSink(ctx, url+"?key_header=key&queue="+name)
}

// fill sends the numbers below n, under one key.
func fill(t *testing.T, url, name string, n int) []string {
	return fillKeys(t, url, name, strings.Repeat("k", n))
}

// fillKeys sends one number for each letter of keys, which is its key.
func fillKeys(t *testing.T, url, name, keys string) (bodies []string) {
	sink, err := openSink(t.Context(), url, name)
	rt.Must(t, err)
	defer sink.Close(t.Context())
	var ms []*core.Message
	for i, key := range keys {
		bodies = append(bodies, strconv.Itoa(i))
		ms = append(ms, &core.Message{Key: []byte{byte(key)}, Body: []byte(bodies[i])})
	}
	rt.Must(t, sink.Send(t.Context(), ms...))
	return bodies
}

func subscriber(t *testing.T, config amqp.Config, options wmamqp.Options) *wmamqp.Subscriber {
	sub, err := wmamqp.NewSubscriber(config, nil, options)
	rt.Must(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return sub
}

func serve(t *testing.T, config amqp.Config, name string, handle message.NoPublishHandlerFunc) *rt.Service {
	return serveWith(t, core.Config{}, subscriber(t, config, keyed), name, handle)
}

func serveWith(t *testing.T, cfg core.Config, sub message.Subscriber, name string, handle message.NoPublishHandlerFunc) *rt.Service {
	s := rt.New(t, cfg)
	s.AddConsumerHandler("h", name, sub, handle)
	s.Start()
	return s
}

func collect(into *rt.List[string]) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		into.Add(string(msg.Payload))
		return nil
	}
}

func die(*message.Message) error {
	self, _ := os.FindProcess(os.Getpid())
	_ = self.Kill()
	select {}
}

// victim names the queue in a child process.
const victim = "BEZOAR_WMAMQP_VICTIM"

// crash runs this test again in a child, which must be killed.
func crash(t *testing.T, env ...string) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), env...)
	if out, err := child.CombinedOutput(); err == nil || child.ProcessState.Exited() {
		t.Fatalf("the child was not killed: %v\n%s", err, out)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	t.Run("direct", func(t *testing.T) { conform(t, url, quorum(url, 20)) })
	t.Run("limited", func(t *testing.T) { conform(t, url, tagged(quorum(url, 20))) })
	t.Run("prefetching", func(t *testing.T) { conform(t, url, quorum(url, -1)) })
}

func conform(t *testing.T, url string, config amqp.Config) {
	t.Parallel()
	conformance.Transport(t, func(t *testing.T) conformance.Harness {
		if info, _ := wmamqp.Info(config, keyed, ""); info.SingleReorders && strings.HasSuffix(t.Name(), "WithoutStore") {
			t.Skip("the transport lacks single intake, so a consumer refuses it without a store")
		}
		return rt.Consume(t, conformance.Harness{
			Create: func(t *testing.T, name string) error {
				_, err := create(t, config, name)
				return err
			},
			Sink:         func(ctx context.Context, name string) (transport.Sink, error) { return openSink(ctx, url, name) },
			Lacks:        []conformance.Capability{conformance.HeaderOrder, conformance.RepeatedHeaders, conformance.NilHeaders},
			TypedHeaders: []transport.Header{{Key: "n", Type: "amqp.int64", Value: []byte("7")}},
		}, func(_ string, logger watermill.LoggerAdapter) (message.Subscriber, error) {
			return wmamqp.NewSubscriber(config, logger, keyed)
		})
	})
}

// Each child has a new store, and dies before the pipeline would move its
// message there, so only the queue keeps these messages.
func TestKilledProcessLosesNoPrefetchedMessage(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for _, limit := range []int{20, -1} {
		t.Run(fmt.Sprint("limit", limit), func(t *testing.T) {
			t.Parallel()
			config := quorum(url, limit)
			if name := os.Getenv(victim); name != "" {
				serve(t, config, name, die)
				time.Sleep(time.Minute)
				return
			}
			name := testenv.Name(t)
			_, err := create(t, config, name)
			rt.Must(t, err)
			want := fill(t, url, name, 300)
			for range 2 {
				crash(t, victim+"="+name)
			}
			var handled rt.List[string]
			serve(t, config, name, collect(&handled))
			if got := handled.Await(t, len(want)); !slices.Equal(got, want) {
				t.Errorf("handled %v", got)
			}
		})
	}
}

func TestCrashLoopCountsOnlyAgainstTheMessageInHand(t *testing.T) {
	t.Parallel()
	url, name := testenv.RabbitMQ(t), testenv.Name(t)
	config := tagged(quorum(url, 3))
	_, err := create(t, config, name)
	rt.Must(t, err)
	fill(t, url, name, 5)
	// Nothing is settled, so the broker deletes the first message after four deliveries.
	var got []string
	for range 5 {
		sub, err := wmamqp.NewSubscriber(config, nil, keyed)
		rt.Must(t, err)
		src, err := middleware.NewSource(t.Context(), sub, name)
		rt.Must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		ds, err := src.Fetch(ctx, 1)
		cancel()
		rt.Must(t, err)
		got = append(got, fmt.Sprintf("%s#%d", ds[0].Body, ds[0].Count))
		rt.Must(t, src.Close(t.Context()))
		rt.Must(t, sub.Close())
	}
	if want := []string{"0#1", "0#2", "0#3", "0#4", "1#1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestServerCancelGivesNoEmptyMessages(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for path, config := range map[string]amqp.Config{"direct": quorum(url, 20), "stock": tagged(quorum(url, 20))} {
		t.Run(path+"/idle", func(t *testing.T) { serverCancel(t, config, false) })
		t.Run(path+"/busy", func(t *testing.T) { serverCancel(t, config, true) })
	}
}

func serverCancel(t *testing.T, config amqp.Config, busy bool) {
	t.Parallel()
	url, name := config.Connection.AmqpURI, testenv.Name(t)
	ch, err := create(t, config, name)
	rt.Must(t, err)
	fill(t, url, name, 1)
	var handled rt.List[string]
	s := serve(t, config, name, func(msg *message.Message) error {
		if handled.Add(string(msg.Payload)) == 1 && busy {
			<-msg.Context().Done()
			return core.Invalid(msg.Context().Err())
		}
		return nil
	})
	handled.Await(t, 1)
	_, err = ch.QueueDelete(name, false, false, false)
	rt.Must(t, err)
	testenv.Eventually(t, "the subscriber to declare the queue again", func() bool {
		rt.Must(t, ch.Publish("", name, false, false, amqp091.Publishing{Body: []byte("again")}))
		return len(handled.All()) > 1
	})
	if got := handled.All(); got[1] != "again" || s.Status()["h"].Counts.Quarantined > 0 {
		t.Errorf("handled %q, with %+v", got, s.Status()["h"].Counts)
	}
}

func TestTypedHeadersAndPropertiesReachTheUsersMarshaler(t *testing.T) {
	t.Parallel()
	url, name := testenv.RabbitMQ(t), testenv.Name(t)
	config := quorum(url, 20)
	config.Marshaler, config.Publish.ConfirmDelivery = wmamqp.Marshaler{KeyHeader: "key"}, true
	_, err := create(t, config, name)
	rt.Must(t, err)
	pub, err := amqp.NewPublisher(config, watermill.NopLogger{})
	rt.Must(t, err)
	defer pub.Close()
	rt.Must(t, middleware.NewSink(pub, name, middleware.SinkConfig{}).Send(t.Context(), &core.Message{
		Key: []byte("k"), Body: []byte("x"),
		Headers:    []core.Header{{Key: "n", Type: "amqp.int64", Value: []byte("7")}},
		Properties: []core.Header{{Key: "amqp.correlation_id", Value: []byte("c1")}},
	}))
	config.Marshaler = amqp.CorrelatingMarshaler{}
	var seen rt.List[string]
	serve(t, config, name, func(msg *message.Message) error {
		m := middleware.Original(msg)
		seen.Add(fmt.Sprint(msg.UUID, " ", msg.Metadata, " ", string(m.Key), " ", m.Headers[1].Type))
		return nil
	})
	if got, want := seen.Await(t, 1)[0], "c1 map[key:k n:7] k amqp.int64"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInfo(t *testing.T) {
	for _, c := range []struct {
		args    amqp091.Table
		options wmamqp.Options
		want    string
	}{
		{nil, wmamqp.Options{}, "21 30m0s false"},
		{nil, wmamqp.Options{DeliveryLimit: -1, ConsumerTimeout: time.Hour}, "0 1h0m0s false"},
		{amqp091.Table{"x-queue-type": "classic", "x-consumer-timeout": 600_000}, wmamqp.Options{}, "0 10m0s false"},
		{amqp091.Table{"x-delivery-limit": int64(4)}, wmamqp.Options{DeliveryLimit: -1}, "5 30m0s false"},
		{amqp091.Table{"x-delivery-limit": -1, "x-single-active-consumer": true}, wmamqp.Options{DeliveryLimit: 9}, "10 30m0s true"},
		{amqp091.Table{"x-delivery-limit": 0}, wmamqp.Options{}, "raise it"},
		{nil, keyed, "x-single-active-consumer"},
	} {
		config := amqp.NewDurableQueueConfig("")
		config.Queue.Arguments = c.args
		info, err := wmamqp.Info(config, c.options, "q")
		got := fmt.Sprint(info.DeliveryLimit, info.HoldTime, info.Ordered)
		if got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%v, %+v: got %s, %v; want %s", c.args, c.options, got, err, c.want)
		}
	}
}

func ExampleInfo() {
	config := amqp.NewDurableQueueConfig("amqp://localhost")
	config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}
	info, err := wmamqp.Info(config, wmamqp.Options{KeyHeader: "customer"}, "orders")
	fmt.Println("ordered:", info.Ordered, "last delivery:", info.DeliveryLimit, err)
	// Output: ordered: true last delivery: 21 <nil>
}

func TestStockSubscriberAndZeroDeliveryAreRefused(t *testing.T) {
	if _, err := middleware.NewSource(t.Context(), &amqp.Subscriber{}, "q"); err == nil || !strings.Contains(err.Error(), "wmamqp.NewSubscriber") {
		t.Errorf("the stock subscriber gave %v", err)
	}
	if msg, err := (wmamqp.Marshaler{}).Unmarshal(amqp091.Delivery{}); err == nil {
		t.Errorf("a zero delivery became %+v", msg)
	}
}

func ExampleMarshaler() {
	redelivery := amqp091.Delivery{
		Acknowledger: &amqp091.Channel{}, Redelivered: true, Body: []byte("order"),
		Headers: amqp091.Table{"x-delivery-count": int64(1), "priority": int32(7)},
	}
	_, err := amqp.DefaultMarshaler{}.Unmarshal(redelivery)
	fmt.Println("the stock marshaler fails:", err != nil)
	msg, err := wmamqp.Marshaler{}.Unmarshal(redelivery)
	fmt.Println(string(msg.Payload), msg.Metadata, err)
	// Output:
	// the stock marshaler fails: true
	// order map[priority:7] <nil>
}
