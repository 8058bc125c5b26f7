package memory_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// on runs a test on a topic that holds the bodies, each keyed by its first letter.
func on(t *testing.T, cfg memory.Config, bodies string, test func(*testing.T, *memory.Topic)) {
	synctest.Test(t, func(t *testing.T) {
		topic := memory.New().Create("orders", cfg)
		for body := range strings.FieldsSeq(bodies) {
			if err := topic.Sink().Send(t.Context(), &transport.Message{ID: body, Key: []byte(body[:1]), Body: []byte(body)}); err != nil {
				t.Fatal(err)
			}
		}
		test(t, topic)
	})
}

// fetch expects these bodies, and waits for them for half a second.
func fetch(t *testing.T, s transport.Source, limit int, want string) []*transport.Delivery {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
	defer cancel()
	ds, _ := s.Fetch(ctx, limit)
	var got []transport.Message
	for _, d := range ds {
		got = append(got, d.Message)
	}
	equal(t, bodies(got), want)
	return ds
}

func bodies(ms []transport.Message) string {
	var all []string
	for _, m := range ms {
		all = append(all, string(m.Body))
	}
	return strings.Join(all, " ")
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestLogCommitsThePrefixThatReachedIt(t *testing.T) {
	on(t, memory.Config{AckDelay: time.Second}, "a1 b1 c1 d1", func(t *testing.T, topic *memory.Topic) {
		s := topic.Source("g")
		ds := fetch(t, s, 9, "a1 b1 c1 d1")
		s.Ack(ds[0])
		s.Ack(ds[2])
		time.Sleep(2 * time.Second)
		s.Ack(ds[1])
		s.Crash()
		_, err := s.Fetch(t.Context(), 1)
		equal(t, errors.Is(err, transport.ErrFatal), true)
		equal(t, fmt.Sprint(topic.Committed("g")), "[1]")
		equal(t, bodies(topic.Unacked("g")), "b1 c1 d1")
		from := fetch(t, topic.Source("g"), 9, "b1 c1 d1")[0].From
		equal(t, [2]int64{from.Epoch, from.Horizon}, [2]int64{2, 4})
		fetch(t, topic.Source("another"), 9, "a1 b1 c1 d1")
	})
}

func TestZombieLearnsLate(t *testing.T) {
	on(t, memory.Config{}, "a1", func(t *testing.T, topic *memory.Topic) {
		zombie := topic.Source("g")
		d := fetch(t, zombie, 9, "a1")[0]
		wake := zombie.Zombie()
		fetch(t, topic.Source("g"), 9, "a1")
		equal(t, d.From.Revoked(), false)
		wake()
		equal(t, d.From.Revoked(), true)
		zombie.Ack(d)
		equal(t, bodies(topic.Unacked("g")), "a1")
	})
}

func TestRevokeWaitsForTheConsumer(t *testing.T) {
	on(t, memory.Config{}, "a1 a2", func(t *testing.T, topic *memory.Topic) {
		s := topic.Source("g")
		d := fetch(t, s, 9, "a1 a2")[0]
		done := d.From.Guard()
		s.Revoke()
		fetch(t, s, 9, "")
		s.Ack(d)
		done()
		fetch(t, s, 9, "a2")
	})
}

func TestCorruptOffsetStallsUntilSkipped(t *testing.T) {
	on(t, memory.Config{}, "a1 a2 a3", func(t *testing.T, topic *memory.Topic) {
		topic.Corrupt(0, 1)
		s := topic.Source("g").Transport()
		fetch(t, s, 9, "a1")
		log := s.(transport.Log)
		p := log.Progress()[0]
		equal(t, p.Stall != "" && p.StallOffset == 1 && p.Lag == 3, true)
		log.Skip(p.ID, 2)
		fetch(t, s, 9, "")
		log.Skip(p.ID, 1)
		fetch(t, s, 9, "a3")
	})
}

func TestQueueDropsAtItsLimit(t *testing.T) {
	on(t, memory.Config{Family: memory.Queue, DeliveryLimit: 2, HoldTime: time.Minute}, "a1 a2", func(t *testing.T, topic *memory.Topic) {
		s := topic.Source("")
		for count := 1; count <= 2; count++ {
			d := fetch(t, s, 1, "a1")[0]
			equal(t, d.Count, count)
			equal(t, d.ID, "")
			fetch(t, topic.Source(""), 9, "")
			time.Sleep(time.Minute)
			equal(t, d.From.Revoked(), true)
		}
		equal(t, bodies(topic.Dropped()), "a1")
		fetch(t, s, 9, "a2")
	})
}

func TestFIFOHidesADeadConsumersKeys(t *testing.T) {
	on(t, memory.Config{Family: memory.FIFO, Visibility: time.Minute}, "a1 a2 a2 b1", func(t *testing.T, topic *memory.Topic) {
		dead, live := topic.Source(""), topic.Source("")
		first := fetch(t, dead, 1, "a1")[0]
		dead.Crash()
		fetch(t, live, 9, "b1")
		fetch(t, live, 9, "")
		time.Sleep(time.Minute)
		again := fetch(t, live, 9, "a1 a2")[0]
		equal(t, again.ID, first.ID)
		equal(t, again.Count, 2)
	})
}

func TestAWokenZombiesAckDoesNotOvertakeALostOne(t *testing.T) {
	on(t, memory.Config{Family: memory.FIFO}, "a1 a2", func(t *testing.T, topic *memory.Topic) {
		s := topic.Source("")
		ds := fetch(t, s, 9, "a1 a2")
		wake := s.Zombie()
		s.Ack(ds[0])
		wake()
		s.Ack(ds[1])
		equal(t, bodies(topic.Unacked("")), "a1 a2")
	})
}

func TestInjectedFailuresEnd(t *testing.T) {
	on(t, memory.Config{}, "a1", func(t *testing.T, topic *memory.Topic) {
		down, s := errors.New("down"), topic.Source("g")
		for _, want := range []error{down, nil} {
			topic.FailSends(want)
			s.FailFetches(want)
			equal(t, topic.Sink().Send(t.Context(), &transport.Message{Body: []byte("b1")}), want)
			_, err := s.Fetch(t.Context(), 1)
			equal(t, err, want)
		}
		equal(t, bodies(topic.Messages()), "a1 b1")
	})
}
