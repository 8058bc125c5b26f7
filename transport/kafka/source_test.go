package kafka

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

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
