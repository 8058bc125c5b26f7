package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	anyPartition = -1
	// keylessRun messages without a key go to one partition, to share a batch.
	keylessRun = 64
)

// produce sends ms and writes each outcome to errs. It returns when ctx ends,
// whatever the client is doing, so the client gets copies.
func produce(ctx context.Context, client *kgo.Client, topic string, ms []*transport.Message, errs []error) {
	type outcome struct {
		index int
		err   error
	}
	outcomes := make(chan outcome, len(ms))
	for i, m := range ms {
		client.Produce(ctx, record(m, topic), func(_ *kgo.Record, err error) { outcomes <- outcome{i, err} })
	}
	answered := make([]bool, len(ms))
	for range ms {
		select {
		case o := <-outcomes:
			answered[o.index], errs[o.index] = true, o.err
			// A record fails with a cancelled one that it waited behind, and is sent again.
			if ctx.Err() == nil && (errors.Is(o.err, context.Canceled) || errors.Is(o.err, context.DeadlineExceeded)) {
				errs[o.index] = errAlone
			}
		case <-ctx.Done():
			for i := range ms {
				if !answered[i] {
					errs[i] = fmt.Errorf("not confirmed: %w", ctx.Err())
				}
			}
			return
		}
	}
}

func record(m *transport.Message, topic string) *kgo.Record {
	c := m.Clone()
	r := &kgo.Record{Topic: topic, Key: c.Key, Value: c.Body, Partition: anyPartition}
	// Other clients hash keys differently, so the key alone may lead elsewhere.
	if m.Positioned && m.Topic == topic {
		r.Partition = m.Partition
	}
	r.Headers = make([]kgo.RecordHeader, len(c.Headers))
	for i, h := range c.Headers {
		r.Headers[i] = kgo.RecordHeader{Key: h.Key, Value: h.Value}
	}
	return r
}

func tooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

// partitioner uses a record's own partition if the topic has it, and otherwise
// hashes the key with murmur2, as the Java client does.
type partitioner struct {
	byKey   kgo.TopicPartitioner
	keyless int
}

func (*partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return &partitioner{byKey: kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func (*partitioner) RequiresConsistency(r *kgo.Record) bool {
	return r.Key != nil || r.Partition != anyPartition
}

func (p *partitioner) Partition(r *kgo.Record, n int) int {
	switch {
	case r.Partition >= 0 && int(r.Partition) < n:
		return int(r.Partition)
	case r.Key != nil:
		return p.byKey.Partition(r, n)
	}
	p.keyless = (p.keyless + 1) % (keylessRun * n)
	return p.keyless / keylessRun
}
