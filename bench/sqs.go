package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/sqs"
)

// sqsBroker is a client for the emulator that counts its requests, and the
// messages that it has deleted.
type sqsBroker struct {
	*awssqs.Client
	calls, deleted atomic.Int64
}

func openSQS(endpoint string) *sqsBroker {
	s := new(sqsBroker)
	s.Client = awssqs.New(awssqs.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint, HTTPClient: s,
		Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
	return s
}

func dialSQS(endpoint string) (broker, error) { return openSQS(endpoint), nil }

func (s *sqsBroker) Do(r *http.Request) (*http.Response, error) {
	s.calls.Add(1)
	return http.DefaultTransport.RoundTrip(r)
}

func (s *sqsBroker) DeleteMessageBatch(ctx context.Context, in *awssqs.DeleteMessageBatchInput, opts ...func(*awssqs.Options)) (*awssqs.DeleteMessageBatchOutput, error) {
	out, err := s.Client.DeleteMessageBatch(ctx, in, opts...)
	if err == nil {
		s.deleted.Add(int64(len(out.Successful)))
	}
	return out, err
}

// sqsSource counts a message once it is handled and deleted, so that every call is in the figure.
func sqsSource(ctx context.Context, j *job, m *meter) (transport.Source, error) {
	s := openSQS(j.Server)
	m.gauge.Store(&gauge{
		done: func() int64 { return min(s.deleted.Load(), m.good.Load()) },
		finish: func(context.Context) error {
			m.note("calls/message", fmt.Sprintf("%.3f", float64(s.calls.Load())/float64(j.Messages)))
			return nil
		},
	})
	return sqs.NewSource(ctx, s, sqs.SourceConfig{Queue: sqs.Queue{Name: j.Topic}})
}

func (s *sqsBroker) create(ctx context.Context, _ *job, name string) error {
	_, err := s.CreateQueue(ctx, &awssqs.CreateQueueInput{QueueName: &name})
	return err
}

func (s *sqsBroker) load(ctx context.Context, w workload, name string) error {
	sink, err := sqs.NewSink(ctx, s, sqs.Queue{Name: name})
	if err != nil {
		return err
	}
	defer sink.Close(ctx)
	var all []*transport.Message
	for m := range w.messages() {
		all = append(all, &transport.Message{Body: m.Body})
	}
	for batch := range slices.Chunk(all, 100) {
		if err := sink.Send(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

func (s *sqsBroker) depth(ctx context.Context, name string) (int64, error) {
	const attribute = types.QueueAttributeNameApproximateNumberOfMessages
	queue, err := s.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &name})
	if err != nil {
		return 0, err
	}
	out, err := s.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{QueueUrl: queue.QueueUrl, AttributeNames: []types.QueueAttributeName{attribute}})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(out.Attributes[string(attribute)], 10, 64)
}

func (s *sqsBroker) remove(ctx context.Context, name string) error {
	queue, err := s.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &name})
	if err == nil {
		_, err = s.DeleteQueue(ctx, &awssqs.DeleteQueueInput{QueueUrl: queue.QueueUrl})
	}
	return err
}

func (*sqsBroker) close() {}
