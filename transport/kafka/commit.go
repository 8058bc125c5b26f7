package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/internal/wait"
)

const (
	commitInterval = 200 * time.Millisecond
	// A commit's metadata is stampPrefix and the topic's ID. Commits go by name,
	// so a late one could otherwise skip the messages of a re-created topic.
	stampPrefix = "topic-id:"
)

func stamp(id topicID) string { return stampPrefix + id.short() }

func (s *Source) commitLoop() {
	tick := time.NewTicker(commitInterval)
	defer tick.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-tick.C:
		case <-s.commitSoon:
		}
		if err := s.commit(s.ctx); err != nil {
			if !rebalancing(err) {
				s.report(err)
			}
			wait.Sleep(s.ctx, commitInterval)
		}
	}
}

// rebalancing reports whether a commit failed because the group is changing.
func rebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID)
}

// Flush implements [transport.Source]: it commits each partition's settled
// prefix. An ack behind an unsettled delivery cannot be told to Kafka.
func (s *Source) Flush(ctx context.Context) error { return s.flush(ctx, true) }

// flush retries a commit. Inside a rebalance's callback the group cannot move
// on, so there it is no use to wait for that.
func (s *Source) flush(ctx context.Context, outlastRebalance bool) error {
	for {
		err := s.commit(ctx)
		_, refused := errors.AsType[*kerr.Error](err)
		switch {
		case err == nil:
			return nil
		case rebalancing(err) && (outlastRebalance || s.isClosed()):
		case topicGone(err) || refused && !kerr.IsRetriable(err):
			return err
		}
		if !wait.Sleep(ctx, retryPause/5) {
			return fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

func (s *Source) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// commit makes one attempt. Commits do not overlap, so none undoes a later one.
func (s *Source) commit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	select {
	case s.committing <- struct{}{}:
		defer func() { <-s.committing }()
	case <-ctx.Done():
		return s.commitError(ctx.Err())
	}
	req, due := s.commitRequest()
	if len(due) == 0 {
		return nil
	}
	names := map[topicID]string{}
	for _, t := range req.Topics {
		names[t.TopicID] = t.Topic
	}
	resp, err := req.RequestWith(ctx, s.member)
	if err != nil {
		return s.commitError(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			tp := topicPartition{cmp.Or(t.Topic, names[t.TopicID]), p.Partition}
			if refusal := kerr.ErrorForCode(p.ErrorCode); refusal != nil {
				err = fmt.Errorf("topic %q: %w", tp.topic, refusal)
			} else if d, ok := due[tp]; ok {
				d.ledger.confirm(d.offset)
				delete(due, tp)
			}
		}
	}
	s.dispatch()
	if len(due) > 0 {
		return s.commitError(cmp.Or(err, errors.New("the broker left a partition out of its answer")))
	}
	return nil
}

func (s *Source) commitError(err error) error {
	return fmt.Errorf("kafka: commit for group %q: %w", s.config.Group, err)
}

type dueCommit struct {
	ledger *ledger
	offset int64
}

func (s *Source) commitRequest() (*kmsg.OffsetCommitRequest, map[topicPartition]dueCommit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member == nil {
		return nil, nil
	}
	// A lost claim is removed before the member joins again, so under the lock
	// it cannot be paired with a later generation, which the broker would accept.
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = s.config.Group
	req.MemberID, req.Generation = s.member.GroupMetadata()
	due := map[topicPartition]dueCommit{}
	index := map[string]int{}
	for tp, c := range s.claims {
		settled, _, committed := c.ledger.state()
		if c.owner == nil || c.lost || settled == committed {
			continue
		}
		if _, ok := index[tp.topic]; !ok {
			index[tp.topic] = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: tp.topic, TopicID: c.topicID})
		}
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.Metadata = tp.partition, settled, new(stamp(c.topicID))
		t := &req.Topics[index[tp.topic]]
		t.Partitions = append(t.Partitions, p)
		due[tp] = dueCommit{&c.ledger, settled}
	}
	return req, due
}

// readCommits returns the group's commit, or -1, for each partition of topics.
func (s *Source) readCommits(ctx context.Context, topics map[string]topicState) (map[topicPartition]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := kadm.NewClient(s.client).FetchOffsets(ctx, s.config.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("kafka: read the offsets of group %q: %w", s.config.Group, err)
	}
	commits := map[topicPartition]int64{}
	for topic, state := range topics {
		for partition := range state.leaders {
			tp := topicPartition{topic, partition}
			commits[tp] = unconfirmed
			o, ok := found.Lookup(topic, partition)
			if o.Err != nil {
				return nil, fmt.Errorf("kafka: read the offset of group %q for %v: %w", s.config.Group, tp, o.Err)
			}
			if ok && (o.Metadata == stamp(state.id) || !strings.HasPrefix(o.Metadata, stampPrefix)) {
				commits[tp] = o.At
			}
		}
	}
	return commits, nil
}

// Committed implements [transport.Log].
func (s *Source) Committed(ctx context.Context) (map[string]int64, error) {
	topics, err := describeAll(ctx, s.client, s.config.Topics...)
	if err != nil {
		return nil, err
	}
	commits, err := s.readCommits(ctx, topics)
	if err != nil {
		return nil, err
	}
	byID := make(map[string]int64, len(commits))
	for tp, offset := range commits {
		byID[partitionID(s.config.Group, tp, topics[tp.topic].id)] = offset
	}
	return byID, nil
}
