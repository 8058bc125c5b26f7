package kafka

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/bezoar-go/bezoar/transport"
)

func TestSinkWaitsForTopicAndRefusesOnlyTheLarge(t *testing.T) {
	onBoth(t, func(r *rig) {
		sink := r.sink()
		small := &transport.Message{Key: []byte("k")}
		wantError(r, sink.Send(r.Context(), small), "does not exist")
		r.create(1, "max.message.bytes", "2000", "cleanup.policy", "compact")
		err := sink.Send(r.Context(), small, &transport.Message{Key: []byte("k"), Body: make([]byte, 2000)}, small)
		r.ok(errors.Join(transport.ErrorAt(err, 0), transport.ErrorAt(err, 2)))
		equal(r, "too large", errors.Is(transport.ErrorAt(err, 1), transport.ErrTooLarge), true)
		r.ok(sink.Send(r.Context(), &transport.Message{Key: []byte("k"), Body: make([]byte, 1900)}))
		equal(r, "stored", len(r.browse()), 3)
		equal(r, "lossy", sink.Lossy() != "", true)
	})
}

func TestSinkPartitions(t *testing.T) {
	r := onFake(t)
	r.create(10)
	// Java's murmur2 of "foobar" is -790332482, which gives partition 6 of 10.
	key := []byte("foobar")
	sink := r.sink()
	r.ok(sink.Send(r.Context(),
		&transport.Message{Key: key, Body: []byte{6}},
		&transport.Message{Key: key, Body: []byte{2}, Topic: r.topic, Positioned: true, Partition: 2},
		&transport.Message{Key: key, Body: []byte{6}, Topic: "other", Positioned: true, Partition: 2},
		&transport.Message{Key: key, Body: []byte{6}, Topic: r.topic, Positioned: true, Partition: 10},
	))
	all := r.browse()
	equal(r, "stored", len(all), 4)
	for _, m := range all {
		equal(r, "partition", m.Partition, int32(m.Body[0]))
	}
	equal(r, "lossy", sink.Lossy(), "")
}

func TestSendEndsWithItsContext(t *testing.T) {
	r := onFake(t)
	r.create(1)
	sink := r.sink()
	ctx, cancel := context.WithCancel(r.Context())
	back := make(chan struct{})
	r.fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.DropControl()
		cancel()
		r.fake.SleepControl(func() { <-back })
		return nil, nil, false
	})
	equal(r, "cancelled", errors.Is(sink.Send(ctx, &transport.Message{}), context.Canceled), true)
	close(back)
	r.ok(sink.Send(r.Context(), &transport.Message{}))
}
