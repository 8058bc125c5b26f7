package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	sharedBatchBytes = 1_000_012
	leastBatchBytes  = 512
	// largestRequest is the brokers' default socket.request.max.bytes. They
	// answer a larger request by hanging up.
	largestRequest = 100 << 20
	// Upper bounds on what a batch adds to its one record, and to each header.
	recordOverhead = 128
	headerOverhead = 10
)

// SinkConfig says where a Sink writes.
type SinkConfig struct {
	// Brokers lists host:port addresses. It may be empty if kgo.SeedBrokers is given.
	Brokers []string
	// Topic need not exist yet. The sink never creates it.
	Topic string
}

// Sink writes to one topic, idempotently and confirmed by all in-sync replicas.
// It implements [transport.Sink].
type Sink struct {
	topic string
	opts  []kgo.Opt
	admin *kgo.Client

	mu        sync.Mutex
	route     *route // nil until the topic is found
	compacted bool
	closed    bool
}

var _ transport.Sink = (*Sink)(nil)

// route holds the producers for one incarnation of the topic.
//
// A broker refuses a whole batch as too large, so its verdict is about a
// message only if that went alone. Hence the second producer, which carries one
// record at a time.
type route struct {
	shared, solo *kgo.Client
	batchBytes   int
}

func (r *route) close() {
	r.shared.Close()
	r.solo.Close()
}

// NewSink connects to the brokers. opts may set up the connection, compression
// and timeouts; acks, batch size and partitioning are the sink's own.
func NewSink(ctx context.Context, config SinkConfig, opts ...kgo.Opt) (*Sink, error) {
	if err := checkTopics(config.Topic); err != nil {
		return nil, err
	}
	s := &Sink{topic: config.Topic, opts: clientOpts(config.Brokers, opts)}
	var err error
	if s.admin, err = dial(ctx, s.opts); err != nil {
		return nil, err
	}
	if _, err := s.findRoute(ctx); err != nil && !topicGone(err) {
		s.admin.Close()
		return nil, err
	}
	return s, nil
}

// Lossy says why the topic may drop a message that it has confirmed, or is
// empty. Such a topic must not be a dead-letter queue. It is empty also while
// the topic is missing, or if the user may not read its settings.
func (s *Sink) Lossy() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.compacted {
		return ""
	}
	return fmt.Sprintf("topic %q is compacted, so it keeps only the last message of each key and refuses messages without one", s.topic)
}

func (s *Sink) findRoute(ctx context.Context) (*route, error) {
	s.mu.Lock()
	r, closed := s.route, s.closed
	s.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if r != nil {
		return r, nil
	}
	if _, err := describeAll(ctx, s.admin, s.topic); err != nil {
		return nil, err
	}
	settings, err := readSettings(ctx, s.admin, s.topic)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.route == nil {
		batchBytes := max(min(cmp.Or(settings.maxBytes, sharedBatchBytes), sharedBatchBytes), leastBatchBytes)
		r = &route{batchBytes: int(batchBytes)}
		if r.shared, err = s.producer(batchBytes); err != nil {
			return nil, err
		}
		if r.solo, err = s.producer(largestRequest, kgo.MaxBufferedRecords(1)); err != nil {
			r.shared.Close()
			return nil, err
		}
		s.route, s.compacted = r, settings.compacted
	}
	return s.route, nil
}

func (s *Sink) producer(batchBytes int32, opts ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(slices.Concat(s.opts, opts, []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.RecordPartitioner(new(partitioner)),
		kgo.UnknownTopicRetries(1),
	})...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	return client, nil
}

// forget drops r, whose producers would go on asking for a deleted topic.
func (s *Sink) forget(r *route) {
	s.mu.Lock()
	current := s.route == r
	if current {
		s.route = nil
	}
	s.mu.Unlock()
	if current {
		r.close()
	}
}

// Send implements [transport.Sink]. Message.Properties are not sent.
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	errs := make([]error, len(ms))
	for done, mayReroute := 0, true; done < len(ms); {
		n, err := s.sendRun(ctx, ms[done:], errs[done:])
		if topicGone(err) && mayReroute && !slices.Contains(errs[done:done+n], nil) {
			// The topic may have been created again.
			mayReroute = false
			continue
		}
		if done += n; err != nil {
			for ; done < len(ms); done++ {
				errs[done] = err
			}
		}
	}
	return transport.NewSendError(errs)
}

// sendRun sends the first n of ms: one that is too large to share a batch, or
// all up to such a one. It returns a failure that must stop the rest.
func (s *Sink) sendRun(ctx context.Context, ms []*transport.Message, errs []error) (n int, stop error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	r, err := s.findRoute(ctx)
	if err != nil {
		return 0, err
	}
	for n < len(ms) && ms[n].Size()+recordOverhead+headerOverhead*len(ms[n].Headers) <= r.batchBytes {
		n++
	}
	if n > 0 {
		produce(ctx, r.shared, s.topic, ms[:n], errs)
	} else {
		n, errs[0] = 1, errAlone
	}

	// A message counts as sent only if no earlier one of its key must be sent
	// again, so that the last copies of a key's messages are in order.
	failed, resent := map[string]error{}, map[string]bool{}
	for i, m := range ms[:n] {
		key := string(m.Key)
		switch {
		case m.Key != nil && failed[key] != nil:
			errs[i] = failed[key]
			continue
		case errors.Is(errs[i], errAlone) || tooLarge(errs[i]) || m.Key != nil && resent[key]:
			resent[key] = true
			errs[i] = s.sendAlone(ctx, r, m)
		}
		if tooLarge(errs[i]) {
			errs[i] = fmt.Errorf("kafka: topic %q refuses a message of %d bytes (see its max.message.bytes): %w", s.topic, m.Size(), transport.ErrTooLarge)
		} else if errs[i] != nil {
			errs[i] = topicError(s.topic, errs[i])
			failed[key], stop = errs[i], cmp.Or(stop, errs[i])
		}
	}
	if slices.ContainsFunc(errs[:n], topicGone) {
		s.forget(r)
	}
	return n, stop
}

// errAlone marks a message that has yet to be sent, by itself.
var errAlone = errors.New("not sent")

func (s *Sink) sendAlone(ctx context.Context, r *route, m *transport.Message) error {
	var errs [1]error
	produce(ctx, r.solo, s.topic, []*transport.Message{m}, errs[:])
	return errs[0]
}

// Close implements [transport.Sink]. A Send that is still running fails.
func (s *Sink) Close(context.Context) error {
	s.mu.Lock()
	r, closed := s.route, s.closed
	s.route, s.closed = nil, true
	s.mu.Unlock()
	if r != nil {
		r.close()
	}
	if !closed {
		s.admin.Close()
	}
	return nil
}
