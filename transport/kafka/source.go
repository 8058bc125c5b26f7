package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// defaultSpan is how far delivery may run ahead of the confirmed commit.
	// Partition.Horizon is true only if every member uses the same span.
	defaultSpan = 100_000

	defaultSessionTimeout = 45 * time.Second
	minSessionTimeout     = 100 * time.Millisecond

	defaultBatchBytes = 128 << 20
	minBatchBytes     = 1 << 10
	maxBatchBytes     = 512 << 20

	// A failure that lasts is reported this often, so that it does not keep the
	// consumer backing off from partitions that work.
	repeatFailureAfter = 5 * time.Second
	maxFailures        = 8
)

// SourceConfig says what a Source reads.
type SourceConfig struct {
	// Brokers lists host:port addresses. It may be empty if kgo.SeedBrokers is given.
	Brokers []string
	// Topics must all exist.
	Topics []string
	// Group is the consumer group. It is required.
	Group string
	// SessionTimeout is how long a dead member keeps its partitions. Default 45 s.
	SessionTimeout time.Duration
	// StartAtLatest makes a group without a commit skip what the topics hold.
	StartAtLatest bool
	// MaxBatchBytes is the largest batch that is read, measured uncompressed. A
	// larger one stalls its partition. Default 128 MiB, at most 512 MiB.
	MaxBatchBytes int
}

// prepare fills in defaults, and returns the options of a client that reads.
func (c *SourceConfig) prepare(user []kgo.Opt) ([]kgo.Opt, error) {
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	c.SessionTimeout = cmp.Or(c.SessionTimeout, defaultSessionTimeout)
	c.MaxBatchBytes = cmp.Or(c.MaxBatchBytes, defaultBatchBytes)
	if c.SessionTimeout < minSessionTimeout {
		return nil, fmt.Errorf("kafka: the session timeout is %v: want at least %v", c.SessionTimeout, minSessionTimeout)
	}
	if c.MaxBatchBytes < minBatchBytes || c.MaxBatchBytes > maxBatchBytes {
		return nil, fmt.Errorf("kafka: MaxBatchBytes is %d: want %d to %d", c.MaxBatchBytes, minBatchBytes, maxBatchBytes)
	}
	// A response must be readable even when a batch in it is refused.
	readBytes := kgo.BrokerMaxReadBytes(2 * int32(max(c.MaxBatchBytes, defaultBatchBytes)))
	return append(clientOpts(c.Brokers, user), readBytes, kgo.MaxDecompressBatchBytes(c.MaxBatchBytes)), checkTopics(c.Topics...)
}

// Source reads topics as a member of a consumer group. It implements
// [transport.Source] and [transport.Log].
//
// franz-go keeps the group membership, but the Source makes its own fetch
// requests. That lets it bound memory, tie each record to the assignment that
// fetched it, and stop one partition at an exact offset.
type Source struct {
	config SourceConfig
	info   transport.Info
	opts   []kgo.Opt
	client *kgo.Client
	atOpen map[string]topicState
	span   int64

	ctx  context.Context // ends at Close
	stop context.CancelFunc
	work sync.WaitGroup

	wake, commitSoon, surveySoon wait.Bell
	committing                   chan struct{} // held during a commit
	closing                      sync.Once

	// Only Fetch uses these.
	decoder decoder
	current *chunk
	batch   batch

	mu        sync.Mutex
	member    *kgo.Client // nil before the first Fetch
	closed    bool
	heard     time.Time // when the coordinator last knew this member
	claims    map[topicPartition]*claim
	topics    map[string]topicState
	paused    bool
	halted    map[string]bool
	busy      map[int32]int // by broker: its request or its unread chunks
	forecasts map[int32]forecast
	ready     []*chunk
	turn      uint64
	failures  []error
	reported  map[string]time.Time
}

var (
	_ transport.Source = (*Source)(nil)
	_ transport.Log    = (*Source)(nil)
	_ transport.Reuser = (*Source)(nil)
)

// NewSource connects and checks that the topics exist. It joins the group at
// the first Fetch. opts are for the connection (TLS, SASL, hooks, a logger);
// franz-go's options for fetching and committing have no effect.
func NewSource(ctx context.Context, config SourceConfig, opts ...kgo.Opt) (*Source, error) {
	opts, err := config.prepare(opts)
	if err != nil {
		return nil, err
	}
	if config.Group == "" {
		return nil, errors.New("kafka: name a consumer group, as in kafka://localhost:9092/orders?group=billing")
	}
	client, err := dial(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &Source{
		config: config, opts: opts, client: client, span: defaultSpan,
		info: transport.Info{
			System: "kafka", Name: strings.Join(config.Topics, ","), Group: config.Group,
			Ordered: true, Sole: true, StableIDs: true, Positions: true,
		},
		wake: wait.NewBell(), commitSoon: wait.NewBell(), surveySoon: wait.NewBell(),
		committing: make(chan struct{}, 1),
		decoder:    newDecoder(client, config.MaxBatchBytes),
		claims:     map[topicPartition]*claim{},
		busy:       map[int32]int{},
		forecasts:  map[int32]forecast{},
		reported:   map[string]time.Time{},
	}
	if err := s.inspect(ctx); err != nil {
		client.Close()
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

func (s *Source) inspect(ctx context.Context) (err error) {
	group, _ := s.client.OptValue(kgo.ConsumerGroup).(string)
	serverSide, _ := s.client.OptValue(kgo.ServerSideBalancer).(bool)
	if group != "" || serverSide || len(s.client.GetConsumeTopics()) > 0 {
		return errors.New("kafka: the source manages its group and topics: leave out kgo.ConsumerGroup, kgo.ConsumeTopics and kgo.ServerSideBalancer")
	}
	if s.atOpen, err = describeAll(ctx, s.client, s.config.Topics...); err != nil {
		return err
	}
	s.topics = maps.Clone(s.atOpen)
	for _, topic := range s.config.Topics {
		settings, err := readSettings(ctx, s.client, topic)
		if err != nil {
			return err
		}
		if d := settings.retention; d > 0 {
			s.info.Retention = min(d, cmp.Or(s.info.Retention, d))
		}
	}
	return nil
}

// Info implements [transport.Source].
func (s *Source) Info() transport.Info { return s.info }

// Ack implements [transport.Source].
func (s *Source) Ack(d *transport.Delivery) {
	if r, ok := d.Receipt.(*receipt); ok && r.ledger.ack(r) >= s.span/8 {
		s.commitSoon.Ring()
	}
}

// Reuse implements [transport.Reuser].
func (*Source) Reuse(d *transport.Delivery) {
	if r, ok := d.Receipt.(*receipt); ok {
		spareReceipts.Put(r)
	}
}

// Release implements [transport.Source]. The delivery stays unsettled, so no
// commit passes it.
func (s *Source) Release(*transport.Delivery) {}

// SetIntake implements [transport.Source].
func (s *Source) SetIntake(in transport.Intake) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused, s.halted = in.Paused, map[string]bool{}
	for _, id := range in.Halted {
		s.halted[id] = true
	}
	s.dispatch()
	s.wake.Ring()
}

// Progress implements [transport.Log].
func (s *Source) Progress() []transport.Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []transport.Progress
	for _, c := range s.claims {
		if !c.live() {
			continue
		}
		settled, oldest, _ := c.ledger.state()
		p := transport.Progress{ID: c.owner.ID, Topic: c.topic, Partition: c.partition, Offset: settled, Lag: max(c.end-settled, 0)}
		if p.Lag > 0 {
			p.Oldest = oldest
		}
		if c.stall != nil {
			p.Stall, p.StallOffset = c.stall.reason, c.next
		}
		all = append(all, p)
	}
	slices.SortFunc(all, func(a, b transport.Progress) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return all
}

// Skip implements [transport.Log].
func (s *Source) Skip(partitionID string, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.claims {
		if c.live() && c.owner.ID == partitionID && c.stall != nil && c.next == offset {
			c.advance(c.stall.resume, -1)
			s.dispatch()
		}
	}
}

// Close implements [transport.Source]: it commits and leaves the group.
func (s *Source) Close(ctx context.Context) (err error) {
	s.closing.Do(func() {
		s.mu.Lock()
		s.closed = true
		member, owned := s.member, slices.Collect(maps.Keys(s.claims))
		s.mu.Unlock()
		s.wake.Ring()
		if member != nil {
			err = s.handOver(ctx, owned, true)
			leave, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			// If this fails, the session timeout removes the member.
			_ = member.LeaveGroupContext(leave)
		}
		s.stop()
		if member != nil {
			member.Close()
		}
		s.client.Close()
		s.work.Wait()
	})
	return err
}

// report queues a failure for Fetch to return.
func (s *Source) report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportLocked(err)
}

func (s *Source) reportLocked(err error) {
	if err == nil || len(s.failures) >= maxFailures {
		return
	}
	maps.DeleteFunc(s.reported, func(_ string, at time.Time) bool { return time.Since(at) > repeatFailureAfter })
	if _, recent := s.reported[err.Error()]; !recent {
		s.reported[err.Error()] = time.Now()
		s.failures = append(s.failures, err)
		s.wake.Ring()
	}
}
