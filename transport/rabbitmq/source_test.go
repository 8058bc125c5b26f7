package rabbitmq

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

const keyed = "&key_header=key"

func TestCloseKeepsAcksAndHandsBackInOrder(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 1200)
	idle := q.source(keyed)
	equal(t, idle.Info(), transport.Info{
		System: "rabbitmq", Name: q.name, Ordered: true, Sole: true, SingleReorders: true, CountsDeliveries: true,
		DeliveryLimit: 21, HoldTime: 30 * time.Minute,
	})
	s := q.source(keyed + "&prefetch=2000")
	ds := expect(t, s, 0, 1200, 1)
	equal(t, string(ds[0].Key), "k")
	equal(t, ds[0].From.Exclusive, true)
	s.Release(ds[0])
	for _, d := range ds[1:1100] { // Behind a gap, each needs a frame of its own.
		s.Ack(d)
		s.Ack(d)
	}
	must(t, s.Close(patient(t)))
	must(t, s.Close(patient(t)))
	equal(t, ds[0].From.Revoked(), true)
	_, err := s.Fetch(patient(t), 1)
	equal(t, errors.Is(err, transport.ErrFatal), true)

	// A lease this long would time the test out, were a clean handover to wait for it.
	next := q.source(keyed + "&lease=1h")
	equal(t, expect(t, next, 0, 1, 2)[0].From.ID, ds[0].From.ID)
	expect(t, next, 1100, 1200, 2)
}

func TestPausesInFullFlowRaiseNoCountAndKeepOrder(t *testing.T) {
	t.Parallel()
	const n = 6000
	q := newQueue(t)
	q.fill(0, n)
	s := q.source(keyed + "&prefetch=200&lease=1m")
	for i := 0; i < n; i += 100 {
		for _, d := range expect(t, s, i, i+100, 1) {
			s.Ack(d)
		}
		if i%500 == 0 {
			time.Sleep(rand.N(3 * time.Millisecond)) // Lets the pause meet deliveries at any stage.
			s.SetIntake(transport.Intake{Paused: true})
			must(t, s.Flush(patient(t)))
			s.SetIntake(transport.Intake{})
		}
	}
	must(t, s.Close(patient(t)))
	q.await(0, 0)
}

// A message that is on its way when the subscription is cancelled goes back to
// the queue ahead of those in hand.
func TestPauseUnderSteadyPublishingKeepsOrder(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	s := q.source(keyed + "&prefetch=2000&lease=1m")
	q.fill(0, 1)
	expect(t, s, 0, 1, 1)
	sent, stop := 1, make(chan struct{})
	var publisher sync.WaitGroup
	publisher.Go(func() {
		_ = probe(q.conn, func(ch *amqp.Channel) error {
			for tick := time.Tick(time.Millisecond); sent < 1900; sent++ {
				select {
				case <-stop:
					return nil
				case <-tick:
				}
				if err := ch.Publish("", q.name, false, false, amqp.Publishing{Body: []byte(strconv.Itoa(sent))}); err != nil {
					t.Error(err)
				}
			}
			return nil
		})
	})
	expect(t, s, 1, 20, 1)
	s.SetIntake(transport.Intake{Paused: true})
	for range 2 { // The first can be served before the pause is.
		must(t, s.Flush(patient(t)))
	}
	must(t, s.Close(patient(t)))
	close(stop)
	publisher.Wait()

	next := q.source(keyed + "&prefetch=2000&lease=1m")
	for i := range sent {
		ds, err := next.Fetch(patient(t), 1)
		must(t, err)
		equal(t, string(ds[0].Body), strconv.Itoa(i))
	}
}

func TestPauseWithholdsArrivalsOnlyForPartOfTheConsumerTimeout(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 1)
	s := q.source(keyed + "&consumer_timeout=5s&lease=1m")
	expect(t, s, 0, 1, 1)
	pause(t, s)
	q.fill(1, 3)
	expect(t, s, 1, 3, 1)
}

// pause returns once a keyed source with deliveries in hand has paused.
func pause(t *testing.T, s *Source) {
	s.SetIntake(transport.Intake{Paused: true})
	testenv.Eventually(t, "the pause", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.withholding
	})
}

func TestPauseStaysSubscribedUntilTheWindowIsFull(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 2)
	s := q.source(keyed + "&prefetch=10&lease=1m")
	ds := expect(t, s, 0, 2, 1)
	pause(t, s)
	q.fill(2, 5)
	expectNothing(t, s)
	q.await(0, 1)
	q.fill(5, 30)
	expect(t, s, 2, 10, 1)
	s.Ack(ds[0])
	must(t, s.Flush(patient(t)))
	expectNothing(t, s)
	q.await(20, 1)
	s.SetIntake(transport.Intake{})
	expect(t, s, 10, 11, 1)
}

func TestRepeatedCrashesKeepOrder(t *testing.T) {
	t.Parallel()
	q, p := newQueue(t), newProxy(t, nil)
	q.fill(0, 300)
	for count := 1; count <= 3; count++ {
		s := q.via(p).source(keyed + "&prefetch=100&lease=2s")
		expect(t, s, 0, 100, count)
		for _, paused := range []bool{true, false} {
			s.SetIntake(transport.Intake{Paused: paused})
			expectNothing(t, s)
		}
		p.cut()
	}
}

func TestPauseKeepsLockAndDeliveries(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 50)
	owner, standby := q.source(keyed+"&lease=1m&prefetch=50"), q.source(keyed+"&lease=1m")
	ds := expect(t, owner, 0, 50, 1)
	owner.SetIntake(transport.Intake{Halted: []string{ds[0].From.ID}})
	expectNothing(t, owner)
	owner.Ack(ds[0])
	must(t, owner.Flush(patient(t)))
	q.fill(50, 100)
	expectNothing(t, owner)
	expectNothing(t, standby)
	q.await(50, 1) // A cancelled consumer counts while it holds messages.

	owner.SetIntake(transport.Intake{})
	expect(t, owner, 50, 51, 1)
	must(t, owner.Close(patient(t)))
	expect(t, standby, 1, 51, 2)
	expect(t, standby, 51, 100, 1)
}

func TestSingleTakesNothingAhead(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	s := q.source("")
	s.SetIntake(transport.Intake{Single: true})
	expectNothing(t, s)
	q.fill(0, 5)
	s.Ack(expect(t, s, 0, 1, 1)[0])
	expect(t, s, 1, 2, 1)
	must(t, s.Close(patient(t)))
	q.await(4, 0)
	next := q.source("")
	expect(t, next, 1, 2, 2)
	expect(t, next, 2, 5, 1)
}

func TestReconnectIgnoresOldTags(t *testing.T) {
	t.Parallel()
	q, p := newQueue(t), newProxy(t, nil)
	q.fill(0, 100)
	s := q.via(p).source(keyed + "&lease=2s")
	old := expect(t, s, 0, 100, 1)
	done := old[0].From.Guard()
	p.cut()
	_, err := s.Fetch(patient(t), 1)
	mentions(t, err, q.name)
	equal(t, old[0].From.Revoked(), true)
	expectNothing(t, s)
	q.await(100, 0)
	done()
	expect(t, s, 0, 100, 2)
	s.Ack(old[0])
	must(t, s.Close(patient(t)))
	q.await(100, 0)
}

func TestCutOffOwnerStopsBeforeStandbyStarts(t *testing.T) {
	t.Parallel()
	q, p := newQueue(t), newProxy(t, nil)
	q.fill(0, 300)
	const keys = keyed + "&lease=3s&prefetch=200"
	owner, standby := q.via(p).source(keys), q.source(keys)
	held := expect(t, owner, 0, 200, 1)
	expectNothing(t, standby)
	p.isolate()
	expect(t, standby, 0, 1, 2)
	equal(t, held[0].From.Revoked(), true)
	expect(t, standby, 1, 200, 2)
	p.cut()
}

func TestKeyedQueueWaitsForOtherConsumersMessages(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 20)
	other := q.source("&prefetch=10")
	expect(t, other, 0, 10, 1)
	s := q.source(keyed + "&lease=1m")
	expectNothing(t, s)
	must(t, other.Close(patient(t)))
	expect(t, s, 0, 10, 2)
	expect(t, s, 10, 20, 1)
}

func TestServerCancel(t *testing.T) {
	t.Parallel()
	q := newQueue(t)
	q.fill(0, 1)
	s := q.source("")
	old := expect(t, s, 0, 1, 1)[0]
	q.delete() // The broker cancels the consumer and leaves its channel open.
	_, err := s.Fetch(patient(t), 1)
	mentions(t, err, "cancelled the consumer")
	equal(t, old.From.Revoked(), true)
	_, err = s.Fetch(patient(t), 1)
	mentions(t, err, "NOT_FOUND")
	q.declare(amqp.Table{})
	q.fill(1, 2)
	expect(t, s, 1, 2, 1)
}

func TestLedgerNeverCoversAnUnackedTag(t *testing.T) {
	var l ledger
	now := time.Now()
	step := func(after time.Duration, keep int, want string, tags ...uint64) {
		t.Helper()
		for _, tag := range tags {
			l.add(tag, now)
		}
		now = now.Add(after)
		equal(t, fmt.Sprint(l.take(now, keep)), want)
	}
	step(0, 9, "2 []", 2, 1, 6, 4)
	step(linger, 9, "0 [6 4]")
	step(0, 9, "3 []", 3, 4, 1)
	step(0, 1, "0 [8]", 8, 7)
	step(0, 9, "7 []", 5)
	equal(t, l.sent(), 8)
}

func browse(q *queue, keys string) (bodies []string, err error) {
	err = Browse(patient(q.t), q.url(keys), func(m *transport.Message) error {
		bodies = append(bodies, string(m.Body))
		return nil
	})
	return bodies, err
}

func TestRepeatedBrowsingKeepsOrderAndStopsShortOfTheLimit(t *testing.T) {
	t.Parallel()
	const n = 2100
	q := newQueue(t)
	q.fill(0, n)
	var want []string
	for i := range n {
		want = append(want, strconv.Itoa(i))
	}
	for range 11 {
		got, err := browse(q, "")
		must(t, err)
		equal(t, got, want)
	}
	for range 15 {
		_, err := browse(q, "")
		mentions(t, err, "delivery limit")
	}
	q.await(n, 0)
	expect(t, q.source(""), 0, 1000, 12)
}

func TestBrowseKeepsAMessageOnItsLastDelivery(t *testing.T) {
	t.Parallel()
	q := undeclared(t)
	q.declare(amqp.Table{"x-delivery-limit": 1})
	q.fill(0, 1)
	s := q.source("")
	expect(t, s, 0, 1, 1)
	must(t, s.Close(patient(t)))
	got, err := browse(q, "&delivery_limit=1")
	must(t, err)
	equal(t, got, []string{"0"})
	expect(t, q.source(""), 0, 1, 1)
}
