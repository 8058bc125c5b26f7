package importtest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

func rabbitChannel(t *testing.T) *amqp.Channel {
	conn := must(amqp.Dial(testenv.RabbitMQ(t)))
	t.Cleanup(func() { _ = conn.Close() })
	return must(conn.Channel())
}

func rabbitQueue(t *testing.T, args amqp.Table) (name, url string) {
	ch, name := rabbitChannel(t), testenv.Name(t)
	args["x-queue-type"] = "quorum"
	must(ch.QueueDeclare(name, true, false, false, false, args))
	t.Cleanup(func() { _, _ = ch.QueueDelete(name, false, false, false) })
	return name, testenv.RabbitMQ(t) + "?key_header=customer&queue=" + name
}

func TestRabbitMQDeadLetterExchange(t *testing.T) {
	o, ch := newOperator(t), rabbitChannel(t)
	dlq, url := rabbitQueue(t, amqp.Table{})
	check(ch.ExchangeDeclare(dlq, amqp.ExchangeFanout, false, true, false, false, nil))
	check(ch.QueueBind(dlq, "", dlq, false, nil))
	queue, _ := rabbitQueue(t, amqp.Table{"x-dead-letter-exchange": dlq, "x-delivery-limit": 2})
	for _, body := range []string{"refused", "tiring"} {
		check(ch.Publish("", queue, false, false, amqp.Publishing{Body: []byte(body), Headers: amqp.Table{"customer": "c7"}}))
	}
	testenv.Eventually(t, "two dead letters", func() bool {
		d, ok, err := ch.Get(queue, false)
		if check(err); ok {
			check(d.Reject(string(d.Body) == "tiring"))
		}
		return must(ch.QueueDeclarePassive(dlq, true, false, false, false, nil)).Messages == 2
	})
	o.imports("2 rabbitmq", url)
	o.imports("Imported 0 of 2", url)
	o.imports("Imported 0 of 2", url, "--remove")
	o.imports("Imported 0 of 0", url)
	o.holds(func(r *quarantine.Record) string {
		return fmt.Sprintf("%s %s %s %s %s", r.Message.Topic, r.Message.Key, r.Message.Body, names(r.Message.Headers), r.Failure.Type)
	}, queue+" c7 refused [customer] rejected", queue+" c7 tiring [customer] delivery_limit")
}

func sqsClient(t *testing.T) *sqs.Client {
	return sqs.New(sqs.Options{Region: "us-east-1", BaseEndpoint: new(testenv.SQS(t)), Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")})
}

func sqsQueue(t *testing.T, suffix string, attributes map[string]string) (name, url string, address *string) {
	name = testenv.Name(t) + suffix
	address = must(sqsClient(t).CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})).QueueUrl
	return name, "sqs://" + name + "?region=us-east-1&endpoint=" + testenv.SQS(t), address
}

func TestSQSRedrive(t *testing.T) {
	o, client, ctx := newOperator(t), sqsClient(t), t.Context()
	_, url, dlq := sqsQueue(t, "", nil)
	attribute := func(name types.QueueAttributeName) string {
		return must(client.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: dlq, AttributeNames: []types.QueueAttributeName{name}})).Attributes[string(name)]
	}
	_, liveURL, live := sqsQueue(t, "", map[string]string{"VisibilityTimeout": "0", "RedrivePolicy": fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":1}`, attribute("QueueArn"))})
	o.run(0, "", "tiring\n", "send", "--to", liveURL)
	o.run(1, "redrive policy", "", "import", "--create", "--from", liveURL, "--remove")
	testenv.Eventually(t, "a dead letter", func() bool {
		must(client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: live}))
		return attribute("ApproximateNumberOfMessages") == "1"
	})
	o.imports("Imported 1 of 1", url)
	o.imports("Imported 0 of 1", url, "--remove")
	o.holds(func(r *quarantine.Record) string { return string(r.Message.Body) }, "tiring")
	if left := attribute("ApproximateNumberOfMessages") + attribute("ApproximateNumberOfMessagesNotVisible"); left != "00" {
		t.Errorf("visible and hidden messages: %s", left)
	}
}

// Equal messages of one key go from a queue to the store, and on to another queue.
func TestRemoveAndRepublish(t *testing.T) {
	for name, c := range map[string]struct {
		queue func(*testing.T) string
		// n is more than one batch, and code how a dry run ends.
		n, code int
	}{
		"rabbitmq": {func(t *testing.T) string { _, url := rabbitQueue(t, amqp.Table{}); return url }, 205, 0},
		"sqs fifo": {func(t *testing.T) string {
			_, url, _ := sqsQueue(t, ".fifo", map[string]string{"FifoQueue": "true"})
			return url
		}, 12, 1},
	} {
		t.Run(name, func(t *testing.T) {
			o, from, to := newOperator(t), c.queue(t), c.queue(t)
			o.run(0, "", strings.Repeat(`{"key":"c7","body_base64":"/wA="}`+"\n", c.n), "send", "--to", from)
			down := errors.New("the store is down")
			if err := connect.Drain(t.Context(), from, func([]*transport.Message) error { return down }); !errors.Is(err, down) {
				t.Fatalf("got %v, want %v", err, down)
			}
			o.run(c.code, "The source still has them", "", "import", "--create", "--from", from, "--remove", "--dry-run")
			o.imports(fmt.Sprintf("Imported %d of %[1]d", c.n), from, "--remove")
			o.imports("Imported 0 of 0", from)

			id := o.records()[0].ID
			o.says("c7", "show", id)
			o.says("/wA=", "export", id)
			o.says("", "discard", id, "--yes")
			o.says(fmt.Sprintf("Published %d messages", c.n-1), "replay", "--all", "--unordered", "--to", to, "--rate", "0", "--yes")
			arrived := 0
			check(connect.Drain(t.Context(), to, func(batch []*transport.Message) error {
				for _, m := range batch {
					if string(m.Key) == "c7" && string(m.Body) == "\xff\x00" {
						arrived++
					}
				}
				return nil
			}))
			if arrived != c.n-1 {
				t.Errorf("%d arrived as they were sent, want %d", arrived, c.n-1)
			}
		})
	}
}
