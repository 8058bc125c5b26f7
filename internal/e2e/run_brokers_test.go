package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

// runQueue is a topic or queue of one case. Its source URL has short timeouts,
// so that a killed consumer is soon replaced.
type runQueue struct {
	name, url, sourceURL string
	create               func()
}

func kafkaRunQueue(t *testing.T) runQueue {
	brokers, name := testenv.Kafka(t), testenv.Name(t)
	url := "kafka://" + brokers + "/" + name
	return runQueue{name, url, url + "?session_timeout=3s&group=" + name, func() {
		client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...))
		noError(t, err)
		t.Cleanup(client.Close)
		admin := kadm.NewClient(client)
		_, err = admin.CreateTopic(t.Context(), 3, 1, nil, name)
		noError(t, err)
		t.Cleanup(func() { _, _ = admin.DeleteTopic(context.Background(), name) })
		testenv.Eventually(t, "the topic to be served", func() bool {
			client.ForceMetadataRefresh()
			offsets, err := admin.ListEndOffsets(t.Context(), name)
			return err == nil && offsets.Error() == nil
		})
	}}
}

func rabbitRunQueue(t *testing.T) runQueue {
	server, name := testenv.RabbitMQ(t), testenv.Name(t)
	url := server + "?key_header=customer&queue=" + name
	return runQueue{name, url, url + "&lease=1s", func() {
		conn, err := amqp.Dial(server)
		noError(t, err)
		t.Cleanup(func() { conn.Close() })
		channel, err := conn.Channel()
		noError(t, err)
		_, err = channel.QueueDeclare(name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
		noError(t, err)
		t.Cleanup(func() {
			_, _ = channel.QueueDelete(name, false, false, false)
			_ = channel.ExchangeDelete("bezoar.lock."+name, false, false)
		})
	}}
}

func sqsRunQueue(t *testing.T) runQueue {
	endpoint, name := testenv.SQS(t), testenv.Name(t)+".fifo"
	url := "sqs://" + name + "?region=us-east-1&endpoint=" + endpoint
	return runQueue{name, url, url + "&visibility=6s&wait=1s&pollers=2", func() {
		client := awssqs.New(awssqs.Options{
			Region: "us-east-1", BaseEndpoint: aws.String(endpoint),
			Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		})
		queue, err := client.CreateQueue(t.Context(), &awssqs.CreateQueueInput{QueueName: &name, Attributes: map[string]string{"FifoQueue": "true"}})
		noError(t, err)
		t.Cleanup(func() {
			_, _ = client.DeleteQueue(context.Background(), &awssqs.DeleteQueueInput{QueueUrl: queue.QueueUrl})
		})
	}}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
