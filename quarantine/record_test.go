package quarantine

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

func TestFingerprintIsOnePerBug(t *testing.T) {
	ids := []string{"7", "-12.50", "ord_9f8A", "550e8400-e29b-41d4-a716-446655440000", "deadbeefcafe", "ann@example.com", "Ann Lee", "xKqPzRtYwLmN", "10.0.0.1:5432"}
	bugs := map[string]string{}
	for _, bug := range []string{
		"order %s not found", "order %s is closed", "unknown currency %q", "charge %s: status 404", "charge %s: status 500", "bad reply {\"id\":\"%s\"}", "no user (%s)\nstack",
	} {
		for _, id := range ids {
			got := Fingerprint(failure.Cause{Text: fmt.Sprintf(bug, id)}, &transport.Message{Body: []byte(`{"name":"Ann Lee"}`)})
			if other, known := bugs[got]; known && other != bug || !known && id != ids[0] {
				t.Errorf("%q with %q is grouped with %q", bug, id, other)
			}
			bugs[got] = bug
		}
	}
	at := func(frame string) string { return Fingerprint(failure.Cause{Frame: frame}, &transport.Message{}) }
	equal(t, at("a.F f.go:1") == at("a.F f.go:2") && at("a.F f.go:1") != at("a.G f.go:1"), true)
}

func TestCopiesStayBounded(t *testing.T) {
	r := fill(t, 1, 1).list(Filter{}, 0)[0]
	r.Failure.Text, r.Message.Headers = strings.Repeat("SECRET", 300), headers("a", "1", "a", "2")
	size := r.Copy().Size()
	for range 50 {
		r.Message = *r.Copy()
		r.Message.Topic = "orders.dlq"
	}
	topic, _ := r.Message.Header(HeaderSourceTopic)
	equal(t, r.Message.Size() == size && string(topic) == "orders" && !strings.Contains(fmt.Sprintf("%s", r.Message.Headers), "SECRET"), true)
	equal(t, r.Message.Headers[:2], headers("a", "1", "a", "2"))

	var last *transport.Message
	small := sinkFunc(func(ms []*transport.Message) error {
		if last = ms[0]; last.Key != nil {
			return transport.ErrTooLarge
		}
		return nil
	})
	equal(t, SendCopies(t.Context(), small, []*Record{r}, false), []error{nil})
	equal(t, string(last.Body), r.ID)
}

func TestHealIsBounded(t *testing.T) {
	f := fill(t, 9, 1)
	f.edit(3, func(_ *park.Tx, l *park.Line) { l.Failure.Manual = true })
	f.edit(6, func(tx *park.Tx, l *park.Line) { l.Failure.QuarantinedAt = tx.Now.Add(-2 * healWindow) })
	for _, want := range []int{1, 1, 1, 1, 1, 0} {
		equal(t, must(Heal(f.ctx, f.book, holdtest.Cause(0).Fingerprint)), want)
		equal(t, !f.line(0).Due.IsZero(), want == 1)
		f.edit(0, func(_ *park.Tx, l *park.Line) { l.Due = time.Time{} })
	}
	f.edit(1, func(tx *park.Tx, l *park.Line) { l.Failure.Provisional, l.Due = true, tx.Now.Add(time.Minute) })
	equal(t, must(ProbeProvisional(f.ctx, f.book)), 1)
}

func TestExpireSparesWhatBlocksAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fill(t, 1, 1)
		f.hold(park.Key{Kind: park.Single, Value: "old"}, transport.Message{})
		time.Sleep(2 * time.Hour)
		f.hold(park.Key{Kind: park.Single, Value: "new"}, transport.Message{})
		equal(t, must(Expire(f.ctx, f.book, time.Hour)), 1)
		equal(t, f.totals().Tally, park.Tally{Quarantined: 2, Keys: 1})
	})
}
