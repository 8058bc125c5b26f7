// Package sqs connects Bezoar to Amazon SQS, on standard and FIFO queues.
//
//	sqs://orders.fifo?region=eu-west-1
//
// Credentials come from the AWS SDK's usual chain. [NewSource] and [NewSink]
// take a client of your own instead. docs/sqs.md lists the URL's keys, the
// permissions needed and the form of a message on the queue.
package sqs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

const (
	// maxBatch is the most entries that any SQS call takes or returns.
	maxBatch = 10
	// maxBytes bounds one message, and one batch, with their attributes.
	maxBytes = 1 << 20
	// requestTimeout bounds a call, since the SDK sets no read timeout.
	requestTimeout = 15 * time.Second
)

// Client is the part of the AWS SDK's *sqs.Client that the driver uses.
type Client interface {
	GetQueueUrl(context.Context, *awssqs.GetQueueUrlInput, ...func(*awssqs.Options)) (*awssqs.GetQueueUrlOutput, error)
	GetQueueAttributes(context.Context, *awssqs.GetQueueAttributesInput, ...func(*awssqs.Options)) (*awssqs.GetQueueAttributesOutput, error)
	ReceiveMessage(context.Context, *awssqs.ReceiveMessageInput, ...func(*awssqs.Options)) (*awssqs.ReceiveMessageOutput, error)
	DeleteMessageBatch(context.Context, *awssqs.DeleteMessageBatchInput, ...func(*awssqs.Options)) (*awssqs.DeleteMessageBatchOutput, error)
	ChangeMessageVisibilityBatch(context.Context, *awssqs.ChangeMessageVisibilityBatchInput, ...func(*awssqs.Options)) (*awssqs.ChangeMessageVisibilityBatchOutput, error)
	SendMessageBatch(context.Context, *awssqs.SendMessageBatchInput, ...func(*awssqs.Options)) (*awssqs.SendMessageBatchOutput, error)
}

// Queue names a queue in the client's region.
type Queue struct {
	// Name is the queue's name, such as "orders" or "orders.fifo".
	Name string
	// Account is the ID of the AWS account that owns it. Empty means the caller's.
	Account string
}

var (
	queueName = regexp.MustCompile(`^([\w-]{1,80}|[\w-]{1,75}\.fifo)$`)
	accountID = regexp.MustCompile(`^\d{12}$`)
)

func (q Queue) validate() error {
	if !queueName.MatchString(q.Name) {
		return errors.New("sqs: a queue's name is 1 to 80 letters, digits, - and _, and ends in .fifo if it is a FIFO queue; give the name, not an ARN or an https URL")
	}
	if q.Account != "" && !accountID.MatchString(q.Account) {
		return errors.New("sqs: the account must be an ID of 12 digits")
	}
	return nil
}

// queue is what SQS says about a Queue.
type queue struct {
	name, url, arn string
	fifo           bool
	visibility     time.Duration
	retention      time.Duration
	maxSize        int
	// maxReceives is the redrive policy's limit, or zero.
	maxReceives int
	// depth is roughly how many messages there are, hidden ones included.
	depth int
}

func describe(ctx context.Context, client Client, name Queue) (*queue, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	in := &awssqs.GetQueueUrlInput{QueueName: &name.Name}
	if name.Account != "" {
		in.QueueOwnerAWSAccountId = &name.Account
	}
	found, err := client.GetQueueUrl(ctx, in)
	if err != nil {
		return nil, callFailed(name.Name, "GetQueueUrl", err)
	}
	out, err := client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
		QueueUrl:       found.QueueUrl,
		AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return nil, callFailed(name.Name, "GetQueueAttributes", err)
	}
	number := func(key string) int {
		n, _ := strconv.Atoi(out.Attributes[key]) // zero stands for "not given"
		return n
	}
	q := &queue{
		name:       name.Name,
		url:        aws.ToString(found.QueueUrl),
		arn:        out.Attributes["QueueArn"],
		fifo:       strings.HasSuffix(name.Name, ".fifo"),
		visibility: time.Duration(number("VisibilityTimeout")) * time.Second,
		retention:  time.Duration(number("MessageRetentionPeriod")) * time.Second,
		maxSize:    number("MaximumMessageSize"),
		depth: number("ApproximateNumberOfMessages") + number("ApproximateNumberOfMessagesNotVisible") +
			number("ApproximateNumberOfMessagesDelayed"),
	}
	if q.maxSize == 0 {
		q.maxSize = maxBytes
	}
	if text := out.Attributes["RedrivePolicy"]; text != "" {
		// SQS gives the count back as it was set: a number or a string.
		var policy struct{ MaxReceiveCount json.Number }
		if err := json.Unmarshal([]byte(text), &policy); err != nil {
			return nil, fmt.Errorf("sqs queue %s: cannot read its redrive policy: %w", q.name, err)
		}
		if q.maxReceives, err = strconv.Atoi(policy.MaxReceiveCount.String()); err != nil {
			q.maxReceives = 10 // SQS's default
		}
	}
	return q, nil
}

// callError gives SQS's error code and leaves out its text, which can quote an
// attribute's value, a group ID or a session token.
type callError struct {
	queue, action, code string
	cause               error
}

func callFailed(queue, action string, err error) error {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return &callError{queue, action, api.ErrorCode(), err}
	}
	return fmt.Errorf("sqs queue %s: %w", queue, err)
}

func (e *callError) Unwrap() error { return e.cause }

func (e *callError) Error() string {
	text := fmt.Sprintf("sqs queue %s: %s failed with %s", e.queue, e.action, e.code)
	switch {
	case isMissing(e):
		text += ": the queue does not exist in this region and account, or these credentials may not see it"
	case strings.HasPrefix(e.code, "AccessDenied"):
		text += ": these credentials need the permission sqs:" + strings.TrimSuffix(e.action, "Batch")
	case e.code == "InvalidClientTokenId", e.code == "SignatureDoesNotMatch", e.code == "InvalidSecurity",
		e.code == "UnrecognizedClientException", strings.HasPrefix(e.code, "ExpiredToken"):
		text += ": the AWS credentials are wrong or have expired"
	}
	return text
}

func isMissing(err error) bool {
	e, ok := errors.AsType[*callError](err)
	return ok && (e.code == "QueueDoesNotExist" || e.code == "AWS.SimpleQueueService.NonExistentQueue")
}

// outcome is the fate of one entry of a batch call.
type outcome struct {
	err error
	// refused means that SQS blames the entry, so that sending it again is futile.
	refused bool
}

func entryID(i int) *string { return aws.String(strconv.Itoa(i)) }

// outcomes reads a batch reply, whose failures come inside a successful call.
// Only an entry that the reply confirms counts as done.
func outcomes[T any](queue, action string, n int, confirmed []T, id func(T) *string, failed []types.BatchResultErrorEntry) []outcome {
	all := allFailed(n, &callError{queue: queue, action: action, code: "no result for the entry"})
	set := func(id *string, o outcome) {
		if i, err := strconv.Atoi(aws.ToString(id)); err == nil && 0 <= i && i < n {
			all[i] = o
		}
	}
	for _, entry := range confirmed {
		set(id(entry), outcome{})
	}
	for _, entry := range failed {
		code := aws.ToString(entry.Code)
		err := &callError{queue, action, code, &smithy.GenericAPIError{Code: code}}
		set(entry.Id, outcome{err, entry.SenderFault && !strings.Contains(code, "Throttl")})
	}
	return all
}

func allFailed(n int, err error) []outcome {
	all := make([]outcome, n)
	for i := range all {
		all[i].err = err
	}
	return all
}
