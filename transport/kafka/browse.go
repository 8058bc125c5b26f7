package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

// browseTries is how many fetches in a row may bring nothing.
const browseTries = 20

type browser struct {
	client  *kgo.Client
	decoder decoder
	visit   func(*transport.Message) error
}

func browse(ctx context.Context, config SourceConfig, opts []kgo.Opt, visit func(*transport.Message) error) error {
	opts, err := config.prepare(opts)
	if err != nil {
		return err
	}
	client, err := dial(ctx, opts)
	if err != nil {
		return err
	}
	defer client.Close()
	topics, err := describeAll(ctx, client, config.Topics...)
	if err != nil {
		return err
	}
	var tps []topicPartition
	for _, topic := range config.Topics {
		for _, partition := range slices.Sorted(maps.Keys(topics[topic].leaders)) {
			tps = append(tps, topicPartition{topic, partition})
		}
	}
	starts, errStarts := listOffsets(ctx, client, logStart(), tps)
	ends, errEnds := listOffsets(ctx, client, lastStable(), tps)
	if err := errors.Join(errStarts, errEnds); err != nil {
		return err
	}
	b := browser{client, newDecoder(client, config.MaxBatchBytes), visit}
	for _, tp := range tps {
		state := topics[tp.topic]
		c := cursor{topicPartition: tp, topicID: state.id, leader: state.leaders[tp.partition], next: starts[tp], lastEpoch: -1}
		if err := b.partition(ctx, &c, ends[tp]); err != nil {
			return err
		}
	}
	return nil
}

func (b browser) partition(ctx context.Context, c *cursor, end int64) error {
	for tries := 0; c.next < end; {
		from := c.next
		log, failure := b.fetch(ctx, c)
		if err := b.read(ctx, c, &log, end); err != nil {
			return err
		}
		if c.next > from {
			tries = 0
			continue
		}
		if tries++; tries == browseTries {
			if failure == nil {
				failure = errors.New("the broker returns no data")
			}
			return fmt.Errorf("kafka: read %v at offset %d: %w", c.topicPartition, c.next, failure)
		}
		if !wait.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
		if topics, err := describeAll(ctx, b.client, c.topic); err == nil {
			c.leader = topics[c.topic].leaders[c.partition]
		}
	}
	return nil
}

func (b browser) fetch(ctx context.Context, c *cursor) (rawLog, error) {
	answers, err := fetchFrom(ctx, b.client, c.leader.node, fetchRequest([]cursor{*c}, partitionBytes, idleWait))
	answer := answers[c.topicPartition]
	if answer == nil {
		return rawLog{}, err
	}
	return newRawLog(answer), kerr.ErrorForCode(answer.ErrorCode)
}

func (b browser) read(ctx context.Context, c *cursor, log *rawLog, end int64) error {
	prefix := idPrefix(c.topicPartition, c.topicID)
	for c.next < end && log.batchSize() > 0 {
		decoded, stalled := b.decoder.decode(log, c.next)
		if stalled != nil {
			return fmt.Errorf("kafka: read %v at offset %d: %s", c.topicPartition, c.next, stalled.reason)
		}
		for _, r := range decoded.records {
			if r.Offset >= end {
				break
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			m := new(transport.Message)
			new(storage).fill(m, r, c.topicPartition, prefix)
			if err := b.visit(m); err != nil {
				return err
			}
		}
		c.next = decoded.end
	}
	return nil
}
