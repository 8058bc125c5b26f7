package sqs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// These tests run on synctest's clock, where a sleep takes no time.

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func fetchNothing(t *testing.T, s *Source, d time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	if ds, err := s.Fetch(ctx, 100); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("fetched %q, %v", bodies(ds), err)
	}
}

func TestAGroupIsDeletedInOrder(t *testing.T) {
	for _, c := range []struct {
		code, deleted, follower string
		times                   int
	}{
		{code: "InternalError", times: 5, deleted: "1 2 3"},
		{code: "InternalError", times: 40, deleted: "1 2 3"},
		{code: "ReceiptHandleIsInvalid", times: 1, deleted: "1", follower: "0"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{waiting: strings.Fields("a1 b1 a2 b2 a3"), fail: failing("delete a2", c.code, c.times)}
			s := f.source(t, "q.fifo")
			for _, d := range fetch(t, s, 5) {
				s.Ack(d)
			}
			check(s.Flush(t.Context()))
			order := strings.NewReplacer("b1", "", "b2", "", "a", "").Replace(f.did("delete"))
			equal(t, "deletes of group a", strings.Join(strings.Fields(order), " "), c.deleted)
			equal(t, "deletes of group b", strings.Count(f.did("delete"), "b"), 2)
			if c.follower != "" {
				equal(t, "visibility of a3", f.did("hide a3"), c.follower)
			}
			_, err := s.Fetch(t.Context(), 1)
			wantError(t, err, c.code)
		})
	}
}

func TestCallsPerMessage(t *testing.T) {
	for _, c := range []struct {
		queue    string
		perGroup int
	}{{"q", 1}, {"q.fifo", 1}, {"q.fifo", 10}} {
		synctest.Test(t, func(t *testing.T) {
			const n = 2000
			f := &fake{}
			for i := range n {
				f.waiting = append(f.waiting, fmt.Sprintf("g%d-%d", i/c.perGroup, i%c.perGroup))
			}
			s := f.source(t, c.queue)
			for got := 0; got < n; {
				for _, d := range must(s.Fetch(t.Context(), 256)) {
					got++
					time.AfterFunc(time.Duration(1+int(d.Body[len(d.Body)-1]-'0'))*5*time.Millisecond, func() { s.Ack(d) })
				}
			}
			time.Sleep(10 * time.Second)
			equal(t, "deletes", len(strings.Fields(f.did("delete"))), n)
			f.with(func() {
				t.Logf("%+v: %.3f calls a message", c, float64(f.calls)/n)
				equal(t, "at most 0.25 calls a message", f.calls <= n/4, true)
				equal(t, "parallel polls", f.mostPolls, 8)
			})
		})
	}
}

func TestNothingIsTakenUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{waiting: strings.Fields(strings.Repeat("a ", 30))}
		s := f.source(t, "q")
		time.Sleep(time.Minute)
		for _, in := range []transport.Intake{{Paused: true}, {Halted: []string{"arn"}}} {
			s.SetIntake(in)
			fetchNothing(t, s, time.Minute)
		}
		equal(t, "messages left", f.left(), 30)
		s.SetIntake(transport.Intake{Single: true})
		equal(t, "deliveries", len(must(s.Fetch(t.Context(), 100))), 1)
		time.Sleep(time.Minute)
		equal(t, "messages left", f.left(), 29)
	})
}

func TestAnOpenPollOutlivesItsFetchAndAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{}
		s := f.source(t, "q")
		fetchNothing(t, s, time.Second)
		s.SetIntake(transport.Intake{Paused: true})
		f.with(func() { f.waiting = []string{"a"} })
		fetchNothing(t, s, 35*time.Second)
		equal(t, "visibility", f.did("hide a"), "30 30 30")
		s.SetIntake(transport.Intake{})
		equal(t, "fetched", bodies(fetch(t, s, 1)), "a")
	})
}

func TestASlowReceiveIsProvenFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{}
		time.AfterFunc(15*time.Second, func() { f.with(func() { f.waiting = []string{"a"} }) })
		fetch(t, f.source(t, "q"), 1)
		equal(t, "visibility", f.did("hide a"), "30")
	})
}

func TestRevokedBeforeTheDeadline(t *testing.T) {
	for code, want := range map[string]time.Duration{"InternalError": 25 * time.Second, "MessageNotInflight": 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{waiting: []string{"a1", "a2", "a3"}, fail: failing("hide a1", code, -1)}
			s, began := f.source(t, "q.fifo"), time.Now()
			ds := fetch(t, s, 2)
			<-ds[1].From.Context().Done()
			equal(t, "revoked after", time.Since(began).Round(time.Second), want)
			s.Ack(ds[0])
			s.Ack(ds[1])
			time.Sleep(time.Second)
			equal(t, "deletes", f.did("delete"), "")
			equal(t, "the waiting message was released", strings.HasSuffix(" "+f.did("hide a3"), " 0"), true)
		})
	}
}

func TestHiddenForTwelveHoursAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{waiting: []string{"a"}}
		s, began := f.source(t, "q"), time.Now()
		<-fetch(t, s, 1)[0].From.Context().Done()
		if held := time.Since(began); held < s.Info().HoldTime || held > 12*time.Hour-30*time.Second {
			t.Errorf("revoked after %v", held)
		}
	})
}

func TestALateHeartbeatDoesNotUndoARelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{waiting: []string{"a"}, changeTakes: 3 * time.Second}
		s := f.source(t, "q")
		d := fetch(t, s, 1)[0]
		time.Sleep(11 * time.Second)
		s.Release(d)
		time.Sleep(time.Minute)
		equal(t, "visibility", f.did("hide a"), "30 0")
	})
}

func TestSendRetriesAnEntryInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tries := map[string]int{}
		f := &fake{fail: func(event string) string {
			if tries[event]++; strings.HasPrefix(event, "send b") {
				return "InvalidParameterValue"
			} else if strings.HasPrefix(event, "send a a1") && tries[event] < 3 {
				return "InternalError" // ends only if the deduplication ID stays the same
			}
			return ""
		}}
		err := must(NewSink(t.Context(), f, Queue{Name: "q.fifo"})).Send(t.Context(), keyed("a1 b1 a2 b2")...)
		if sent := strings.Fields(f.did("send a")); len(sent) != 4 || sent[0] != "a1" || sent[2] != "a2" {
			t.Errorf("sent %v", sent)
		}
		equal(t, "a1", transport.ErrorAt(err, 0), nil)
		wantError(t, transport.ErrorAt(err, 1), "InvalidParameterValue")
		equal(t, "b2", transport.ErrorAt(err, 3), errHeldBack)
	})
}

func TestSingleIntakeWaitsForDeletes(t *testing.T) {
	for code, deleted := range map[string]string{"InternalError": "a1", "ReceiptHandleIsInvalid": ""} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{waiting: strings.Fields("a1 b1"), fail: failing("delete a1", code, 2)}
			s := f.source(t, "q")
			s.SetIntake(transport.Intake{Single: true})
			s.Ack(fetch(t, s, 1)[0])
			if deleted == "" {
				_, err := s.Fetch(t.Context(), 1)
				wantError(t, err, code)
			}
			equal(t, "fetched", bodies(fetch(t, s, 1)), "b1")
			equal(t, "deleted before the next message came", f.did("delete"), deleted)
		})
	}
}
