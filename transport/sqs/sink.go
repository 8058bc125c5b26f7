package sqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/cenkalti/backoff/v7"
	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	sendCalls = 8
	sendTries = 4
)

var (
	errSinkClosed = fmt.Errorf("sqs: the sink is closed: %w", transport.ErrFatal)
	errHeldBack   = errors.New("sqs: not sent, because an earlier message of its key failed")
)

// Sink sends to one queue. It implements [transport.Sink].
type Sink struct {
	client Client
	name   Queue
	// queue is nil until the queue has been found, and after a failed send.
	queue  atomic.Pointer[queue]
	closed atomic.Bool
}

var _ transport.Sink = (*Sink)(nil)

// NewSink sends through the given client. It fails if SQS cannot be reached or
// refuses the credentials. A missing queue fails each Send until it exists.
func NewSink(ctx context.Context, client Client, name Queue) (*Sink, error) {
	if err := name.validate(); err != nil {
		return nil, err
	}
	s := &Sink{client: client, name: name}
	if _, err := s.find(ctx); err != nil && !isMissing(err) {
		return nil, err
	}
	return s, nil
}

func (s *Sink) find(ctx context.Context) (*queue, error) {
	if q := s.queue.Load(); q != nil {
		return q, nil
	}
	q, err := describe(ctx, s.client, s.name)
	s.queue.Store(q)
	return q, err
}

// outgoing is one message of a Send.
type outgoing struct {
	entry types.SendMessageBatchRequestEntry
	size  int
	// err is the message's place in the result.
	err *error
}

// Send implements [transport.Sink]. On a FIFO queue, once a message has failed
// the later ones of its key are not sent.
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	if s.closed.Load() {
		return errSinkClosed
	}
	if len(ms) == 0 {
		return nil
	}
	q, err := s.find(ctx)
	if err != nil {
		return err
	}
	errs := make([]error, len(ms))
	// A line's messages go one after another, since any entry of a batch can
	// fail while the next succeeds. Lines share batches.
	var lines [][]*outgoing
	lineOf := map[string]int{}
	for i, m := range ms {
		o := &outgoing{err: &errs[i]}
		o.entry, errs[i] = encode(m, q.fifo)
		if o.size = entrySize(&o.entry); o.size > q.maxSize {
			errs[i] = fmt.Errorf("sqs queue %s: %w: it takes %d bytes there, and the queue's MaximumMessageSize is %d", q.name, transport.ErrTooLarge, o.size, q.maxSize)
		}
		group := aws.ToString(o.entry.MessageGroupId)
		if at, ok := lineOf[group]; ok && q.fifo {
			lines[at] = append(lines[at], o)
		} else {
			lineOf[group] = len(lines)
			lines = append(lines, []*outgoing{o})
		}
	}
	for len(lines) > 0 {
		s.sendHeads(ctx, q, lines)
		for i, line := range lines {
			if lines[i] = line[1:]; *line[0].err == nil {
				continue
			}
			for _, o := range lines[i] {
				if *o.err == nil {
					*o.err = errHeldBack
				}
			}
			lines[i] = nil
		}
		lines = slices.DeleteFunc(lines, func(line []*outgoing) bool { return len(line) == 0 })
	}
	if err = transport.NewSendError(errs); err != nil {
		// The queue may be gone, or have another size limit by now.
		s.queue.Store(nil)
	}
	return err
}

func (s *Sink) sendHeads(ctx context.Context, q *queue, lines [][]*outgoing) {
	var batches [][]*outgoing
	size := 0
	for _, line := range lines {
		o := line[0]
		if *o.err != nil {
			continue
		}
		if n := len(batches); n == 0 || len(batches[n-1]) == maxBatch || size+o.size > q.maxSize {
			batches, size = append(batches, nil), 0
		}
		last := &batches[len(batches)-1]
		*last, size = append(*last, o), size+o.size
	}
	var calls errgroup.Group
	calls.SetLimit(sendCalls)
	for _, batch := range batches {
		calls.Go(func() error {
			s.sendBatch(ctx, q, batch)
			return nil
		})
	}
	_ = calls.Wait() // each message has its own outcome
}

// sendBatch retries the entries that fail inside a successful call. The SDK
// retries the calls themselves.
func (s *Sink) sendBatch(ctx context.Context, q *queue, batch []*outgoing) {
	try := func() (struct{}, error) {
		results, err := s.call(ctx, q, batch)
		if err != nil {
			for _, o := range batch {
				*o.err = err
			}
			return struct{}{}, nil
		}
		var again []*outgoing
		for i, o := range batch {
			if *o.err = results[i].err; *o.err != nil && !results[i].refused {
				again, err = append(again, o), *o.err
			}
		}
		batch = again
		return struct{}{}, err
	}
	_, _ = backoff.Retry(ctx, try, backoff.WithBackOff(newBackOff()), backoff.WithMaxTries(sendTries)) // as above
}

func (s *Sink) call(ctx context.Context, q *queue, batch []*outgoing) ([]outcome, error) {
	const action = "SendMessageBatch"
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	in := &awssqs.SendMessageBatchInput{QueueUrl: &q.url}
	for i, o := range batch {
		o.entry.Id = entryID(i)
		in.Entries = append(in.Entries, o.entry)
	}
	out, err := s.client.SendMessageBatch(ctx, in)
	if err != nil {
		return nil, callFailed(q.name, action, err)
	}
	id := func(e types.SendMessageBatchResultEntry) *string { return e.Id }
	return outcomes(q.name, action, len(batch), out.Successful, id, out.Failed), nil
}

// Close implements [transport.Sink].
func (s *Sink) Close(context.Context) error {
	s.closed.Store(true)
	return nil
}
