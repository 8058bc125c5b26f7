package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// quietPolls is how many polls in a row must bring nothing to end a Browse.
	quietPolls = 2
	// maxBrowsed stays under the 120,000 messages that SQS lets be hidden at once.
	maxBrowsed = 110_000
	// handBackTime bounds the release of what was browsed.
	handBackTime = 2 * time.Minute
)

// ErrIncomplete means that [Browse] gave all that it could reach, and that the
// queue holds more. Test for it with errors.Is.
var ErrIncomplete = errors.New("some messages could not be read")

// Browse calls fn once for each message of the queue that an sqs:// URL names,
// and leaves them all there. It stops at fn's first error, and returns it.
//
// SQS's system attributes are added as properties: "sqs.SentTimestamp",
// "sqs.ApproximateReceiveCount", "sqs.DeadLetterQueueSourceArn" and the rest. A
// message that cannot be decoded comes raw, with the reason in "sqs.Fault".
//
// SQS has no way to look without receiving. The messages are hidden until Browse
// returns, and their receive counts rise by one, so a queue that has a redrive
// policy is refused. On a FIFO queue only the start of each group, at most ten
// messages, can be reached without deleting. If any are out of reach the error
// wraps [ErrIncomplete].
func Browse(ctx context.Context, rawURL string, fn func(*transport.Message) error) error {
	return readAll(ctx, rawURL, false, func(batch []*transport.Message) (err error) {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = fn(batch[i])
		}
		return err
	})
}

// Drain is [Browse] in batches, each of which it deletes once keep has returned
// nil. So it reaches all of a FIFO queue, and of a long one.
func Drain(ctx context.Context, rawURL string, keep func([]*transport.Message) error) error {
	return readAll(ctx, rawURL, true, keep)
}

func readAll(ctx context.Context, rawURL string, remove bool, fn func([]*transport.Message) error) error {
	client, cfg, err := dial(ctx, rawURL)
	if err != nil {
		return err
	}
	cfg.Wait, cfg.Visibility = cmp.Or(cfg.Wait, time.Second), cmp.Or(cfg.Visibility, 2*time.Minute)
	s, err := NewSource(ctx, client, cfg)
	if err != nil {
		return err
	}
	err = s.readAll(ctx, remove, fn)
	// The messages go back even if ctx has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handBackTime)
	defer cancel()
	return errors.Join(err, s.Close(ctx))
}

func (s *Source) readAll(ctx context.Context, remove bool, fn func([]*transport.Message) error) error {
	q := s.queue
	if q.maxReceives > 0 {
		return fmt.Errorf("sqs queue %s has a redrive policy, and reading counts as a receive: messages could pass its maxReceiveCount of %d and be moved; read its dead-letter queue, or remove the policy first", q.name, q.maxReceives)
	}
	began := time.Now()
	seen := map[string]bool{}
	for quiet := 0; quiet < quietPolls && (remove || len(seen) < maxBrowsed); quiet++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		ds, raw, err := s.receive(context.WithoutCancel(ctx), maxBatch)
		if err != nil {
			return err
		}
		var batch []*transport.Message
		for i, d := range ds {
			if seen[d.ID] {
				continue
			}
			seen[d.ID] = true
			// New traffic alone does not keep the reading going.
			if len(seen) <= q.depth || d.Timestamp.Before(began) {
				quiet = -1
			}
			for _, name := range slices.Sorted(maps.Keys(raw[i].Attributes)) {
				addProperty(&d.Message, typePrefix+name, raw[i].Attributes[name])
			}
			if d.Fault != nil {
				addProperty(&d.Message, typePrefix+"Fault", d.Fault.Error())
			}
			batch = append(batch, &d.Message)
		}
		if err := fn(batch); err != nil {
			return err
		}
		if remove {
			for _, d := range ds {
				s.Ack(d)
			}
			if err := s.Flush(ctx); err != nil {
				return err
			}
		}
	}
	after, err := describe(ctx, s.client, s.cfg.Queue)
	if err != nil {
		return err
	}
	depth := min(q.depth, after.depth)
	if remove && after.depth > 0 {
		depth = q.depth
	}
	if len(seen) >= depth {
		return nil
	}
	why := "the others are delayed, or in flight with another consumer"
	if !remove && len(seen) >= maxBrowsed {
		why = "SQS hides no more than about 120,000 at once"
	} else if !remove && q.fifo {
		why = "a FIFO queue shows only the start of each group, at most 10 messages, until those are deleted, and nothing of a group that another consumer is reading"
	}
	return fmt.Errorf("sqs queue %s: %w: read %d of about %d; %s", q.name, ErrIncomplete, len(seen), depth, why)
}
