package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	requestTimeout = 10 * time.Second
	retryPause     = 250 * time.Millisecond
	noLeader       = -1
)

var (
	errClosed = fmt.Errorf("kafka: closed: %w", transport.ErrFatal)
	topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)
)

type topicPartition struct {
	topic     string
	partition int32
}

func (tp topicPartition) String() string {
	return fmt.Sprintf("topic %q partition %d", tp.topic, tp.partition)
}

func checkTopics(topics ...string) error {
	if len(topics) == 0 {
		return errors.New("kafka: name a topic, as in kafka://localhost:9092/orders")
	}
	for _, topic := range topics {
		if !topicName.MatchString(topic) {
			return fmt.Errorf("kafka: %q is not a topic name: use up to 249 letters, digits, dots, dashes and underscores", topic)
		}
	}
	return nil
}

// clientOpts puts the user's options after the defaults, so that they win.
func clientOpts(brokers []string, user []kgo.Opt) []kgo.Opt {
	opts := []kgo.Opt{
		kgo.ClientID("bezoar"),
		kgo.RetryTimeout(requestTimeout / 2),
		kgo.MetadataMinAge(retryPause),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordDeliveryTimeout(3 * requestTimeout),
	}
	if len(brokers) > 0 {
		opts = append(opts, kgo.SeedBrokers(brokers...))
	}
	return slices.Concat(opts, user)
}

// dial returns a client that has reached a broker and signed in.
func dial(ctx context.Context, opts []kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err = client.Ping(ctx); err == nil {
		return client, nil
	}
	seeds, _ := client.OptValue(kgo.SeedBrokers).([]string)
	client.Close()
	where := strings.Join(seeds, ",")
	if errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism) {
		return nil, fmt.Errorf("kafka: %s refused the credentials or the SASL mechanism: %w", where, err)
	}
	return nil, fmt.Errorf("kafka: cannot connect to %s (check the address, TLS and SASL credentials): %w", where, err)
}

// leader is the broker that serves a partition.
type leader struct{ node, epoch int32 }

// topicState is what the cluster says about a topic.
type topicState struct {
	id      topicID
	leaders map[int32]leader
	err     error
}

// describe asks the cluster, never a cache, and creates no topic. Every topic
// is in the result.
func describe(ctx context.Context, client *kgo.Client, topics ...string) (map[string]topicState, error) {
	req := kmsg.NewPtrMetadataRequest()
	states := map[string]topicState{}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
		states[topic] = topicState{err: topicError(topic, kerr.UnknownTopicOrPartition)}
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("kafka: look up topics: %w", err)
	}
	for _, t := range resp.Topics {
		if t.Topic == nil {
			continue
		}
		state := topicState{id: t.TopicID, leaders: map[int32]leader{}, err: topicError(*t.Topic, kerr.ErrorForCode(t.ErrorCode))}
		for _, p := range t.Partitions {
			state.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch}
		}
		states[*t.Topic] = state
	}
	return states, nil
}

// describeAll is describe for callers that need every topic to exist.
func describeAll(ctx context.Context, client *kgo.Client, topics ...string) (map[string]topicState, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	states, err := describe(ctx, client, topics...)
	for _, topic := range topics {
		err = errors.Join(err, states[topic].err)
	}
	return states, err
}

func topicGone(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID)
}

func topicError(topic string, err error) error {
	switch {
	case err == nil:
		return nil
	case topicGone(err):
		return fmt.Errorf("kafka: topic %q does not exist: %w", topic, err)
	}
	return fmt.Errorf("kafka: topic %q: %w", topic, err)
}

// topicSettings holds a topic's configuration. A field is zero if the user may
// not read it.
type topicSettings struct {
	retention time.Duration
	maxBytes  int32
	compacted bool
}

func readSettings(ctx context.Context, client *kgo.Client, topic string) (topicSettings, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resources, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic)
	if _, denied := errors.AsType[*kadm.AuthError](err); err != nil && !denied {
		return topicSettings{}, fmt.Errorf("kafka: read the settings of topic %q: %w", topic, err)
	}
	values := map[string]string{}
	for _, resource := range resources {
		for _, c := range resource.Configs {
			values[c.Key] = c.MaybeValue()
		}
	}
	policy := values["cleanup.policy"]
	settings := topicSettings{compacted: strings.Contains(policy, "compact")}
	if n, err := strconv.ParseInt(values["max.message.bytes"], 10, 32); err == nil {
		settings.maxBytes = int32(n)
	}
	// A retention too long for a Duration is as good as none.
	if d, err := time.ParseDuration(values["retention.ms"] + "ms"); err == nil && d > 0 && policy != "compact" {
		settings.retention = d
	}
	return settings, nil
}

// edge is a place in a log that a broker can be asked for.
type edge struct {
	timestamp int64
	isolation int8
}

const readCommitted = 1

func logStart() edge      { return edge{timestamp: -2} }
func highWatermark() edge { return edge{timestamp: -1} }
func lastStable() edge    { return edge{timestamp: -1, isolation: readCommitted} }

// listOffsets returns the offsets that it could get, and the first failure.
func listOffsets(ctx context.Context, client *kgo.Client, at edge, tps []topicPartition) (map[topicPartition]int64, error) {
	if len(tps) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, tp := range tps {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = tp.partition, at.timestamp
		byTopic[tp.topic] = append(byTopic[tp.topic], p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = at.isolation
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	offsets := map[topicPartition]int64{}
	resp, failure := req.RequestWith(ctx, client)
	if resp != nil {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err == nil && p.Offset >= 0 {
					offsets[topicPartition{t.Topic, p.Partition}] = p.Offset
				} else if failure == nil {
					failure = err
				}
			}
		}
	}
	if failure != nil {
		return offsets, fmt.Errorf("kafka: list offsets: %w", failure)
	}
	return offsets, nil
}
