package importtest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/quarantine"
)

func TestSpringKafka(t *testing.T) {
	const (
		good, bad = ` customer-7 "{\"n\":1}" [trace] 1714557600000 `, ` customer-7 "\xff\x00\x01" [trace] 1714557600000 `
		undecoded = "org.springframework.kafka.support.serializer.DeserializationException at Generate.decode"
	)
	for file, c := range map[string]struct {
		format string
		want   []string
	}{
		"recoverer": {"2 spring-kafka\n", []string{
			"spring-orders 2/0 spring-billing" + good + "java.lang.IllegalStateException at Generate.charge x1 true",
			"spring-orders 2/1 spring-billing" + bad + undecoded + " x1 true",
		}},
		"retry-topics": {"2 spring-kafka-retry\n", []string{
			"spring-payments 2/0 spring-ledger" + good + "java.lang.ArithmeticException at Generate.book x3 true",
			"spring-payments 2/1 spring-ledger" + bad + undecoded + " x1 true",
		}},
	} {
		t.Run(file, func(t *testing.T) {
			o := newOperator(t)
			o.says(c.format, "import", "--create", "testdata/spring/"+file+".jsonl")
			o.holds(func(r *quarantine.Record) string {
				m, f := r.Message, r.Failure
				explained := strings.Contains(f.Text, "no such account: 7") || strings.Contains(f.Text, "amount overflows") || strings.Contains(f.Text, "not JSON")
				return fmt.Sprintf("%s %d/%d %s %s %q %s %d %s at %s x%d %t", m.Topic, m.Partition, m.Offset, r.Group,
					m.Key, m.Body, names(m.Headers), m.Timestamp.UnixMilli(), f.Type, f.Frame, f.Attempts, explained)
			}, c.want...)
		})
	}
}

func TestWatermillPoisonQueue(t *testing.T) {
	o, address := newOperator(t), testenv.Kafka(t)
	brokers, topic, poisoned := strings.Split(address, ","), testenv.Name(t), testenv.Name(t)
	admin := must(sarama.NewClusterAdmin(brokers, wmkafka.DefaultSaramaSyncPublisherConfig()))
	defer admin.Close()
	for _, name := range []string{topic, poisoned} {
		check(admin.CreateTopic(name, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false))
	}
	quiet, config := watermill.NopLogger{}, wmkafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	publisher := must(wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: brokers, Marshaler: wmkafka.DefaultMarshaler{}}, quiet))
	defer publisher.Close()
	for _, body := range []string{"bad", "worse", "good"} {
		m := message.NewMessage("id-"+body, []byte(body))
		m.Metadata.Set("trace", "t")
		check(publisher.Publish(topic, m))
	}
	router, finished := must(message.NewRouter(message.RouterConfig{}, quiet)), make(chan error, 2)
	defer router.Close()
	router.AddMiddleware(must(middleware.PoisonQueue(publisher, poisoned)))
	subscriber := must(wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: config}, quiet))
	router.AddConsumerHandler("charge", topic, subscriber, func(m *message.Message) error {
		if string(m.Payload) != "good" {
			return errors.New("this is " + string(m.Payload))
		}
		finished <- nil
		return nil
	})
	go func() { finished <- router.Run(t.Context()) }()
	check(<-finished)

	url := "kafka://" + address + "/" + poisoned
	o.run(2, "retention", "", "import", "--create", "--from", url, "--remove")
	o.imports("2 watermill", url)
	o.imports("Imported 0 of 2", url)
	o.holds(func(r *quarantine.Record) string {
		return fmt.Sprintf("%s %s %s %s: %s", r.Message.Topic, r.Group, r.Message.Body, names(r.Message.Headers), r.Failure.Text)
	}, topic+" charge bad [_watermill_message_uuid trace]: this is bad", topic+" charge worse [_watermill_message_uuid trace]: this is worse")
}
