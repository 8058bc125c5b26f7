package sqs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// These tests pin what scripts/moto_server.py corrects in moto.

func TestEmulatorRedeliversAGroupInOrder(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo").create()
	check(q.send(keyed("a1 a2 a3")...))
	first := q.receive()
	q.change(first[0], 0)
	if early := q.receive(); len(early) > 0 {
		t.Fatal("a group was delivered while some of it was in flight")
	}
	q.change(first[1], 1)
	q.change(first[2], 1)
	if got := bodies(fetch(t, q.source(), 3)); got != "a1 a2 a3" {
		t.Errorf("redelivered %s", got)
	}
}

func TestEmulatorDeduplicatesAfterDeletion(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo").create()
	m := &transport.Message{ID: "once", Body: []byte("x")}
	check(q.send(m))
	q.delete(q.receive()[0])
	check(q.send(m))
	if n := q.describe().depth; n != 0 {
		t.Errorf("the queue holds %d messages", n)
	}
}

func TestEmulatorIgnoresAStaleHandle(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, "").create()
	check(q.send(keyed("a")...))
	old := q.receive()[0]
	q.change(old, 0)
	if code := q.change(old, 30); !strings.HasSuffix(code, "MessageNotInflight") {
		t.Errorf("extending a visible message gave %q", code)
	}
	q.receive()
	if q.change(old, 0) == "" {
		t.Error("a stale handle released the message")
	}
	if q.delete(old); q.describe().depth != 1 {
		t.Error("a stale handle deleted the message")
	}
}

func TestEmulatorCountsTwelveHoursFromTheReceive(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, "").create()
	check(q.send(keyed("a")...))
	sent := time.Now()
	var m types.Message
	// The message is older than the two seconds that the extension leaves over.
	testenv.Eventually(t, "an extension to nearly 12 hours", func() bool {
		if time.Since(sent) < 2*time.Second {
			return false
		}
		m = q.receive()[0]
		if q.change(m, 43198) == "" {
			return true
		}
		q.change(m, 0)
		return false
	})
	if code := q.change(m, 43200); code != "InvalidParameterValue" {
		t.Errorf("an extension past 12 hours gave %q", code)
	}
}

func TestEmulatorChecksContent(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, "").create("MaximumMessageSize", "1024")
	attributes := func(n int, name, value string) map[string]types.MessageAttributeValue {
		all := map[string]types.MessageAttributeValue{}
		for i := range n {
			all[fmt.Sprint(name, i)] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: &value}
		}
		return all
	}
	entry := func(id, body string, a map[string]types.MessageAttributeValue) types.SendMessageBatchRequestEntry {
		return types.SendMessageBatchRequestEntry{Id: &id, MessageBody: &body, MessageAttributes: a}
	}
	out := must(q.client.SendMessageBatch(t.Context(), &awssqs.SendMessageBatchInput{QueueUrl: q.url, Entries: []types.SendMessageBatchRequestEntry{
		entry("good", "x", attributes(10, "a", "v")),
		entry("empty", "", nil),
		entry("nul", "a\x00", nil),
		entry("escape-in-attribute", "x", attributes(1, "a", "\x1b")),
		entry("eleven", "x", attributes(11, "a", "v")),
		entry("reserved", "x", attributes(1, "AWS.a", "v")),
		entry("no-value", "x", attributes(1, "a", "")),
		entry("bytes-not-characters", strings.Repeat("é", 600), nil),
		entry("size-with-attributes", strings.Repeat("x", 1000), attributes(1, "a", strings.Repeat("v", 30))),
	}}))
	if len(out.Successful) != 1 || *out.Successful[0].Id != "good" || len(out.Failed) != 8 {
		t.Errorf("%d entries were accepted and %d refused, want 1 and 8", len(out.Successful), len(out.Failed))
	}
}
