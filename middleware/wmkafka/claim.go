package wmkafka

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// span is more than one partition delivers between two of sarama's commits. A
	// killer beyond it is within it after the next crash.
	span = 200_000
	// handoverWait is well inside sarama's rebalance timeout of a minute.
	handoverWait = 10 * time.Second
)

// hook is the subscriber's tracer, the only place from which its sessions can be seen.
type hook struct {
	kafka.SaramaTracer // the user's, or nil; a group's subscriber calls no other method
	adapter            *adapter
}

func (h hook) WrapConsumerGroupHandler(inner sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	if h.SaramaTracer != nil {
		inner = h.SaramaTracer.WrapConsumerGroupHandler(inner)
	}
	return &sessions{ConsumerGroupHandler: inner, adapter: h.adapter}
}

type sessions struct {
	sarama.ConsumerGroupHandler
	adapter *adapter

	ended    chan struct{}
	sweeping sync.WaitGroup
}

// Setup and Cleanup enclose a session's claims, and sessions do not overlap.
func (s *sessions) Setup(session sarama.ConsumerGroupSession) error {
	ended := make(chan struct{})
	s.ended = ended
	s.sweeping.Go(func() { s.adapter.sweep(session.Context(), ended) })
	return s.ConsumerGroupHandler.Setup(session)
}

func (s *sessions) Cleanup(session sarama.ConsumerGroupSession) error {
	if s.ended != nil {
		close(s.ended)
		s.ended = nil
	}
	s.sweeping.Wait()
	return s.ConsumerGroupHandler.Cleanup(session)
}

func (s *sessions) ConsumeClaim(session sarama.ConsumerGroupSession, log sarama.ConsumerGroupClaim) error {
	a, c := s.adapter, &claim{session: session, log: log}
	a.mu.Lock()
	a.claims[log.Partition()] = c
	a.mu.Unlock()
	defer func() {
		c.end()
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.claims, log.Partition())
	}()
	return s.ConsumerGroupHandler.ConsumeClaim(session, log)
}

// sweep takes the messages that a finished session still offers. The
// subscriber would wait with them through a pause, and hold up the rebalance.
// It commits no ack that comes after its session.
func (a *adapter) sweep(session context.Context, ended <-chan struct{}) {
	for _, ready := range []<-chan struct{}{a.subscribed, session.Done()} {
		select {
		case <-ready:
		case <-ended:
			return
		}
	}
	for {
		select {
		case msg := <-a.messages:
			if msg == nil {
				return
			}
			msg.Ack()
		case <-ended:
			return
		}
	}
}

// claim is one partition for one session. It has one record in flight.
type claim struct {
	session sarama.ConsumerGroupSession
	log     sarama.ConsumerGroupClaim
	owner   *transport.Partition // set at the first record
	current atomic.Pointer[record]
}

type record struct {
	transport.Delivery
	claim *claim
	msg   *message.Message
}

func (c *claim) over() bool { return c.session.Context().Err() != nil }

func (c *claim) begin(id string, first int64) {
	// A group without a commit may start at the newest offset. After a crash it
	// would do so again, and skip what it had not handled.
	if c.log.InitialOffset() == sarama.OffsetNewest {
		c.session.MarkOffset(c.log.Topic(), c.log.Partition(), first, "")
		c.session.Commit()
	}
	p := transport.NewPartition(id)
	p.Exclusive, p.Epoch = true, int64(c.session.GenerationID())
	// No earlier owner saw a record that was produced after this claim's first fetch.
	p.Horizon = min(first+span, max(c.log.HighWaterMarkOffset(), first+1))
	context.AfterFunc(c.session.Context(), p.Revoke)
	c.owner = p
}

// end holds the rebalance back until the consumer has given up its owner token,
// so that the next owner does not take the handover for a crash.
func (c *claim) end() {
	if c.owner != nil {
		c.owner.Revoke()
		ctx, cancel := context.WithTimeout(context.Background(), handoverWait)
		defer cancel()
		_ = c.owner.Wait(ctx) // Past the deadline, the next owner's token fences this one.
	}
}
