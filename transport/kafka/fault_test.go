package kafka

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

func TestHandOverWaitsAndCommitsWithoutFetch(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(2)
		r.put(0, 2)
		r.put(1, 2)
		a, b := r.source(""), r.source("")
		ds := a.next(4)
		var guards []func()
		for _, d := range ds {
			guards = append(guards, d.From.Guard())
		}
		b.until("a revocation", func() bool { return ds[0].From.Revoked() || ds[3].From.Revoked() })
		b.quiet()
		for i, d := range ds {
			if d.Offset == 0 {
				a.Ack(d)
			}
			guards[i]()
		}
		r.wantOffsets(b.next(1), 1)
		equal(r, "only one partition moved", ds[0].From.Revoked() != ds[3].From.Revoked(), true)
	})
}

func TestSilentCoordinatorRevokes(t *testing.T) {
	r := onFake(t)
	r.create(1)
	r.put(0, 1)
	s := r.source("session_timeout=2s")
	first := s.next(1)[0]
	back := make(chan struct{})
	r.fake.ControlKey(kmsg.Heartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.SleepControl(func() { <-back })
		return nil, nil, false
	})
	testenv.Eventually(r, "a revocation", first.From.Revoked)
	s.Ack(first)
	close(back)
	again := s.next(1)[0]
	equal(r, "the same message in a new period", again.ID == first.ID && again.From != first.From, true)
}

func TestNothingIsDeliveredBeforeACommitIsConfirmed(t *testing.T) {
	r := onFake(t)
	r.create(1)
	r.put(0, 1)
	refusal := r.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
	s := r.source("")
	s.until("an error", func() bool { return s.failed("GROUP_AUTHORIZATION_FAILED") })
	s.quiet()
	refusal.Remove()
	r.wantOffsets(s.next(1), 0)
}

func TestFollowsLeader(t *testing.T) {
	r := onFake(t)
	r.create(1)
	s := r.source("")
	for i := range int64(3) {
		r.put(0, 1)
		r.wantOffsets(s.next(1), i)
		r.ok(r.fake.MoveTopicPartition(r.topic, 0, 1-r.fake.LeaderFor(r.topic, 0)))
	}
}

func TestOversizedBatchStallsOnePartition(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.create(2)
		r.put(0, 1)
		zipper := r.newClient(kgo.ProducerBatchCompression(kgo.GzipCompression()))
		r.ok(zipper.ProduceSync(r.Context(), &kgo.Record{Topic: r.topic, Value: make([]byte, 500_000)}).FirstErr())
		r.put(0, 1)
		s := r.source("max_batch_bytes=100000")
		r.wantOffsets(s.next(1), 0)
		s.until("a stall", func() bool { return strings.Contains(s.Progress()[0].Stall, "max_batch_bytes") })
		p := s.Progress()[0]
		s.Skip(p.ID, p.StallOffset+1)
		r.put(1, 1)
		equal(r, "partition", s.next(1)[0].Partition, 1)
		s.Skip(p.ID, p.StallOffset)
		r.wantOffsets(s.next(1), 2)
		equal(r, "stall", s.Progress()[0].Stall, "")
	})
}

func TestCorruptBatchStallsWithoutRefetching(t *testing.T) {
	r := onFake(t)
	r.create(1)
	r.put(0, 5)
	var fetches atomic.Int32
	r.fake.ControlKey(kmsg.Fetch.Int16(), func(kreq kmsg.Request) (kmsg.Response, error, bool) {
		req := kreq.(*kmsg.FetchRequest)
		asked := req.Topics[0]
		if asked.Partitions[0].FetchOffset > 0 {
			return nil, nil, false
		}
		r.fake.KeepControl()
		fetches.Add(1)
		// The damaged header claims all five offsets, though it has two records.
		bad := kmsg.RecordBatch{Length: headerBytes - epochAt, Magic: 2, LastOffsetDelta: 4, NumRecords: 2}
		p := kmsg.NewFetchResponseTopicPartition()
		p.HighWatermark, p.RecordBatches = 5, bad.AppendTo(nil)
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
		return resp, nil, true
	})
	s := r.source("")
	s.until("a stall", func() bool { return len(s.Progress()) == 1 && strings.Contains(s.Progress()[0].Stall, "crc") })
	s.quiet()
	equal(r, "few fetches", fetches.Load() <= 3, true)
	s.Skip(s.Progress()[0].ID, 0)
	r.wantOffsets(s.next(3), 2, 3, 4)
}
