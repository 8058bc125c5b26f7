package sqs

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	maxPollers = 64
	// holdTime leaves an hour of SQS's twelve for the wait before a Fetch.
	holdTime = 11 * time.Hour
	// maxWithheld is how long a pause keeps a received message from Fetch.
	maxWithheld = 30 * time.Minute
)

var errSourceClosed = fmt.Errorf("sqs: the source is closed: %w", transport.ErrFatal)

// SourceConfig configures a [Source]. Only the queue's name is required.
type SourceConfig struct {
	Queue Queue
	// Visibility is how long the messages of a dead process stay hidden, in whole
	// seconds up to 12 hours. It does not limit a handler: the source extends it.
	// Zero means the queue's own timeout, or 30 seconds if that is zero.
	Visibility time.Duration
	// Wait is the length of a long poll, in whole seconds up to 20. A poll cannot
	// be withdrawn safely, so a pause or Close takes this long. Zero means 2.
	Wait time.Duration
	// Pollers is the most polls at once, up to 64. The source holds at most ten
	// times as many messages that Fetch has not returned. Zero means 8.
	Pollers int
	// UnwrapSNS takes the body and headers from inside an SNS notification.
	UnwrapSNS bool
}

func (c SourceConfig) validate() error {
	switch {
	case c.Visibility < 0 || c.Visibility > 12*time.Hour || c.Visibility%time.Second != 0:
		return fmt.Errorf("sqs: visibility is %v: want whole seconds from 1s to 12h", c.Visibility)
	case c.Wait < 0 || c.Wait > 20*time.Second || c.Wait%time.Second != 0:
		return fmt.Errorf("sqs: wait is %v: want whole seconds from 1s to 20s", c.Wait)
	case c.Pollers < 0 || c.Pollers > maxPollers:
		return fmt.Errorf("sqs: pollers is %d: want 1 to %d", c.Pollers, maxPollers)
	}
	return c.Queue.validate()
}

// Source reads one queue. It implements [transport.Source].
type Source struct {
	client Client
	queue  *queue
	cfg    SourceConfig
	keeper *keeper

	pollCtx   context.Context
	stopPolls context.CancelFunc
	polling   sync.WaitGroup
	wake      wait.Bell
	closeOnce sync.Once

	// mu is taken before keeper.mu.
	mu sync.Mutex
	// ready is what has been received and not fetched.
	ready []*transport.Delivery
	// polls are in flight; width is how many the queue's backlog can feed.
	polls, width   int
	paused, single bool
	closed         bool
	// failure is the latest that Fetch has not returned.
	failure error
}

var _ transport.Source = (*Source)(nil)

// NewSource reads through the given client, whose HTTP timeout, if it has one,
// must exceed cfg.Wait. The queue's settings are read once, here.
func NewSource(ctx context.Context, client Client, cfg SourceConfig) (*Source, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	q, err := describe(ctx, client, cfg.Queue)
	if err != nil {
		return nil, err
	}
	cfg.Visibility = cmp.Or(cfg.Visibility, q.visibility, 30*time.Second)
	cfg.Wait, cfg.Pollers = cmp.Or(cfg.Wait, 2*time.Second), cmp.Or(cfg.Pollers, 8)
	s := &Source{client: client, queue: q, cfg: cfg, width: 1, wake: wait.NewBell()}
	s.pollCtx, s.stopPolls = context.WithCancel(context.Background())
	s.keeper = newKeeper(client, q, cfg.Visibility, func(err error) {
		s.update(func() { s.failure = cmp.Or(err, s.failure) })
	})
	return s, nil
}

// Info implements [transport.Source].
func (s *Source) Info() transport.Info {
	return transport.Info{
		System:           "sqs",
		Name:             s.queue.name,
		Ordered:          s.queue.fifo,
		StableIDs:        true,
		CountsDeliveries: true,
		DeliveryLimit:    s.queue.maxReceives,
		HoldTime:         holdTime,
		Lapse:            s.cfg.Visibility,
		Retention:        s.queue.retention,
	}
}

func leaseOf(d *transport.Delivery) *lease { return d.Receipt.(*lease) }

// update changes the source's state, and tells the keeper and a waiting Fetch.
func (s *Source) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.dropRevoked()
	s.keeper.update(func() {
		s.keeper.eager = s.single || s.closed
		s.keeper.keepHidden = (s.paused || s.closed) && s.polls > 0
	})
	s.wake.Ring()
}

func (s *Source) dropRevoked() {
	s.ready = slices.DeleteFunc(s.ready, func(d *transport.Delivery) bool {
		if !d.From.Revoked() {
			return false
		}
		s.Release(d)
		return true
	})
}

// Fetch implements [transport.Source].
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if ds, err := s.take(max(limit, 1)); len(ds) > 0 || err != nil {
			return ds, err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// take returns what is ready, or else starts polls. So polls start only while a
// Fetch waits, and a consumer that is full takes nothing from the others.
func (s *Source) take(limit int) ([]*transport.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errSourceClosed
	}
	if err := s.failure; err != nil {
		s.failure = nil
		return nil, err
	}
	s.dropRevoked()
	size := maxBatch
	if s.single {
		limit, size = 1, 1
	}
	if s.paused && !slices.ContainsFunc(s.ready, s.urgent) {
		return nil, nil
	}
	n := 0
	for n < min(limit, len(s.ready)) && !leaseOf(s.ready[n]).unproven.Load() {
		n++
	}
	if len(s.ready) > 0 {
		ds := slices.Clone(s.ready[:n])
		s.ready = slices.Delete(s.ready, 0, n)
		return ds, nil
	}
	// The next message may kill the process, and a delete that died with it would
	// count against a message that had succeeded.
	if s.single && s.keeper.deleting() {
		return nil, nil
	}
	for ; s.polls < min(s.width, (limit-1)/maxBatch+1); s.polls++ {
		s.polling.Go(func() { s.poll(size) })
	}
	return nil, nil
}

// urgent reports whether d must reach the consumer in spite of a pause, so that
// it can be moved to the store before SQS takes it away.
func (s *Source) urgent(d *transport.Delivery) bool {
	return s.queue.maxReceives > 0 && d.Count >= s.queue.maxReceives || time.Since(leaseOf(d).polled) > maxWithheld
}

// poll does not use a Fetch's context: SQS may already have hidden, and counted,
// the messages of a poll that is cancelled.
func (s *Source) poll(size int) {
	ds, _, err := s.receive(s.pollCtx, size)
	s.update(func() {
		s.polls--
		s.ready = append(s.ready, ds...)
		s.failure = cmp.Or(err, s.failure)
		switch {
		case len(ds) == 0:
			s.width = 1
		case len(ds) == maxBatch:
			s.width = min(2*s.width, s.cfg.Pollers)
		case len(ds) < maxBatch/2:
			s.width = max(s.width-1, 1)
		}
	})
}

// receive makes one long poll, and returns its deliveries and their raw forms.
func (s *Source) receive(ctx context.Context, size int) ([]*transport.Delivery, []types.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Wait+requestTimeout)
	defer cancel()
	in := &awssqs.ReceiveMessageInput{
		QueueUrl:                    &s.queue.url,
		MaxNumberOfMessages:         int32(size),
		WaitTimeSeconds:             int32(s.cfg.Wait / time.Second),
		VisibilityTimeout:           int32(s.cfg.Visibility / time.Second),
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	}
	if s.queue.fifo {
		// If the reply is lost, the SDK's retry gets the same messages.
		in.ReceiveRequestAttemptId = aws.String(rand.Text())
	}
	polled := time.Now()
	// The SDK's own check fails the whole receive for one bad body.
	out, err := s.client.ReceiveMessage(ctx, in, func(o *awssqs.Options) { o.DisableMessageChecksumValidation = true })
	if err != nil {
		return nil, nil, callFailed(s.queue.name, "ReceiveMessage", err)
	}
	ds := make([]*transport.Delivery, len(out.Messages))
	for i, l := range s.keeper.add(out.Messages, polled) {
		ds[i] = decode(s.queue, &out.Messages[i], s.cfg.UnwrapSNS)
		ds[i].From, ds[i].Receipt = l.part, l
	}
	return ds, out.Messages, nil
}

// Ack implements [transport.Source]. On a FIFO queue the message is deleted only
// after the earlier ones of its group, and comes again if one of those does.
func (s *Source) Ack(d *transport.Delivery) { s.keeper.settle(leaseOf(d), acked) }

// Release implements [transport.Source].
func (s *Source) Release(d *transport.Delivery) { s.keeper.settle(leaseOf(d), released) }

// Flush implements [transport.Source]. It does not wait for an ack that has
// been given up as unsafe.
func (s *Source) Flush(ctx context.Context) error { return s.keeper.flush(ctx) }

// SetIntake implements [transport.Source]. What a poll that is already open
// brings during a pause is kept hidden until the pause ends.
func (s *Source) SetIntake(in transport.Intake) {
	s.update(func() {
		s.paused, s.single = in.Paused || slices.Contains(in.Halted, s.queue.arn), in.Single
	})
}

// Close implements [transport.Source]. It waits for open polls, so that their
// messages are handed back too.
func (s *Source) Close(ctx context.Context) error {
	var err error
	s.closeOnce.Do(func() {
		s.update(func() { s.closed = true })
		// Half of the time is kept for deletes and releases.
		if deadline, ok := ctx.Deadline(); ok {
			defer time.AfterFunc(time.Until(deadline)/2, s.stopPolls).Stop()
		}
		defer context.AfterFunc(ctx, s.stopPolls)()
		s.polling.Wait()
		s.stopPolls()
		err = s.keeper.close(ctx)
	})
	return err
}
