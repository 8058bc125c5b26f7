package wmkafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// adapter is one subscription, on a subscriber of its own.
type adapter struct {
	config     kafka.SubscriberConfig // as the user gave it
	topic      string
	keys       keys
	subscriber *kafka.Subscriber

	subscribed chan struct{} // closed once messages is set
	messages   <-chan *message.Message

	mu     sync.RWMutex
	claims map[int32]*claim
}

var _ transport.Log = (*adapter)(nil)

func (a *adapter) Info() transport.Info { return Info(a.config.ConsumerGroup, a.topic) }

// partitionID cannot be ambiguous, because only the group may hold a slash.
func (a *adapter) partitionID(partition int32) string {
	return fmt.Sprintf("%s/%s/%d", a.config.ConsumerGroup, a.topic, partition)
}

func (a *adapter) Subscribe(ctx context.Context) (<-chan *message.Message, error) {
	messages, err := a.subscriber.Subscribe(ctx, a.topic)
	if err == nil {
		a.messages = messages
		close(a.subscribed)
	}
	return messages, err
}

func (a *adapter) claim(partition int32) *claim {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.claims[partition]
}

// Unmarshal runs on the claim's goroutine. It keeps the record, and gives the
// subscriber an empty message that serves only to be acked.
func (a *adapter) Unmarshal(raw *sarama.ConsumerMessage) (*message.Message, error) {
	c := a.claim(raw.Partition)
	if c == nil {
		return nil, errors.New("wmkafka: a record came from a partition that is not claimed")
	}
	if c.owner == nil {
		c.begin(a.partitionID(raw.Partition), raw.Offset)
	}
	r := &record{claim: c, msg: message.NewMessage("", nil)}
	r.Message, r.From, r.Receipt = fromRecord(raw), c.owner, r
	c.current.Store(r)
	return r.msg, nil
}

func (a *adapter) Deliver(msg *message.Message) *transport.Delivery {
	partition, _ := kafka.MessagePartitionFromCtx(msg.Context())
	if c := a.claim(partition); c != nil && !c.over() {
		if r := c.current.Load(); r != nil && r.msg == msg {
			return &r.Delivery
		}
	}
	msg.Ack() // Its session is over, so this commits nothing.
	return nil
}

func (*adapter) Ack(d *transport.Delivery) {
	if r, ok := d.Receipt.(*record); ok {
		r.msg.Ack()
	}
}

// Release never nacks, because the subscriber would resend the message for
// ever, whoever owns the partition. Once the session is over an ack commits
// nothing, and lets the rebalance go on.
func (*adapter) Release(d *transport.Delivery) {
	if r, ok := d.Receipt.(*record); ok {
		context.AfterFunc(r.claim.session.Context(), func() { r.msg.Ack() })
	}
}

// records returns the latest record of each claim that has had one.
func (a *adapter) records() []*record {
	a.mu.RLock()
	defer a.mu.RUnlock()
	var records []*record
	for _, partition := range slices.Sorted(maps.Keys(a.claims)) {
		if r := a.claims[partition].current.Load(); r != nil && !r.claim.over() {
			records = append(records, r)
		}
	}
	return records
}

func (a *adapter) Flush(ctx context.Context) error {
	records := a.records()
	for _, r := range records {
		if err := feed.AwaitAck(ctx, r.msg); err != nil {
			return err
		}
	}
	if len(records) == 0 {
		return nil
	}
	return wait.For(ctx, func() error {
		records[0].claim.session.Commit()
		return nil
	})
}

func (a *adapter) Close(unsubscribe func()) error {
	unsubscribe()
	return a.subscriber.Close()
}

// Committed implements [transport.Log]. It is asked seldom, so it keeps no connection.
func (a *adapter) Committed(ctx context.Context) (map[string]int64, error) {
	committed := map[string]int64{}
	if err := wait.For(ctx, func() error { return a.readCommitted(committed) }); err != nil {
		return nil, fmt.Errorf("wmkafka: read the offsets of group %q: %w", a.config.ConsumerGroup, err)
	}
	return committed, nil
}

func (a *adapter) readCommitted(into map[string]int64) error {
	config := *a.config.OverwriteSaramaConfig
	config.Metadata.Full = false
	client, err := sarama.NewClient(a.config.Brokers, &config)
	if err != nil {
		return err
	}
	defer client.Close()
	partitions, err := client.Partitions(a.topic)
	if err != nil {
		return err
	}
	admin, err := sarama.NewClusterAdminFromClient(client)
	if err != nil {
		return err
	}
	answer, err := admin.ListConsumerGroupOffsets(a.config.ConsumerGroup, map[string][]int32{a.topic: partitions})
	if err != nil {
		return err
	} else if !errors.Is(answer.Err, sarama.ErrNoError) {
		return answer.Err
	}
	for _, partition := range partitions {
		block := answer.GetBlock(a.topic, partition)
		if block == nil {
			return sarama.ErrIncompleteResponse
		} else if !errors.Is(block.Err, sarama.ErrNoError) {
			return block.Err
		}
		into[a.partitionID(partition)] = block.Offset
	}
	return nil
}

// Progress implements [transport.Log].
func (a *adapter) Progress() []transport.Progress {
	var all []transport.Progress
	for _, r := range a.records() {
		p := transport.Progress{ID: r.From.ID, Topic: a.topic, Partition: r.Partition, Offset: r.Offset}
		select {
		case <-r.msg.Acked():
			p.Offset++
		default:
		}
		if p.Lag = max(r.claim.log.HighWaterMarkOffset()-p.Offset, 0); p.Lag > 0 {
			p.Oldest = r.Timestamp
		}
		all = append(all, p)
	}
	return all
}

// Skip implements [transport.Log]. Sarama reports no stall, so there is none to skip.
func (*adapter) Skip(string, int64) {}
