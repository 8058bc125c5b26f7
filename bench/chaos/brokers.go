package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	dlq        = "orders-dlq"
	partitions = 12
)

func (s scenario) queue() string {
	if s.System == onSQS {
		return "orders.fifo"
	}
	return "orders"
}

func amqpURL(address string) string { return "amqp://guest:guest@" + address + "/" }

func (s scenario) queueURL(address, queue string) string {
	switch s.System {
	case onRabbit:
		return amqpURL(address) + "?queue=" + queue + "&key_header=" + keyHeader
	case onSQS:
		return "sqs://" + queue + "?region=us-east-1&endpoint=http://" + address
	}
	return "kafka://" + address + "/" + queue
}

func (s scenario) storeURL(address string) string {
	if s.storeServer() == "postgres" {
		return "postgres://postgres@" + address + "/postgres?sslmode=disable"
	}
	return "redis://" + address
}

// queueArguments gives Watermill what it needs of the broker: one reader, for
// order, and a place for what passes the delivery limit.
func (s scenario) queueArguments(queue string) amqp.Table {
	args := amqp.Table{"x-queue-type": "quorum"}
	if s.Subject == onWatermill && queue != dlq {
		args["x-single-active-consumer"] = true
		args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = "", dlq
		args["x-dead-letter-strategy"], args["x-overflow"] = "at-least-once", "reject-publish"
	}
	return args
}

func sqsClient(address string) *sqs.Client {
	return sqs.New(sqs.Options{
		Region: "us-east-1", BaseEndpoint: new("http://" + address),
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
}

// declare creates a quorum queue if need be, and counts its undelivered messages.
func (s scenario) declare(address, queue string) (int64, error) {
	conn, err := amqp.Dial(amqpURL(address))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return 0, err
	}
	declared, err := channel.QueueDeclare(queue, true, false, false, false, s.queueArguments(queue))
	return int64(declared.Messages), err
}

func (s scenario) create(ctx context.Context, address, queue string) error {
	switch s.System {
	case onRabbit:
		_, err := s.declare(address, queue)
		return err
	case onSQS:
		input := &sqs.CreateQueueInput{QueueName: &queue}
		if queue != dlq {
			input.Attributes = map[string]string{"FifoQueue": "true"}
		}
		_, err := sqsClient(address).CreateQueue(ctx, input)
		return err
	}
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(address))
	if err != nil {
		return err
	}
	defer admin.Close()
	if _, err = admin.CreateTopic(ctx, partitions, -1, nil, queue); err != nil {
		return err
	}
	// Partitions get their leaders a moment after the answer.
	for ; ctx.Err() == nil; pause(ctx, time.Second) {
		if ends, err := admin.ListEndOffsets(ctx, queue); err == nil && ends.Error() == nil && len(ends[queue]) == partitions {
			break
		}
	}
	return ctx.Err()
}

// backlog asks the broker how many messages it may still deliver. RabbitMQ
// leaves out those that a consumer has.
func (s scenario) backlog(ctx context.Context, address string) (n int64, err error) {
	switch s.System {
	case onRabbit:
		return s.declare(address, s.queue())
	case onSQS:
		return s.sqsBacklog(ctx, sqsClient(address))
	}
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(address))
	if err != nil {
		return 0, err
	}
	defer admin.Close()
	ends, endsErr := admin.ListEndOffsets(ctx, s.queue())
	commits, commitsErr := admin.FetchOffsets(ctx, name)
	ends.Each(func(end kadm.ListedOffset) {
		commit, _ := commits.Lookup(end.Topic, end.Partition)
		n += end.Offset - max(commit.At, 0)
	})
	return n, cmp.Or(endsErr, commitsErr, ends.Error())
}

func (s scenario) sqsBacklog(ctx context.Context, client *sqs.Client) (n int64, err error) {
	queue, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new(s.queue())})
	if err != nil {
		return 0, err
	}
	names := []types.QueueAttributeName{
		types.QueueAttributeNameApproximateNumberOfMessages, types.QueueAttributeNameApproximateNumberOfMessagesNotVisible,
	}
	out, err := client.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: queue.QueueUrl, AttributeNames: names})
	if err != nil {
		return 0, err
	}
	for _, attribute := range names {
		count, err := strconv.ParseInt(out.Attributes[string(attribute)], 10, 64)
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", attribute, err)
		}
		n += count
	}
	return n, nil
}
