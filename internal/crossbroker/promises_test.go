package crossbroker

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/middleware"
	"github.com/bezoar-go/bezoar/middleware/wmamqp"
	"github.com/bezoar-go/bezoar/middleware/wmkafka"
	"github.com/bezoar-go/bezoar/transport"
)

const tableHead = "| Transport | NothingLost | OrderKept | PoisonIsolated | OutageAbsorbed | BadDeployContained | KillerConvicted | ReplaySamePath | Needs a store |"

type declarer func(*testing.T) transport.Info

func opened(create broker) declarer {
	return func(t *testing.T) transport.Info { return create(t).open(t).Info() }
}

func fixed(info transport.Info) declarer { return func(*testing.T) transport.Info { return info } }

func fakeTopic(t *testing.T) destination {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	must(t, err)
	t.Cleanup(cluster.Close)
	return destination{source: "kafka://" + cluster.ListenAddrs()[0] + "/orders?group=billing"}
}

func watermillAMQP(keyHeader string, prefetch int) declarer {
	return func(t *testing.T) transport.Info {
		config := amqp.NewDurableQueueConfig("")
		config.Consume.Qos.PrefetchCount = prefetch
		config.Queue.Arguments = map[string]any{"x-queue-type": "quorum", "x-single-active-consumer": keyHeader != ""}
		info, err := wmamqp.Info(config, wmamqp.Options{KeyHeader: keyHeader}, "orders")
		must(t, err)
		return info
	}
}

// TestPromisesTable derives each row of the table in docs/promises.md from
// what the driver declares.
func TestPromisesTable(t *testing.T) {
	t.Parallel()
	described := middleware.Traits{Ordered: true, Count: func(*message.Message) int { return 1 }}
	rows := []struct {
		name     string
		declare  declarer
		hasStore bool
	}{
		{"Kafka", opened(fakeTopic), true},
		{"RabbitMQ, keyed", opened(quorumQueue("&key_header=customer")), true},
		{"RabbitMQ, unkeyed", opened(quorumQueue("")), true},
		{"SQS FIFO", opened(sqsQueue(".fifo")), true},
		{"SQS standard", opened(sqsQueue("")), true},
		{"No store: RabbitMQ, unkeyed", opened(quorumQueue("")), false},
		{"No store: SQS FIFO", opened(sqsQueue(".fifo")), false},
		{"No store: SQS standard", opened(sqsQueue("")), false},
		{"Watermill over Kafka", fixed(wmkafka.Info("billing", "orders")), true},
		{"Watermill over AMQP, keyed", watermillAMQP("customer", 1), true},
		{"Watermill over AMQP, unkeyed", watermillAMQP("", 1), true},
		{"Watermill over AMQP, keyed, prefetch above 1", watermillAMQP("customer", 1000), true},
		{"Watermill over AMQP, unkeyed, prefetch above 1", watermillAMQP("", 1000), true},
		{"Watermill over any Subscriber", fixed(middleware.Traits{}.Info("orders")), true},
		{"The same, with `Ordered` and `Count` traits", fixed(described.Info("orders")), true},
	}
	doc, err := os.ReadFile("../../docs/promises.md")
	must(t, err)
	_, table, _ := strings.Cut(strings.ReplaceAll(string(doc), "\r", ""), tableHead+"\n")
	table, _, _ = strings.Cut(table, "\n\n")
	written := strings.Split(table, "\n")[1:]
	if len(written) != len(rows) {
		t.Fatalf("docs/promises.md has %d rows under %s, want %d", len(written), tableHead, len(rows))
	}
	for i, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			if want := "| " + r.name + " | " + strings.Join(cells(r.declare(t), r.hasStore), " | ") + " |"; written[i] != want {
				t.Errorf("docs/promises.md differs from the driver\n got %s\nwant %s", written[i], want)
			}
		})
	}
}

func cells(info transport.Info, hasStore bool) []string {
	either := func(ok bool, yes, no string) string {
		if ok {
			return yes
		}
		return no
	}
	lost := "yes"
	if info.DeliveryLimit > 0 {
		lost = fmt.Sprintf("yes, given %d deliveries", info.DeliveryLimit)
	}
	needsStore := either(runsWithoutStore(info), "no", "yes")
	if !hasStore {
		outage := either(info.HoldTime > 0, fmt.Sprintf("up to %v min", info.HoldTime.Minutes()), "yes")
		return []string{lost, either(info.Ordered, "but for poison", "no order"), "skipped", outage, "no return", "by count alone", "no", needsStore}
	}
	killer := either(info.Positions, "by last owner", either(info.CountsDeliveries, "by count", "no"))
	return []string{lost, either(info.Ordered, "yes", "no order"), either(info.Ordered, "key parked", "yes"), "yes", "yes", killer, "yes", needsStore}
}

// declared is a source that is only ever asked for its Info.
type declared struct {
	transport.Source
	info transport.Info
}

func (d declared) Info() transport.Info { return d.info }

func runsWithoutStore(info transport.Info) bool {
	cfg := core.Config{Name: "billing", Source: declared{info: info}, DLQ: struct{ transport.Sink }{}, OnPoison: core.Skip}
	_, err := core.New(cfg, func(context.Context, *core.Message) error { return nil })
	return err == nil
}
