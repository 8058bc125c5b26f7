// Package crossbroker tests what must hold across the drivers.
package crossbroker

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

func TestMain(m *testing.M) {
	for key, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		if err := os.Setenv(key, value); err != nil {
			panic(err)
		}
	}
	if os.Getenv(sourceVariable) != "" {
		consumeWithoutStore()
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// destination is a new topic or queue, as URLs.
type destination struct{ source, sink string }

type broker func(*testing.T) destination

func kafkaTopic(t *testing.T) destination {
	brokers, name := testenv.Kafka(t), testenv.Name(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...))
	must(t, err)
	admin := kadm.NewClient(client)
	t.Cleanup(func() {
		_, _ = admin.DeleteTopic(context.Background(), name)
		client.Close()
	})
	_, err = admin.CreateTopic(t.Context(), 2, 1, nil, name)
	must(t, err)
	testenv.Eventually(t, "the topic to be served", func() bool {
		ends, err := admin.ListEndOffsets(t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == 2
	})
	url := "kafka://" + brokers + "/" + name
	return destination{url + "?group=" + name, url}
}

func quorumQueue(keys string) broker {
	return func(t *testing.T) destination {
		base, name := testenv.RabbitMQ(t), testenv.Name(t)
		conn, err := amqp.Dial(base)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		ch, err := conn.Channel()
		must(t, err)
		_, err = ch.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		must(t, err)
		t.Cleanup(func() { _, _ = ch.QueueDelete(name, false, false, false) })
		url := base + "?queue=" + name + keys
		return destination{url, url}
	}
}

func sqsQueue(suffix string) broker {
	return func(t *testing.T) destination {
		endpoint, name := testenv.SQS(t), testenv.Name(t)+suffix
		client := awssqs.New(awssqs.Options{
			Region: "us-east-1", BaseEndpoint: &endpoint,
			Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		})
		in := &awssqs.CreateQueueInput{QueueName: &name}
		if suffix != "" {
			in.Attributes = map[string]string{"FifoQueue": "true"}
		}
		made, err := client.CreateQueue(t.Context(), in)
		must(t, err)
		t.Cleanup(func() {
			_, _ = client.DeleteQueue(context.Background(), &awssqs.DeleteQueueInput{QueueUrl: made.QueueUrl})
		})
		url := "sqs://" + name + "?region=us-east-1&wait=1s&endpoint=" + endpoint
		return destination{url, url}
	}
}

func (d destination) open(t *testing.T) transport.Source {
	src, err := connect.Source(t.Context(), d.source)
	must(t, err)
	t.Cleanup(func() { _ = src.Close(context.Background()) })
	return src
}

// send publishes bodies such as "a2", whose key is their first letter.
func (d destination) send(t *testing.T, bodies string) {
	var ms []*transport.Message
	for body := range strings.FieldsSeq(bodies) {
		ms = append(ms, &transport.Message{Key: []byte(body[:1]), Body: []byte(body)})
	}
	d.publish(t, ms...)
}

func (d destination) publish(t *testing.T, ms ...*transport.Message) {
	sink, err := connect.Sink(t.Context(), d.sink)
	must(t, err)
	must(t, sink.Send(t.Context(), ms...))
	must(t, sink.Close(t.Context()))
}

// journal lists bodies in the order of their first entry: delivery is at least once.
type journal struct {
	mu     sync.Mutex
	seen   map[string]bool
	bodies []string
}

func (j *journal) add(body string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.seen == nil {
		j.seen = map[string]bool{}
	}
	if !j.seen[body] {
		j.seen[body], j.bodies = true, append(j.bodies, body)
	}
}

// with returns the bodies that start with prefix.
func (j *journal) with(prefix string) (bodies []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, body := range j.bodies {
		if strings.HasPrefix(body, prefix) {
			bodies = append(bodies, body)
		}
	}
	return bodies
}
