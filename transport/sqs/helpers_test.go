package sqs

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// awsRegion is set by somebody who wants the conformance suite to run in their
// own AWS account. Only then do the tests see real credentials.
func awsRegion() string { return strings.TrimSpace(os.Getenv("BEZOAR_TEST_AWS_REGION")) }

func TestMain(m *testing.M) {
	if awsRegion() == "" {
		useDummyCredentials()
	}
	m.Run()
}

func useDummyCredentials() {
	for key, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		if err := os.Setenv(key, value); err != nil {
			panic(err)
		}
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one that says %q", err, text)
	}
}

func fetch(t *testing.T, s *Source, n int) []*transport.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var ds []*transport.Delivery
	for len(ds) < n {
		more, err := s.Fetch(ctx, n-len(ds))
		if err != nil {
			t.Fatalf("after %d of %d deliveries: %v", len(ds), n, err)
		}
		ds = append(ds, more...)
	}
	return ds
}

func bodies(ds []*transport.Delivery) string {
	var all []string
	for _, d := range ds {
		all = append(all, string(d.Body))
	}
	return strings.Join(all, " ")
}

// keyed makes messages whose key is the first letter of their body.
func keyed(bodies string) []*transport.Message {
	var ms []*transport.Message
	for body := range strings.FieldsSeq(bodies) {
		ms = append(ms, &transport.Message{Key: []byte(body[:1]), Body: []byte(body)})
	}
	return ms
}

// emulated is a queue on the emulator or, in the conformance suite, on AWS.
type emulated struct {
	t      *testing.T
	client *awssqs.Client
	name   string
	server string // the URL's keys that say where it is
	url    *string
}

func emulator(t *testing.T) string { return "region=us-east-1&endpoint=" + testenv.SQS(t) }

func clientOf(t *testing.T, server string) *awssqs.Client {
	client, _, err := dial(t.Context(), "sqs://any?"+server)
	if err != nil {
		t.Fatal(err)
	}
	return client.(*awssqs.Client)
}

// missingQueue names a queue without creating it. suffix is "" or ".fifo".
func missingQueue(t *testing.T, suffix string) *emulated {
	server := emulator(t)
	return &emulated{t: t, client: clientOf(t, server), name: testenv.Name(t) + suffix, server: server}
}

func (q *emulated) create(pairs ...string) *emulated {
	attributes := map[string]string{}
	if strings.HasSuffix(q.name, ".fifo") {
		attributes["FifoQueue"] = "true"
	}
	for i := 0; i < len(pairs); i += 2 {
		attributes[pairs[i]] = pairs[i+1]
	}
	q.url = must(q.client.CreateQueue(q.t.Context(), &awssqs.CreateQueueInput{QueueName: &q.name, Attributes: attributes})).QueueUrl
	q.t.Cleanup(func() { must(q.client.DeleteQueue(context.Background(), &awssqs.DeleteQueueInput{QueueUrl: q.url})) })
	return q
}

func (q *emulated) dsn() string {
	return "sqs://" + q.name + "?wait=1s&" + q.server
}

func (q *emulated) describe() *queue {
	return must(describe(q.t.Context(), q.client, Queue{Name: q.name}))
}

func (q *emulated) source() *Source {
	s := must(OpenSource(q.t.Context(), q.dsn()))
	q.t.Cleanup(func() { check(s.Close(context.Background())) })
	return s
}

func (q *emulated) send(ms ...*transport.Message) error {
	return must(OpenSink(q.t.Context(), q.dsn())).Send(q.t.Context(), ms...)
}

// receive is a short poll by a consumer that knows nothing of the driver.
func (q *emulated) receive() []types.Message {
	return must(q.client.ReceiveMessage(q.t.Context(), &awssqs.ReceiveMessageInput{
		QueueUrl: q.url, MaxNumberOfMessages: 10, MessageAttributeNames: []string{"All"},
	})).Messages
}

// change returns the entry's error code, if any.
func (q *emulated) change(m types.Message, seconds int32) string {
	out := must(q.client.ChangeMessageVisibilityBatch(q.t.Context(), &awssqs.ChangeMessageVisibilityBatchInput{
		QueueUrl: q.url,
		Entries:  []types.ChangeMessageVisibilityBatchRequestEntry{{Id: entryID(0), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: seconds}},
	}))
	if len(out.Failed) == 0 {
		return ""
	}
	return aws.ToString(out.Failed[0].Code)
}

func (q *emulated) delete(m types.Message) {
	must(q.client.DeleteMessage(q.t.Context(), &awssqs.DeleteMessageInput{QueueUrl: q.url, ReceiptHandle: m.ReceiptHandle}))
}
