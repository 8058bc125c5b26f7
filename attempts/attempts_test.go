package attempts_test

import (
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

type rig struct {
	*testing.T
	book *park.Book
	now  time.Time
}

func newRig(t *testing.T) *rig {
	book, err := park.Create(t.Context(), memstore.New(), "billing")
	if err != nil {
		t.Fatal(err)
	}
	return &rig{t, book, book.Now()}
}

func (r *rig) update(change func(*store.Tx)) {
	r.Helper()
	if err := r.book.Update(r.Context(), func(tx *park.Tx) error { change(tx.KV); return nil }); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) attempt(process string, alone bool) attempts.Attempt {
	return attempts.Attempt{Key: attempts.Key(r.book, "order-17"), Process: process, Alone: alone}
}

func (r *rig) begin(a attempts.Attempt, want attempts.Finding) {
	r.Helper()
	var got attempts.Finding
	r.update(func(tx *store.Tx) { got = a.Begin(tx, r.now) })
	if got != want {
		r.Fatalf("%+v found %+v, want %+v", a, got, want)
	}
}

func (r *rig) end(a attempts.Attempt, how attempts.Ending) {
	r.Helper()
	r.update(func(tx *store.Tx) { a.End(tx, how, r.now) })
}

func (r *rig) wantRecords(want int) {
	r.Helper()
	items, err := r.book.Store().Range(r.Context(), r.book.Name(), store.Prefix("a/", 10))
	if err != nil || len(items) != want {
		r.Fatalf("%d records and error %v, want %d", len(items), err, want)
	}
}

// convict has three processes die on the message, the last two with it alone.
func (r *rig) convict() {
	r.Helper()
	r.begin(r.attempt("p1", false), attempts.Finding{})
	r.begin(r.attempt("p2", false), attempts.Finding{Verdict: attempts.RunAlone, Deaths: 1})
	r.begin(r.attempt("p2", true), attempts.Finding{Deaths: 1})
	r.begin(r.attempt("p3", true), attempts.Finding{Deaths: 2})
}

func TestTwoDeathsAloneConvict(t *testing.T) {
	r := newRig(t)
	r.convict()
	for _, alone := range []bool{false, true} {
		r.begin(r.attempt("p4", alone), attempts.Finding{Verdict: attempts.Convicted, Deaths: 3})
	}
}

func TestARepeatedBeginIsOneAttempt(t *testing.T) {
	r := newRig(t)
	for range 3 {
		r.begin(r.attempt("p1", true), attempts.Finding{})
	}
	r.begin(r.attempt("p2", true), attempts.Finding{Deaths: 1})
}

func TestASlowProcessTakesItsDeathBack(t *testing.T) {
	r := newRig(t)
	r.convict()
	r.end(r.attempt("p2", true), attempts.Returned)
	r.begin(r.attempt("p4", true), attempts.Finding{Deaths: 2})
}

func TestAReplayStartsWithACleanRecord(t *testing.T) {
	r := newRig(t)
	r.convict()
	replayed := r.attempt("p4", false)
	replayed.Round = 1
	r.begin(replayed, attempts.Finding{})
	replayed.Process = "p5"
	r.begin(replayed, attempts.Finding{Verdict: attempts.RunAlone, Deaths: 1})
}

func TestEndingsLeaveOnlyWhatMatters(t *testing.T) {
	r := newRig(t)
	a := r.attempt("p0", false)
	r.begin(a, attempts.Finding{})
	r.end(a, attempts.Returned)
	r.wantRecords(0)

	r.begin(a, attempts.Finding{})
	r.end(a, attempts.Interrupted)
	r.begin(r.attempt("p1", false), attempts.Finding{Interrupted: 1})
	r.end(a, attempts.Cleared)
	r.wantRecords(0)
}

func TestPruneRemovesOnlyRecordsOlderThanAWeek(t *testing.T) {
	r := newRig(t)
	recent := r.attempt("p1", false)
	recent.Key = attempts.Key(r.book, "another")
	r.now = r.book.Now().Add(-6 * 24 * time.Hour)
	r.begin(recent, attempts.Finding{})
	r.now = r.book.Now().Add(-8 * 24 * time.Hour)
	r.begin(r.attempt("p1", false), attempts.Finding{})
	if err := attempts.Prune(t.Context(), r.book); err != nil {
		t.Fatal(err)
	}
	r.wantRecords(1)
	r.begin(r.attempt("p2", false), attempts.Finding{})
}

func TestKeysQuoteNothing(t *testing.T) {
	for _, key := range []string{attempts.Key(newRig(t).book, "order-17"), attempts.OwnerKey("order-17")} {
		if strings.Contains(key, "order") {
			t.Errorf("%q quotes its input", key)
		}
	}
}

const partitionID = "orders/0"

// claim claims the partition, whose horizon is 100 above its first offset.
func (r *rig) claim(token uint64, epoch, first, wantSuspectTo int64, wantOK bool) {
	r.Helper()
	p := transport.NewPartition(partitionID)
	p.Epoch, p.Horizon = epoch, first+100
	var suspectTo int64
	var ok, owns bool
	r.update(func(tx *store.Tx) { suspectTo, ok = attempts.Claim(tx, p, token, first, r.now) })
	r.update(func(tx *store.Tx) { owns = attempts.Owns(tx, partitionID, token) })
	if suspectTo != wantSuspectTo || ok != wantOK || owns != wantOK {
		r.Fatalf("token %d: suspects below %d, claimed %v, owns %v; want %d and %v", token, suspectTo, ok, owns, wantSuspectTo, wantOK)
	}
}

func (r *rig) resign(token uint64, suspectTo int64) {
	r.Helper()
	r.update(func(tx *store.Tx) { attempts.Resign(tx, partitionID, token, suspectTo) })
}

func TestSuspicionLastsUntilTheCommitPassesIt(t *testing.T) {
	r := newRig(t)
	r.claim(1, 1, 0, 0, true)
	r.claim(1, 1, 0, 0, true) // a repeat is no death
	r.resign(1, 0)
	r.claim(2, 2, 10, 0, true)
	r.claim(3, 3, 10, 110, true) // 2 did not let go
	r.resign(3, 0)
	r.claim(4, 4, 109, 110, true)
	r.resign(4, 0)
	r.claim(5, 5, 110, 0, true)
	r.resign(5, 120) // a shutdown cut offset 119 short
	r.claim(6, 6, 119, 120, true)
}

func TestAnEarlierOwnerCannotDisplaceALaterOne(t *testing.T) {
	r := newRig(t)
	r.claim(2, 7, 0, 0, true)
	r.claim(1, 6, 0, 100, false)
	r.resign(1, 500)
	r.claim(2, 7, 0, 0, true)

	r.now = r.now.Add(2 * time.Minute) // the group has been made again
	r.claim(3, 1, 0, 100, true)
}

func TestTheBrokersCountDecidesSuspicionWhereThereIsOne(t *testing.T) {
	for _, c := range []struct {
		count      int
		positioned bool
		offset     int64
		want       bool
	}{{1, true, 0, false}, {2, false, 0, true}, {2, true, 10, true}, {0, true, 9, true}, {0, true, 10, false}, {0, false, 0, false}} {
		d := &transport.Delivery{Positioned: c.positioned, Offset: c.offset, Count: c.count}
		if got := attempts.Suspect(d, 10); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestNearLimitLeavesHalfOfTheDeliveries(t *testing.T) {
	for limit, first := range map[int]int{1: 1, 2: 2, 3: 2, 5: 3, 20: 10} {
		for count := 1; count <= limit; count++ {
			if got := attempts.NearLimit(&transport.Delivery{Count: count}, limit); got != (count >= first) {
				t.Errorf("delivery %d of %d: got %v", count, limit, got)
			}
		}
	}
	if attempts.NearLimit(&transport.Delivery{Count: 1000}, 0) {
		t.Error("a delivery is near no limit")
	}
}
