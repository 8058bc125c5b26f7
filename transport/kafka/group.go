package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	rebalanceTimeout = 60 * time.Second
	// handOverWait and a commit must fit well inside rebalanceTimeout.
	handOverWait = 20 * time.Second
)

func (s *Source) heartbeatInterval() time.Duration {
	return min(s.config.SessionTimeout/6, 3*time.Second)
}

// join starts the membership and the background work. The caller holds s.mu.
func (s *Source) join() error {
	member, err := kgo.NewClient(slices.Concat(s.opts, []kgo.Opt{
		kgo.WithContext(s.ctx),
		kgo.ConsumerGroup(s.config.Group),
		kgo.ConsumeTopics(s.config.Topics...),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(s.config.SessionTimeout),
		kgo.HeartbeatInterval(s.heartbeatInterval()),
		kgo.RebalanceTimeout(rebalanceTimeout),
		kgo.OnPartitionsAssigned(s.assigned),
		kgo.OnPartitionsRevoked(func(ctx context.Context, _ *kgo.Client, m map[string][]int32) {
			s.report(s.handOver(ctx, flatten(m), true))
		}),
		kgo.OnPartitionsLost(func(ctx context.Context, _ *kgo.Client, m map[string][]int32) {
			s.report(s.handOver(ctx, flatten(m), false))
		}),
		// With no offsets, this client fetches nothing.
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
	})...)
	if err != nil {
		return fmt.Errorf("kafka: join group %q: %w: %w", s.config.Group, err, transport.ErrFatal)
	}
	s.member = member
	for _, loop := range []func(){s.relayGroupErrors, s.heartbeatLoop, s.watchSession, s.surveyLoop, s.commitLoop} {
		s.work.Go(loop)
	}
	return nil
}

func flatten(m map[string][]int32) []topicPartition {
	var tps []topicPartition
	for topic, partitions := range m {
		for _, p := range partitions {
			tps = append(tps, topicPartition{topic, p})
		}
	}
	return tps
}

func (s *Source) relayGroupErrors() {
	for {
		fetches := s.member.PollFetches(s.ctx)
		if s.ctx.Err() != nil || fetches.IsClientClosed() {
			return
		}
		fetches.EachError(func(_ string, _ int32, err error) {
			if errors.Is(err, kerr.InvalidSessionTimeout) {
				err = fmt.Errorf("the brokers do not allow a session timeout of %v: %w: %w", s.config.SessionTimeout, err, transport.ErrFatal)
			}
			s.report(fmt.Errorf("kafka: group %q: %w", s.config.Group, err))
		})
	}
}

func (s *Source) assigned(_ context.Context, member *kgo.Client, m map[string][]int32) {
	_, generation := member.GroupMetadata()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.checkSession()
	s.heard = time.Now()
	for _, tp := range flatten(m) {
		if c := s.claims[tp]; c != nil {
			s.restart(c).generation = generation
		} else {
			s.claims[tp] = newClaim(tp, generation)
		}
	}
	s.surveySoon.Ring()
}

// handOver ends the claims on tps. It waits for the consumer to let go of
// them, so that the next owner does not run a key that is still running here.
func (s *Source) handOver(ctx context.Context, tps []topicPartition, commit bool) (err error) {
	var periods []*transport.Partition
	s.mu.Lock()
	for _, tp := range tps {
		if c := s.claims[tp]; c != nil {
			c.revoke()
			c.lost = c.lost || !commit
			periods = append(periods, c.owner, c.before)
		}
	}
	s.mu.Unlock()
	if len(periods) == 0 {
		return nil
	}

	// A handler that hangs must not use up the time for the commit.
	patience := handOverWait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	awaitIdle(ctx, patience, periods...)
	if commit {
		flush, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err = s.flush(flush, false)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tp := range tps {
		delete(s.claims, tp)
	}
	// A waiting Fetch drops what was fetched for the claims.
	s.wake.Ring()
	return err
}

func awaitIdle(ctx context.Context, patience time.Duration, periods ...*transport.Partition) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, p := range periods {
		if p != nil && p.Wait(ctx) != nil {
			return
		}
	}
}

// restart ends c without a commit, and returns a new claim on its partition,
// which finds its position afresh. The caller holds s.mu.
func (s *Source) restart(c *claim) *claim {
	if c.owner == nil {
		return c
	}
	c.revoke()
	fresh := newClaim(c.topicPartition, c.generation)
	fresh.before = c.owner
	s.claims[c.topicPartition] = fresh
	if !s.closed {
		s.work.Go(func() {
			awaitIdle(s.ctx, handOverWait, c.owner)
			s.mu.Lock()
			defer s.mu.Unlock()
			fresh.before = nil
			s.surveySoon.Ring()
		})
	}
	return fresh
}

// heartbeatLoop renews s.heard. franz-go sends heartbeats too, but does not
// say when one has succeeded.
func (s *Source) heartbeatLoop() {
	for wait.Sleep(s.ctx, s.heartbeatInterval()) {
		req := kmsg.NewPtrHeartbeatRequest()
		req.Group = s.config.Group
		if req.MemberID, req.Generation = s.member.GroupMetadata(); req.Generation < 0 {
			continue
		}
		sent := time.Now()
		ctx, cancel := context.WithTimeout(s.ctx, s.config.SessionTimeout)
		resp, err := req.RequestWith(ctx, s.member)
		cancel()
		if err != nil || resp.ErrorCode != 0 && resp.ErrorCode != kerr.RebalanceInProgress.Code {
			continue
		}
		s.mu.Lock()
		if !s.checkSession() {
			s.surveySoon.Ring()
		}
		if sent.After(s.heard) {
			s.heard = sent
		}
		s.mu.Unlock()
	}
}

func (s *Source) watchSession() {
	for next := time.Duration(0); wait.Sleep(s.ctx, next); {
		s.mu.Lock()
		if next = s.heartbeatInterval(); s.checkSession() {
			next = s.config.SessionTimeout - time.Since(s.heard)
		}
		s.mu.Unlock()
	}
}

// checkSession reports whether the coordinator must still count this process
// as a member. If not, others may own its partitions, so it ends every claim.
// The caller holds s.mu.
func (s *Source) checkSession() bool {
	if time.Since(s.heard) < s.config.SessionTimeout {
		return true
	}
	for _, c := range s.claims {
		if c.live() {
			s.restart(c)
			s.reportLocked(fmt.Errorf("kafka: no word from the coordinator of group %q for %v: its partitions are given up", s.config.Group, s.config.SessionTimeout))
		}
	}
	return false
}
