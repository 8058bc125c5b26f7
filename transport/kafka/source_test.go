package kafka

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/transport"
)

func TestRoundTrip(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1, "retention.ms", "7200000", "max.message.bytes", "11000000")
		sent := []*transport.Message{
			{Timestamp: time.Unix(1, 0)},
			{Key: []byte{}, Body: []byte{}},
			{Key: []byte("k"), Body: bytes.Repeat([]byte("x"), 10<<20)},
			{Key: []byte("k"), Body: []byte{0, 255}, Headers: []transport.Header{{Key: "a"}, {Key: "b", Value: []byte{}}, {Key: "a", Value: []byte("2")}}},
		}
		r.ok(r.sink().Send(r.Context(), sent...))
		s := r.source("")
		equal(r, "retention", s.Info().Retention, 2*time.Hour)
		browsed := r.browse()
		equal(r, "browsed", len(browsed), len(sent))
		for i, d := range s.next(len(sent)) {
			m := sent[i]
			if !reflect.DeepEqual([]any{d.Key, d.Body, d.Headers}, []any{m.Key, m.Body, m.Headers}) || time.Since(d.Timestamp) > time.Hour {
				r.Errorf("message %d changed", i)
			}
			equal(r, "browsed the same", reflect.DeepEqual(*browsed[i], d.Message), true)
			equal(r, "horizon", d.From.Horizon, 4)
			equal(r, "exclusive with an epoch", d.From.Exclusive && d.From.Epoch > 0, true)
		}
	})
}

func TestReusedMemoryKeepsNothingOfTheLastMessage(t *testing.T) {
	r := onFake(t)
	r.create(1)
	shapes := []transport.Message{
		{Key: []byte("key"), Body: []byte("body"), Headers: []transport.Header{{Key: "a", Value: []byte("1")}, {Key: "b"}}},
		{},
		{Key: []byte{}, Body: []byte{}, Headers: []transport.Header{{Key: "c", Value: []byte{}}}},
		{Body: bytes.Repeat([]byte("x"), 300)},
		{Key: []byte("k")},
	}
	const n = 200
	var sent []*transport.Message
	for i := range n {
		sent = append(sent, &shapes[i%len(shapes)])
	}
	r.ok(r.sink().Send(r.Context(), sent...))
	s := r.source("")
	kept := s.next(1)[0]
	seen := map[*transport.Delivery]bool{}
	same := func(d *transport.Delivery) bool {
		m := sent[d.Offset]
		return reflect.DeepEqual([]any{d.Key, d.Body, d.Headers}, []any{m.Key, m.Body, m.Headers})
	}
	for range n - 1 {
		d := s.next(1)[0]
		if seen[d] = true; !same(d) {
			r.Fatalf("message %d changed", d.Offset)
		}
		s.Ack(d)
		s.Reuse(d)
	}
	equal(r, "some memory was reused", len(seen) < n-1, true)
	equal(r, "the unsettled message is whole", kept.Offset == 0 && same(kept), true)
	s.Ack(kept)
	r.ok(s.Flush(r.Context()))
	equal(r, "committed", s.committed(kept), n)
}

func TestCommitsOnlySettledPrefix(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1)
		r.put(0, 5)
		s := r.source("")
		ds := s.next(5)
		s.ack(ds[4], ds[1], ds[1], ds[3])
		r.ok(s.Flush(r.Context()))
		equal(r, "commit", s.committed(ds[0]), 0)
		s.ack(ds[0])
		s.Release(ds[2])
		equal(r, "progress", s.Progress()[0], transport.Progress{ID: ds[0].From.ID, Topic: r.topic, Offset: 2, Lag: 3, Oldest: ds[2].Timestamp})
		r.ok(s.Close(r.Context()))
		_, err := s.Fetch(r.Context(), 1)
		equal(r, "fatal and revoked after Close", errors.Is(err, transport.ErrFatal) && ds[0].From.Revoked(), true)

		again := r.source("").next(3)
		r.wantOffsets(again, 2, 3, 4)
		equal(r, "ID", again[0].ID, ds[2].ID)
		equal(r, "partition ID", again[0].From.ID, ds[2].From.ID)
		equal(r, "later epoch", again[0].From.Epoch > ds[2].From.Epoch, true)
	})
}

func TestSpanBoundsDeliveryAndCrossesAbortedGap(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1)
		r.put(0, 10)
		txn := r.newClient(kgo.TransactionalID(r.topic))
		for _, outcome := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			r.ok(txn.BeginTransaction())
			r.putWith(txn, 0, 30)
			r.ok(txn.EndTransaction(r.Context(), outcome))
		}
		s := r.source("")
		s.span = 8
		ds := s.next(8)
		equal(r, "horizon", ds[0].From.Horizon, 8)
		s.ack(ds[1:]...)
		s.quiet()
		s.ack(ds[0])
		s.ack(s.next(2)...)
		r.wantOffsets(s.next(2), 41, 42)
		equal(r, "browsed", len(r.browse()), 40)
	})
}

func TestStartAtLatestIsCommittedFirst(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1)
		r.put(0, 3)
		s := r.source("start=latest")
		s.until("a position", func() bool { return len(s.Progress()) == 1 })
		r.put(0, 1)
		ds := s.next(1)
		r.wantOffsets(ds, 3)
		equal(r, "commit", s.committed(ds[0]), 3)
	})
}

func TestIntake(t *testing.T) {
	r := onFake(t)
	r.create(2)
	r.put(0, 3)
	s := r.source("")
	first := s.next(1)[0]
	s.SetIntake(transport.Intake{Paused: true})
	r.put(1, 1)
	s.quiet()
	s.SetIntake(transport.Intake{Halted: []string{first.From.ID}})
	equal(r, "partition", s.next(1)[0].Partition, 1)
	s.quiet()
	s.SetIntake(transport.Intake{})
	r.wantOffsets(s.next(2), 1, 2)
}

func TestRecreatedTopic(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1)
		sink := r.sink()
		r.ok(sink.Send(r.Context(), &transport.Message{}))
		s := r.source("")
		old := s.next(1)[0]
		r.remove()
		s.until("an error", func() bool { return s.failed("does not exist") })
		r.create(1)
		s.Ack(old)
		r.ok(sink.Send(r.Context(), &transport.Message{}))
		ds := s.next(1)
		r.wantOffsets(ds, 0)
		equal(r, "told apart", old.From.Revoked() && ds[0].ID != old.ID && ds[0].From.ID != old.From.ID, true)
		equal(r, "reported", s.failed("created again"), true)
	})
}

func TestRetentionPassesPosition(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(1)
		r.put(0, 10)
		s := r.source("")
		s.span = 2
		ds := s.next(2)
		var cut kadm.Offsets
		cut.AddOffset(r.topic, 0, 8, -1)
		r.ok(must(r.admin.DeleteRecords(r.Context(), cut)).Error())
		s.quiet()
		s.ack(ds...)
		r.wantOffsets(s.next(2), 8, 9)
		equal(r, "reported", s.failed("offsets 2 to 7 were deleted"), true)
	})
}
