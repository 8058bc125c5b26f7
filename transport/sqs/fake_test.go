package sqs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const latency = 10 * time.Millisecond

// fake gives each message out once and records what is done to it. A message's
// body is its handle, and its group is the body without its last character.
type fake struct {
	mu      sync.Mutex
	waiting []string
	// fail gives an entry's error code. Only "InternalError" is SQS's own fault.
	fail func(event string) string
	// changeTakes is added to the latency of a change of visibility.
	changeTakes time.Duration
	// events are like "delete a1", "hide a1 30" and "send a1", failures left out.
	events                  []string
	calls, polls, mostPolls int
}

func (f *fake) source(t *testing.T, name string) *Source {
	s := must(NewSource(t.Context(), f, SourceConfig{Queue: Queue{Name: name}, Wait: 20 * time.Second}))
	t.Cleanup(func() { check(s.Close(context.Background())) })
	return s
}

func (f *fake) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) left() (n int) {
	f.with(func() { n = len(f.waiting) })
	return n
}

func (f *fake) did(prefix string) string {
	var all []string
	f.with(func() {
		for _, event := range f.events {
			if rest, ok := strings.CutPrefix(event, prefix+" "); ok {
				all = append(all, rest)
			}
		}
	})
	return strings.Join(all, " ")
}

func (f *fake) GetQueueUrl(_ context.Context, in *awssqs.GetQueueUrlInput, _ ...func(*awssqs.Options)) (*awssqs.GetQueueUrlOutput, error) {
	return &awssqs.GetQueueUrlOutput{QueueUrl: in.QueueName}, nil
}

func (f *fake) GetQueueAttributes(context.Context, *awssqs.GetQueueAttributesInput, ...func(*awssqs.Options)) (*awssqs.GetQueueAttributesOutput, error) {
	return &awssqs.GetQueueAttributesOutput{Attributes: map[string]string{"QueueArn": "arn", "VisibilityTimeout": "30"}}, nil
}

func (f *fake) ReceiveMessage(ctx context.Context, in *awssqs.ReceiveMessageInput, _ ...func(*awssqs.Options)) (*awssqs.ReceiveMessageOutput, error) {
	f.with(func() { f.calls, f.polls, f.mostPolls = f.calls+1, f.polls+1, max(f.mostPolls, f.polls+1) })
	defer f.with(func() { f.polls-- })
	out := &awssqs.ReceiveMessageOutput{}
	end := time.Now().Add(time.Duration(in.WaitTimeSeconds) * time.Second)
	for len(out.Messages) == 0 && time.Now().Before(end) && ctx.Err() == nil {
		time.Sleep(latency)
		f.with(func() {
			n := min(int(in.MaxNumberOfMessages), len(f.waiting))
			for _, body := range f.waiting[:n] {
				out.Messages = append(out.Messages, types.Message{Body: &body, ReceiptHandle: &body, Attributes: map[string]string{"MessageGroupId": body[:len(body)-1]}})
			}
			f.waiting = f.waiting[n:]
		})
	}
	return out, ctx.Err()
}

func batch[In, Out any](f *fake, entries []In, event func(In) string, confirm func(id *string) Out) (done []Out, failed []types.BatchResultErrorEntry) {
	time.Sleep(latency)
	f.with(func() {
		f.calls++
		// SQS does not promise to work through a batch in order.
		for i, entry := range slices.Backward(entries) {
			code := ""
			if f.fail != nil {
				code = f.fail(event(entry))
			}
			if code != "" {
				failed = append(failed, types.BatchResultErrorEntry{Id: entryID(i), Code: aws.String(code), SenderFault: code != "InternalError"})
				continue
			}
			f.events, done = append(f.events, event(entry)), append(done, confirm(entryID(i)))
		}
	})
	return done, failed
}

func (f *fake) DeleteMessageBatch(_ context.Context, in *awssqs.DeleteMessageBatchInput, _ ...func(*awssqs.Options)) (*awssqs.DeleteMessageBatchOutput, error) {
	done, failed := batch(f, in.Entries,
		func(e types.DeleteMessageBatchRequestEntry) string { return "delete " + *e.ReceiptHandle },
		func(id *string) types.DeleteMessageBatchResultEntry {
			return types.DeleteMessageBatchResultEntry{Id: id}
		})
	return &awssqs.DeleteMessageBatchOutput{Successful: done, Failed: failed}, nil
}

func (f *fake) ChangeMessageVisibilityBatch(_ context.Context, in *awssqs.ChangeMessageVisibilityBatchInput, _ ...func(*awssqs.Options)) (*awssqs.ChangeMessageVisibilityBatchOutput, error) {
	if in.Entries[0].VisibilityTimeout > 0 {
		time.Sleep(f.changeTakes)
	}
	done, failed := batch(f, in.Entries,
		func(e types.ChangeMessageVisibilityBatchRequestEntry) string {
			return fmt.Sprint("hide ", *e.ReceiptHandle, " ", e.VisibilityTimeout)
		},
		func(id *string) types.ChangeMessageVisibilityBatchResultEntry {
			return types.ChangeMessageVisibilityBatchResultEntry{Id: id}
		})
	return &awssqs.ChangeMessageVisibilityBatchOutput{Successful: done, Failed: failed}, nil
}

func (f *fake) SendMessageBatch(_ context.Context, in *awssqs.SendMessageBatchInput, _ ...func(*awssqs.Options)) (*awssqs.SendMessageBatchOutput, error) {
	done, failed := batch(f, in.Entries,
		func(e types.SendMessageBatchRequestEntry) string {
			return "send " + *e.MessageGroupId + " " + *e.MessageBody + " " + *e.MessageDeduplicationId
		},
		func(id *string) types.SendMessageBatchResultEntry { return types.SendMessageBatchResultEntry{Id: id} })
	return &awssqs.SendMessageBatchOutput{Successful: done, Failed: failed}, nil
}

// failing fails the first n entries whose event starts with prefix.
func failing(prefix, code string, n int) func(string) string {
	return func(event string) string {
		if n == 0 || !strings.HasPrefix(event, prefix) {
			return ""
		}
		n--
		return code
	}
}
