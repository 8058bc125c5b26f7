package kafka

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

// surveyInterval is how stale leaders and lag can get when nothing is fetched.
const surveyInterval = 10 * time.Second

// surveyLoop finds each claim's leader and position, and follows the topics as
// they move, grow, expire or are replaced.
func (s *Source) surveyLoop() {
	tick := time.NewTicker(surveyInterval)
	defer tick.Stop()
	for {
		routine := false
		select {
		case <-s.ctx.Done():
			return
		case <-tick.C:
			routine = true
		case <-s.surveySoon:
		}
		if s.survey(routine) {
			s.surveySoon.Ring()
		}
		wait.Sleep(s.ctx, retryPause)
	}
}

// survey reports whether a claim is still waiting for something.
func (s *Source) survey(routine bool) (again bool) {
	ctx, cancel := context.WithTimeout(s.ctx, requestTimeout)
	topics, err := describe(ctx, s.client, s.config.Topics...)
	cancel()
	if err != nil {
		s.report(err)
		return true
	}
	s.follow(topics)

	// Only claims chosen before the questions are asked may use the answers.
	asked, fresh := s.inNeed(topics, routine)
	var tps, latest []topicPartition
	for c := range asked {
		tps = append(tps, c.topicPartition)
		if fresh && s.startsAtLatest(c.topicPartition, topics[c.topic].id) {
			latest = append(latest, c.topicPartition)
		}
	}
	// Commits come first: one read later could be past the end read earlier.
	var commits map[topicPartition]int64
	if fresh {
		commits, err = s.readCommits(s.ctx, topics)
	}
	starts, errStarts := listOffsets(s.ctx, s.client, logStart(), tps)
	stables, errStables := listOffsets(s.ctx, s.client, lastStable(), latest)
	ends, errEnds := listOffsets(s.ctx, s.client, highWatermark(), tps)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportLocked(cmp.Or(err, errStarts, errStables, errEnds))
	member := s.checkSession()
	for c, next := range asked {
		tp, id := c.topicPartition, topics[c.topic].id
		start, haveStart := starts[tp]
		end, haveEnd := ends[tp]
		commit, haveCommit := commits[tp]
		initial, haveInitial := start, true
		if s.startsAtLatest(tp, id) {
			initial, haveInitial = stables[tp]
		}
		switch {
		case c.leaving || !haveStart || !haveEnd:
		case c.owner != nil:
			s.realign(c, next, start, end)
		case member && haveCommit && haveInitial:
			s.position(c, id, commit, initial, start, end)
		}
	}
	for _, c := range s.claims {
		again = again || !c.leaving && (c.owner == nil || c.astray || c.leader.node == noLeader)
	}
	s.dispatch()
	return again
}

// follow applies what the cluster says about the topics.
func (s *Source) follow(topics map[string]topicState) {
	var replaced []string
	grown := false
	s.mu.Lock()
	for topic, state := range topics {
		if state.err != nil {
			s.reportLocked(state.err)
			continue
		}
		known := s.topics[topic]
		if state.id != known.id {
			s.reportLocked(fmt.Errorf("kafka: topic %q was deleted and created again: reading the new one from its start", topic))
			replaced = append(replaced, topic)
		}
		grown = grown || len(state.leaders) > len(known.leaders)
		s.topics[topic] = state
	}
	for _, c := range s.claims {
		state := topics[c.topic]
		if c.live() && state.err == nil && state.id != c.topicID {
			c = s.restart(c)
		}
		c.leader = leader{node: noLeader}
		if l, ok := state.leaders[c.partition]; ok {
			c.leader = l
		}
	}
	s.dispatch()
	s.mu.Unlock()

	if len(replaced) > 0 {
		s.member.PurgeTopicsFromClient(replaced...)
		s.member.AddConsumeTopics(replaced...)
	} else if grown {
		s.member.ForceMetadataRefresh()
	}
}

// inNeed returns the claims to look up, each with its next offset, and whether
// any of them has no position yet.
func (s *Source) inNeed(topics map[string]topicState, routine bool) (claims map[*claim]int64, fresh bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	claims = map[*claim]int64{}
	// A commit read while others may own the partition says nothing lasting.
	member := s.checkSession()
	for _, c := range s.claims {
		switch {
		case c.leaving || c.before != nil || c.leader.node == noLeader || topics[c.topic].err != nil:
		case c.owner == nil && member:
			claims[c], fresh = 0, true
		case c.owner != nil && (routine || c.astray):
			claims[c] = c.next
		}
	}
	return claims, fresh
}

// startsAtLatest is false for a partition made since the source was opened:
// all of its messages are new.
func (s *Source) startsAtLatest(tp topicPartition, id topicID) bool {
	_, existed := s.atOpen[tp.topic].leaders[tp.partition]
	return s.config.StartAtLatest && existed && s.atOpen[tp.topic].id == id
}

// position starts c at the group's commit, or at initial if there is none.
// From anywhere but the commit, nothing is delivered until that place has been
// committed too.
func (s *Source) position(c *claim, id topicID, commit, initial, start, end int64) {
	first := commit
	switch {
	case commit < 0:
		first = initial
	case c.rewind >= 0:
		first = max(min(commit, c.rewind), start)
	case commit < start:
		s.reportLocked(expired(c.topicPartition, commit, start))
		first = start
	case commit > end:
		s.reportLocked(fmt.Errorf("kafka: %v ends at offset %d, before the group's commit %d: reading it from its start", c.topicPartition, end, commit))
		first = start
	}
	c.topicID, c.prefix, c.next, c.end = id, idPrefix(c.topicPartition, id), first, end
	c.ledger.pass(first)
	if first != commit {
		commit = unconfirmed
		s.commitSoon.Ring()
	}
	c.ledger.confirm(commit)
	c.owner = transport.NewPartition(partitionID(s.config.Group, c.topicPartition, id))
	c.owner.Exclusive, c.owner.Epoch, c.owner.Horizon = true, int64(c.generation), min(first+s.span, end)
}

// realign compares a running claim, which was at next before start and end
// were read, with its log.
func (s *Source) realign(c *claim, next, start, end int64) {
	c.end = max(end, c.next)
	switch {
	case c.next < start && (c.astray || c.stall != nil):
		s.reportLocked(expired(c.topicPartition, c.next, start))
		c.advance(start, -1)
	case c.astray && next > end:
		s.reportLocked(fmt.Errorf("kafka: %v was truncated from offset %d to %d", c.topicPartition, next, end))
		s.restart(c)
	case c.astray:
		c.lastEpoch = -1
	}
	c.astray = false
	c.reread = c.stall != nil && !c.stall.lasting
}

func expired(tp topicPartition, from, to int64) error {
	return fmt.Errorf("kafka: %v: offsets %d to %d were deleted, by retention or by hand, before they were read: continuing at %d", tp, from, to-1, to)
}
