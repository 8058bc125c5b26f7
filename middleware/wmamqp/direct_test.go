package wmamqp_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/middleware"
	rt "github.com/bezoar-go/bezoar/middleware/internal/routertest"
	"github.com/bezoar-go/bezoar/middleware/wmamqp"
	"github.com/bezoar-go/bezoar/store/sqlstore"
	"github.com/bezoar-go/bezoar/transport"
)

// queue creates config's queue, with one message for each letter of keys.
func queue(t *testing.T, config amqp.Config, keys string) (name string, ch *amqp091.Channel, bodies []string) {
	name = testenv.Name(t)
	ch, err := create(t, config, name)
	rt.Must(t, err)
	return name, ch, fillKeys(t, config.Connection.AmqpURI, name, keys)
}

func inspect(t *testing.T, ch *amqp091.Channel, name string) amqp091.Queue {
	q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
	rt.Must(t, err)
	return q
}

func shared(config amqp.Config) amqp.Config {
	delete(config.Queue.Arguments, "x-single-active-consumer")
	return config
}

// logged returns a subscriber that logs to s.
func logged(t *testing.T, s *rt.Service, config amqp.Config) *wmamqp.Subscriber {
	sub, err := wmamqp.NewSubscriber(config, watermill.NewSlogLogger(slog.New(slog.NewTextHandler(s, nil))), keyed)
	rt.Must(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return sub
}

func hasLogged(s *rt.Service, text string) bool {
	return strings.Contains(strings.Join(s.Log.All(), ""), text)
}

func TestPrefetchedMessagesRunOneAtATimeInQueueOrder(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for label, c := range map[string]struct {
		config   amqp.Config
		options  wmamqp.Options
		prefetch int
	}{
		"keyed":   {quorum(url, 20), keyed, 1000},
		"keyless": {quorum(url, 20), wmamqp.Options{}, 0},
		"shared":  {shared(quorum(url, 20)), wmamqp.Options{}, 5000},
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			c.config.Consume.Qos.PrefetchCount = c.prefetch
			name, ch, bodies := queue(t, c.config, strings.Repeat("aaabacbb", 50))
			var calls rt.List[string]
			var running atomic.Int32
			prefetched := make(chan struct{})
			serveWith(t, core.Config{}, subscriber(t, c.config, c.options), name, func(msg *message.Message) error {
				defer running.Add(-1)
				if running.Add(1) > 1 {
					t.Error("two calls overlapped")
				}
				if <-prefetched; calls.Add(string(msg.Payload)) == 3 {
					return errors.New("once")
				}
				return nil
			})
			testenv.Eventually(t, "the prefetch", func() bool { return inspect(t, ch, name).Messages == 0 })
			close(prefetched)
			want := slices.Insert(bodies, 2, "2")
			if got := calls.Await(t, len(want)); !slices.Equal(got, want) {
				t.Errorf("the calls were %v", got)
			}
		})
	}
}

func TestConcurrencyRunsKeysSideBySide(t *testing.T) {
	t.Parallel()
	config := quorum(testenv.RabbitMQ(t), 20)
	name, _, _ := queue(t, config, "aabc")
	var started rt.List[string]
	over := make(chan struct{})
	defer close(over)
	serveWith(t, core.Config{Concurrency: 4}, subscriber(t, config, keyed), name, func(msg *message.Message) error {
		started.Add(string(msg.Payload))
		<-over
		return nil
	})
	if got := slices.Sorted(slices.Values(started.Await(t, 3))); !slices.Equal(got, []string{"0", "2", "3"}) {
		t.Errorf("started %v", got)
	}
}

// Every call kills the process, more often than the broker would deliver.
func TestCrashingDeployLosesNothing(t *testing.T) {
	const variable = "BEZOAR_WMAMQP_STORE"
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for label, c := range map[string]struct {
		config  amqp.Config
		options wmamqp.Options
		crashes int
	}{
		"keyed":  {quorum(url, 2), keyed, 4},
		"shared": {shared(quorum(url, 6)), wmamqp.Options{}, 8},
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			run := func(name, path string, handle message.NoPublishHandlerFunc) *rt.Service {
				st, err := sqlstore.Open(t.Context(), "sqlite:"+path)
				rt.Must(t, err)
				t.Cleanup(func() { _ = st.Close() })
				return serveWith(t, core.Config{Store: st}, subscriber(t, c.config, c.options), name, handle)
			}
			if name := os.Getenv(victim); name != "" {
				run(name, os.Getenv(variable), die)
				time.Sleep(time.Minute)
				return
			}
			name, _, bodies := queue(t, c.config, strings.Repeat("abcde", 60))
			path := filepath.Join(t.TempDir(), "store.db")
			for range c.crashes {
				crash(t, victim+"="+name, variable+"="+path)
			}
			var handled rt.List[string]
			s := run(name, path, collect(&handled))
			testenv.Eventually(t, "the consumer", func() bool { return len(handled.All()) > 0 })
			testenv.Eventually(t, "every message", func() bool {
				if s.Status()["h"].Held.Quarantined > 0 {
					s.Replay("h")
				}
				return len(slices.Compact(slices.Sorted(slices.Values(handled.All())))) == len(bodies)
			})
		})
	}
}

func source(t *testing.T, sub message.Subscriber, name string) transport.Source {
	src, err := middleware.NewSource(t.Context(), sub, name)
	rt.Must(t, err)
	return src
}

func fetch(t *testing.T, src transport.Source) []*transport.Delivery {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ds, err := src.Fetch(ctx, 100)
	rt.Must(t, err)
	return ds
}

func TestWaitingMessagesAreShownWithinTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	config := quorum(testenv.RabbitMQ(t), 20)
	name, _, want := queue(t, config, "abc")
	src := source(t, subscriber(t, config, wmamqp.Options{ConsumerTimeout: time.Second}), name)
	if left := src.Info().HoldTime; left != 750*time.Millisecond {
		t.Errorf("the consumer is told that it has %v, after a wait of up to 250ms", left)
	}
	var got []string
	for len(got) < len(want) {
		for _, d := range fetch(t, src) {
			got = append(got, string(d.Body))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestPauseWithAFullWindowKeepsTheQueue(t *testing.T) {
	t.Parallel()
	config := quorum(testenv.RabbitMQ(t), 20)
	config.Consume.Qos.PrefetchCount = 3
	name, _, bodies := queue(t, config, "aaaaaaaa")
	sub := subscriber(t, config, keyed)
	src := source(t, sub, name)
	for i, body := range bodies {
		ds := fetch(t, src)
		if len(ds) != 1 || string(ds[0].Body) != body || ds[0].Count != 1 {
			t.Fatalf("got %d deliveries, first %s#%d; want %s#1", len(ds), ds[0].Body, ds[0].Count, body)
		}
		if i == 0 {
			src.SetIntake(transport.Intake{Paused: true})
			time.Sleep(300 * time.Millisecond) // for the cancel, which nothing shows
			src.SetIntake(transport.Intake{})
		}
		src.Ack(ds[0])
	}
	rt.Must(t, sub.Close())
	if _, err := src.Fetch(t.Context(), 1); !errors.Is(err, transport.ErrFatal) {
		t.Errorf("after the subscriber had closed, Fetch gave %v", err)
	}
}

func TestRollingDeployFromStockWatermill(t *testing.T) {
	t.Parallel()
	config := quorum(testenv.RabbitMQ(t), 20)
	name, ch, _ := queue(t, config, "")
	old, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	rt.Must(t, err)
	defer old.Close()
	_, err = old.Subscribe(t.Context(), name)
	rt.Must(t, err)
	testenv.Eventually(t, "the old consumer", func() bool { return inspect(t, ch, name).Consumers == 1 })

	var handled rt.List[string]
	s := rt.New(t, core.Config{})
	s.AddConsumerHandler("h", name, logged(t, s, config), collect(&handled))
	s.Start()
	testenv.Eventually(t, "the standby", func() bool { return hasLogged(s, "Standing by") })
	if status := s.Status()["h"]; status.SourceError != "" || len(handled.All()) > 0 {
		t.Errorf("a standby has handled %v, and has the error %q", handled.All(), status.SourceError)
	}
	// The stock subscriber is idle, since its Close can reorder what it holds.
	rt.Must(t, old.Close())
	want := fillKeys(t, config.Connection.AmqpURI, name, "abcabc")
	if got := handled.Await(t, len(want)); !slices.Equal(got, want) {
		t.Errorf("handled %v", got)
	}
}

func TestLostConnectionIsDialledAgainWithTheUsersConfig(t *testing.T) {
	t.Parallel()
	config := shared(quorum(testenv.RabbitMQ(t), 20))
	name, _, _ := queue(t, config, "abc")
	var conns rt.List[net.Conn]
	config.Connection.AmqpConfig = &amqp091.Config{Dial: func(network, address string) (net.Conn, error) {
		conn, err := amqp091.DefaultDial(time.Minute)(network, address)
		conns.Add(conn)
		return conn, err
	}}
	var calls rt.List[string]
	serveWith(t, core.Config{}, subscriber(t, config, wmamqp.Options{}), name, func(msg *message.Message) error {
		if calls.Add(string(msg.Payload)) == 1 {
			_ = conns.All()[1].Close() // The first only declares.
			<-msg.Context().Done()
		}
		return msg.Context().Err()
	})
	if got := calls.Await(t, 4); fmt.Sprint(got) != "[0 0 1 2]" || len(conns.All()) != 3 {
		t.Errorf("the calls were %v, with %d connections", got, len(conns.All()))
	}
}

func TestSettingsThatNeedTheStockSubscriberAreLogged(t *testing.T) {
	t.Parallel()
	url := testenv.RabbitMQ(t)
	for setting, set := range map[string]func(*amqp.Config){
		"Consume.Consumer":  func(c *amqp.Config) { c.Consume.Consumer = "billing" },
		"Consume.Exclusive": func(c *amqp.Config) { c.Consume.Exclusive = true },
		"NoLocal":           func(c *amqp.Config) { c.Consume.NoLocal = true },
		"NoWait":            func(c *amqp.Config) { c.Consume.NoWait = true },
		"Consume.Arguments": func(c *amqp.Config) { c.Consume.Arguments = amqp091.Table{"x-priority": 1} },
		"Consume.Qos":       func(c *amqp.Config) { c.Consume.Qos.Global = true },
		"Queue.Exclusive":   func(c *amqp.Config) { c.Queue.Exclusive = true },
		"AutoDelete":        func(c *amqp.Config) { c.Queue.AutoDelete = true },
		"x-expires":         func(c *amqp.Config) { c.Queue.Arguments["x-expires"] = 60_000 },
		"stream":            func(c *amqp.Config) { c.Queue.Arguments["x-queue-type"] = "stream" },
	} {
		config, s := quorum(url, 20), rt.New(t, core.Config{})
		set(&config)
		if logged(t, s, config); !hasLogged(s, "prefetch of 1") || !hasLogged(s, setting) {
			t.Errorf("%s: the log is %q", setting, s.Log.All())
		}
	}
}

func TestBadURIIsNotQuoted(t *testing.T) {
	_, err := wmamqp.NewSubscriber(quorum("amqp://user:secret%zz@127.0.0.1:port/", 20), nil, keyed)
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
