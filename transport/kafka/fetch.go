package kafka

import (
	"cmp"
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
	// The brokers' responses share fetchBytes, and as much again is read ahead. A
	// larger batch still arrives, once its partition is first in a request.
	fetchBytes     = 6 << 20
	partitionBytes = 1 << 20
	// parcelBytes is where one Fetch stops.
	parcelBytes = 1 << 20

	// A request returns as soon as there is data. These only bound how long a
	// partition that was left out of it waits for the next.
	idleWait  = 500 * time.Millisecond
	shortWait = 50 * time.Millisecond
)

// chunk is one partition's part of a response.
type chunk struct {
	claim *claim
	node  int32
	log   rawLog
	// next is where the chunk continues. If the claim moves, the chunk is stale.
	next int64
}

// dispatch sends a request to each idle broker that has something to give.
func (s *Source) dispatch() {
	if s.paused || s.closed {
		return
	}
	wanted := map[int32][]*claim{}
	brokers := map[int32]bool{}
	maxWait := idleWait
	for _, c := range s.claims {
		node := c.leader.node
		brokers[node] = true
		switch {
		case s.busy[node] > 0 || !s.flowing(c) || c.fetching || c.astray || node == noLeader:
		case c.stall != nil && !c.reread:
		case c.next >= c.ceiling(s.span):
			maxWait = shortWait
		default:
			wanted[node] = append(wanted[node], c)
		}
	}
	for node, claims := range wanted {
		slices.SortFunc(claims, byTurn)
		cursors := make([]cursor, len(claims))
		for i, c := range claims {
			c.fetching, c.reread, cursors[i] = true, false, c.cursor
		}
		s.busy[node]++
		share := int32(max(fetchBytes/len(brokers), partitionBytes/4))
		ahead := s.forecasts[node]
		delete(s.forecasts, node)
		s.work.Go(func() { s.request(node, ahead, claims, cursors, fetchRequest(cursors, share, maxWait)) })
	}
}

// byTurn puts first the claims that have waited longest.
func byTurn(a, b *claim) int {
	return cmp.Or(cmp.Compare(a.served, b.served), cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
}

func (s *Source) flowing(c *claim) bool { return c.live() && !s.halted[c.owner.ID] }

func (s *Source) request(node int32, ahead forecast, claims []*claim, cursors []cursor, req *kmsg.FetchRequest) {
	got, early, err := s.fetch(node, ahead, cursors, req)
	if err != nil {
		s.report(err)
		s.surveySoon.Ring()
		wait.Sleep(s.ctx, retryPause)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy[node]--
	var cut *claim
	anyWhole := false
	for i, c := range claims {
		c.fetching = false
		answer := got[c.topicPartition]
		if answer == nil {
			continue
		}
		if early {
			answer.HighWatermark = max(answer.HighWatermark, c.end)
		}
		log := newRawLog(answer)
		anyWhole = anyWhole || log.batchSize() > 0
		if !c.live() || c.next != cursors[i].next || !s.accept(c, answer) {
			continue
		}
		if log.batchSize() > 0 {
			s.turn++
			s.busy[node]++
			c.fetching, c.served = true, s.turn
			s.ready = append(s.ready, &chunk{claim: c, node: node, log: log, next: c.next})
		} else if len(log.data) > 0 && cut == nil {
			cut = c
		}
	}
	if s.busy[node] > 0 {
		s.readAhead(node, claims, got, req.MaxBytes)
		s.wake.Ring()
		return
	}
	// A broker always sends a response's first batch whole.
	if cut != nil && !anyWhole {
		cut.stall = &stall{reason: "the batch is corrupt: its length is wrong", resume: cut.next + 1}
	}
	s.dispatch()
}

// accept deals with what an answer says about the partition, and reports
// whether its data may be read.
func (s *Source) accept(c *claim, answer *kmsg.FetchResponseTopicPartition) bool {
	err := kerr.ErrorForCode(answer.ErrorCode)
	switch {
	case err == nil && answer.DivergingEpoch.EndOffset >= 0:
		offset := min(answer.DivergingEpoch.EndOffset, c.next)
		s.reportLocked(fmt.Errorf("kafka: %v was truncated by a new leader: reading again from offset %d or earlier", c.topicPartition, offset))
		s.restart(c).rewind = offset
	case err == nil:
		c.end = answer.HighWatermark
		return true
	case errors.Is(err, kerr.CorruptMessage):
		c.stall = &stall{reason: "the broker finds the batch corrupt", resume: c.next + 1}
	case errors.Is(err, kerr.OffsetOutOfRange):
		c.astray = true
		s.surveySoon.Ring()
	default:
		if !kerr.IsRetriable(err) {
			s.reportLocked(fmt.Errorf("kafka: read %v: %w", c.topicPartition, err))
		}
		c.leader.node = noLeader
		s.surveySoon.Ring()
	}
	return false
}

// Fetch implements [transport.Source].
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if out, err := s.take(max(limit, 1)); len(out) > 0 || err != nil {
			return out, err
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		}
	}
}

// take returns what can be delivered without waiting.
func (s *Source) take(limit int) ([]*transport.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if s.member == nil {
		if err := s.join(); err != nil {
			return nil, err
		}
	}
	// A process that was frozen gets here before any timer has fired.
	s.checkSession()
	if len(s.failures) > 0 {
		err := s.failures[0]
		s.failures = s.failures[1:]
		return nil, err
	}
	out := parcel{limit: limit}
	for !out.full() && !s.paused && (s.current != nil || s.decodeNext()) {
		s.deliver(&out)
	}
	return out.deliveries, nil
}

// parcel is what one Fetch returns.
type parcel struct {
	deliveries   []*transport.Delivery
	limit, bytes int
}

// full bounds size as well as number: the caller counts only messages.
func (p *parcel) full() bool { return len(p.deliveries) >= p.limit || p.bytes >= parcelBytes }

// add delivers as many leading records as fit and are below the ceiling, and
// returns how many.
func (p *parcel) add(c *claim, records []*kgo.Record, ceiling int64) (n int) {
	p.deliveries = slices.Grow(p.deliveries, min(p.limit-len(p.deliveries), len(records)))
	for ; n < len(records) && records[n].Offset < ceiling && !p.full(); n++ {
		r := spareReceipts.Get().(*receipt)
		r.fill(&r.Message, records[n], c.topicPartition, c.prefix)
		r.From, r.Receipt = c.owner, r
		p.deliveries, p.bytes = append(p.deliveries, &r.Delivery), p.bytes+len(r.data)
	}
	if n > 0 {
		c.ledger.add(p.deliveries[len(p.deliveries)-n:])
	}
	return n
}

func (s *Source) usable(k *chunk) bool { return s.flowing(k.claim) && k.next == k.claim.next }

// decodeNext makes the next readable batch current. It lets go of s.mu while
// it decodes.
func (s *Source) decodeNext() bool {
	for len(s.ready) > 0 {
		k := s.ready[0]
		s.ready[0], s.ready = nil, s.ready[1:]
		if s.usable(k) {
			s.mu.Unlock()
			b, stalled := s.decoder.decode(&k.log, k.next)
			s.mu.Lock()
			if stalled == nil {
				s.current, s.batch = k, b
				return true
			}
			if c := k.claim; s.usable(k) {
				stalled.resume = min(stalled.resume, max(c.end, c.next+1))
				c.stall = stalled
			}
		}
		s.drop(k)
	}
	return false
}

// deliver adds deliveries from the current batch to out, which is not full.
func (s *Source) deliver(out *parcel) {
	k, c, b := s.current, s.current.claim, &s.batch
	keep := s.usable(k)
	if keep && len(b.records) > 0 {
		n := out.add(c, b.records, c.ceiling(s.span))
		keep, b.records = n > 0, b.records[n:]
		// Moving up to the next record lets a commit cross a gap wider than the span.
		if len(b.records) > 0 {
			c.advance(b.records[0].Offset, b.epoch)
			if k.next = c.next; keep {
				return
			}
			s.commitSoon.Ring()
		}
	}
	if keep {
		c.advance(b.end, b.epoch)
		k.next = c.next
	}
	s.current, s.batch = nil, batch{}
	if keep && k.log.batchSize() > 0 {
		s.ready = append(s.ready, k)
	} else {
		s.drop(k)
	}
}

// drop frees a chunk. Whatever is unread in it is fetched again.
func (s *Source) drop(k *chunk) {
	k.claim.fetching = false
	if s.busy[k.node]--; s.busy[k.node] == 0 || k.claim.leader.node != k.node {
		s.dispatch()
	}
}
