package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/console"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

func (r *rig) beat(s control.Status) {
	s.Process, s.Running = "p1", true
	if err := control.Beat(r.t.Context(), r.book, s); err != nil {
		r.t.Fatal(err)
	}
}

func TestMessageDataStaysText(t *testing.T) {
	const markup = `"></textarea></pre><marquee>` + "\u202e\x1b"
	r := newRig(t, holdtest.Spec{}, console.Config{})
	m := transport.Message{ID: markup, Topic: markup, Key: []byte(markup), Body: []byte(markup), Headers: []transport.Header{{Key: markup, Value: []byte(markup), Type: markup}}}
	one := "?name=billing&id=" + r.hold(markup, markup, m, m)
	printable := "?name=billing&id=" + r.hold("k", markup, transport.Message{Body: []byte("</textarea><marquee>")})
	job, _ := r.preview("edit" + one + "&body=" + url.QueryEscape(markup))
	for _, target := range []string{"", "groups?name=billing", "records?name=billing", "record" + one, "edit" + one, "edit" + printable, "job?job=" + job} {
		page := r.get(target)
		if strings.Contains(page, "<marquee") || strings.ContainsAny(page, "\u202e\x1b") || !strings.Contains(page, "&lt;marquee&gt;") {
			t.Errorf("%q does not show the data as text:\n%s", target, page)
		}
	}
	if page := r.as(operatorToken, "GET records?name=billing&group="+url.QueryEscape(markup), http.StatusBadRequest).Body.String(); strings.Contains(page, "<marquee") {
		t.Errorf("an error page has markup from its URL:\n%s", page)
	}
}

func TestOverviewShowsEachNameAndWhyItHasStopped(t *testing.T) {
	st := memstore.New()
	must(holdtest.Fill(t.Context(), st, "audit-trail", holdtest.Spec{Lines: 50}))
	r := newRig(t, small, console.Config{Store: st})
	fingerprint := holdtest.Cause(0).Fingerprint
	r.beat(control.Status{
		Paused: []control.Pause{control.PausedByBreaker, control.PausedByCap}, BreakerSince: time.Now(), BreakerFingerprint: fingerprint,
		DLQError: "queue is gone", Halted: []control.Halt{{Partition: "orders/1"}}, Partitions: []transport.Progress{{ID: "orders/2", Stall: "bad CRC", StallOffset: 7}},
	})
	r.post("pause?name=billing")
	page := text(r.get(""))
	says(t, page, "billing paused 1 running breaker open", "Quarantined 6 Delayed 0 Parked behind them 12 Keys blocked 6", "6 in the last 1h",
		"cap on held messages", "queue is gone", "orders/1 is halted", "offset 7: bad CRC", "audit-trail not running", "Quarantined 50")
	if strings.Index(page, "billing") > strings.Index(page, "audit-trail") {
		t.Error("the consumer that has stopped is not first")
	}
	says(t, text(r.get("?period=24h")), "per 24 minutes · 50 in the last 24h")
	r.post("resume?name=billing&accept=" + fingerprint)
	if o := must(r.billing.Status(t.Context())).Orders; o.Paused || len(o.Accepts) != 1 {
		t.Errorf("orders after resume: %+v", o)
	}
	says(t, text(r.get("")), fingerprint+" counts as bad data")
}

func TestRecordsAreFilteredAndPaged(t *testing.T) {
	r := newRig(t, holdtest.Spec{Lines: 120, PerLine: 2}, console.Config{})
	row, next := regexp.MustCompile(`aria-label="Tick (\w+)"`), regexp.MustCompile(`data-key="n" href="([^"]*)"`)
	for filter, want := range map[string]int{
		"": 240, "state=Parked": 120, "class=invalid&state=quarantined": 40, "group=" + holdtest.Cause(1).Fingerprint: 80,
		"key=key-7": 2, "topic=other": 0, "until=2001-01-01T00:00": 0, "since=2001-01-01T00:00": 240,
	} {
		ids, target := map[string]bool{}, r.post("find?name=billing&"+filter)
		for {
			if strings.Contains(target, "key-7") {
				t.Errorf("the key is in the URL %s", target)
			}
			page := r.get(target)
			for _, m := range row.FindAllStringSubmatch(page, -1) {
				ids[m[1]] = true
			}
			m := next.FindStringSubmatch(page)
			if m == nil {
				break
			}
			target = text(m[1])
		}
		if len(ids) != want {
			t.Errorf("%q lists %d records, want %d", filter, len(ids), want)
		}
	}
}

func TestRecordViews(t *testing.T) {
	r := newRig(t, holdtest.Spec{Lines: 1, PerLine: 30}, console.Config{})
	target := "record?name=billing&id=" + r.head(0)
	says(t, text(r.get(target)), `{ "line": 0, "n": 0 }`, "bug number 0", "29 messages parked", "Further down the line")
	says(t, text(r.get(target+"&view=text")), `{"line":0,"n":0}`)
	says(t, text(r.get(target+"&view=hex")), "7b 22 6c 69")
	follower := must(r.billing.Followers(t.Context(), r.head(0), "", 1)).Records[0].ID
	says(t, text(r.get("record?name=billing&id="+follower)), "It runs once "+r.head(0))
	says(t, text(r.get("record?name=billing&id="+r.hold("k", "e", transport.Message{}))), "tombstone")
	says(t, text(r.get("audit?name=billing")), "operator token inspect 1 "+follower)
}

func TestBadInputNamesItsCause(t *testing.T) {
	r := newRig(t, small, console.Config{})
	one := "?name=billing&id=" + r.head(0)
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"GET groups?name=nobody", 404, "no such consumer"},
		{"GET groups", 400, "want 1 to 100 letters"},
		{"GET record?name=billing&id=7", 400, "not a record ID"},
		{"GET record?name=billing&id=" + strings.Repeat("0", 24), 404, "may have succeeded"},
		{"GET records?name=billing&since=yesterday", 400, "want a time in UTC"},
		{"GET records?name=billing&cursor=x", 400, "cursor"},
		{"GET records?name=billing&sealed_key=x", 400, "another token"},
		{"POST preview?name=billing&do=discard", 400, "No record is ticked"},
		{"POST preview" + one + "&do=erase", 400, "it can replay and discard"},
		{"POST export?name=billing&scope=filter&topic=other", 404, "nothing to export"},
		{"POST confirm?job=x&rate=NaN", 400, "messages a second"},
		{"POST edit" + one + "&view=hex&body=00+zz", 400, "see byte 2"},
		{"POST edit" + one + "&body=" + strings.Repeat("x", 300<<10), 413, "--replace"},
		{"POST login?token=" + strings.Repeat("x", 3<<20), 413, "larger than the limit"},
	} {
		says(t, text(r.as(operatorToken, c.line, c.status).Body.String()), c.want)
	}
}

func TestConfirmActsOnExactlyThePreview(t *testing.T) {
	r := newRig(t, small, console.Config{})
	job, page := r.preview("preview?name=billing&do=discard&scope=filter&group=" + holdtest.Cause(0).Fingerprint)
	says(t, page, "Discarded for good 2 Followers released 4", "No process of billing is running")
	whole, page := r.preview("revise?with=whole_line&job=" + job)
	says(t, page, "Followers discarded too 4", "Discard 6 messages")
	if held := r.totals().Held; held != 18 {
		t.Fatalf("previews left %d of 18 held", held)
	}
	r.hold("late", "same group", holdtest.Message(99, 0))
	r.hold(holdtest.Key(0), "", holdtest.Message(0, 99))
	for range 2 {
		says(t, r.confirm(whole), "Discard finished", "Messages discarded 6")
	}
	says(t, r.confirm(job), "Messages discarded 0", "No longer held, and so left out: 2 records")
	if held := r.totals().Held; held != 14 {
		t.Errorf("%d are held, want the 12 of other groups and the 2 that came late", held)
	}
}

func TestDeadPreviewsDoNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, small, console.Config{})
		cancelled, _ := r.preview("preview?name=billing&do=discard&scope=filter")
		r.post("cancel?job=" + cancelled)
		says(t, r.confirm(cancelled), "Discard cancelled", "Nothing was changed")
		old, _ := r.preview("preview?name=billing&do=discard&scope=filter")
		time.Sleep(31 * time.Minute)
		r.as(operatorToken, "POST confirm?job="+old, http.StatusNotFound)
		if held := r.totals().Held; held != 18 {
			t.Errorf("%d of 18 are held", held)
		}
	})
}

func TestCancelLeavesTheRestOfAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, holdtest.Spec{Lines: 500}, console.Config{})
		r.beat(control.Status{})
		job, _ := r.preview("preview?name=billing&do=replay&scope=filter")
		r.post("confirm?rate=10&job=" + job)
		says(t, r.await(job, "applying"), "Handed to the consumer 10 Records to go 490")
		says(t, text(r.get("")), "Your replay of 500 records of billing is running")
		r.post("cancel?job=" + job)
		says(t, r.await(job, "finished"), "Replay cancelled", "Left as they were 490")
		if got := r.totals(); got.Delayed != 10 || got.Quarantined != 490 {
			t.Errorf("totals %+v", got)
		}
	})
}

func TestArchivesReplayOnlyOnTheOperatorsWord(t *testing.T) {
	r := newRig(t, holdtest.Spec{}, console.Config{})
	if err := r.book.Update(t.Context(), func(tx *park.Tx) error {
		holdtest.Hold(tx, park.Key{Kind: park.Archive, Value: "a"}, holdtest.Cause(0), holdtest.Message(0, 0)).State = park.Archived
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	refused := must(url.Parse(r.post("preview?name=billing&do=replay&scope=filter&state=archived"))).Query().Get("job")
	says(t, r.confirm(refused), "Order need not be kept: preview")
	job, page := r.preview("revise?with=unordered&job=" + refused)
	says(t, page, "1 imported record will run out of order")
	says(t, r.confirm(job), "Replay is waiting", "Handed to the consumer 1")
}

func TestEditKeepsBytes(t *testing.T) {
	r := newRig(t, holdtest.Spec{}, console.Config{})
	for i, c := range []struct{ body, shown, form, want string }{
		{"\n{}", ">\n\n{}</textarea>", "body=%0D%0A%7B", "\n{"},
		{"a\r\n\xff", ">\n61 0d 0a ff</textarea>", "view=hex&body=62+0D%0D%0A0a+00", "b\r\n\x00"},
	} {
		id := r.hold(fmt.Sprint(i), "e", transport.Message{Body: []byte(c.body)})
		says(t, r.get("edit?name=billing&id="+id), c.shown)
		job, _ := r.preview("edit?name=billing&id=" + id + "&" + c.form)
		outrun, _ := r.preview("edit?name=billing&id=" + id + "&body=other")
		says(t, r.confirm(job), "The edit was saved")
		says(t, r.confirm(outrun), "it was not edited")
		if got := must(r.billing.Show(t.Context(), id)); string(got.Message.Body) != c.want || string(got.Original.Body) != c.body || got.State != park.Delayed {
			t.Errorf("body %q, original %q, state %s", got.Message.Body, got.Original.Body, got.State)
		}
	}
}

func TestExportIsExactAndAudited(t *testing.T) {
	r := newRig(t, small, console.Config{})
	m := transport.Message{Key: []byte{0xff}, Body: []byte("a\r\n\x00"), Headers: []transport.Header{{Key: "h", Value: []byte{}}, {Key: "h"}}}
	w := r.as(operatorToken, "POST export?name=billing&id="+r.hold("k", "e", m), http.StatusOK)
	says(t, w.Header().Get("Content-Disposition"), "attachment")
	if got := must(msgfile.ReadAll(w.Body, msgfile.Auto)); len(got) != 1 || !reflect.DeepEqual(*got[0], m) {
		t.Errorf("exported %+v, want %+v", got, m)
	}
	if log := r.log(); len(log) != 1 || log[0].Action != "export" {
		t.Errorf("audit log %+v", log)
	}
}

// metered counts the items that are read, and can refuse writes.
type metered struct {
	store.Store
	items    atomic.Int64
	readOnly atomic.Bool
}

func (m *metered) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	m.items.Add(int64(len(keys)))
	return m.Store.Get(ctx, space, keys...)
}

func (m *metered) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	items, err := m.Store.Range(ctx, space, span)
	m.items.Add(int64(len(items)))
	return items, err
}

func (m *metered) Commit(ctx context.Context, space string, b store.Commit) error {
	if m.readOnly.Load() {
		return errors.New("the store is read-only")
	}
	return m.Store.Commit(ctx, space, b)
}

func TestPagesReadABoundedNumberOfItems(t *testing.T) {
	t.Parallel()
	st := &metered{Store: memstore.New()}
	r := newRig(t, holdtest.Spec{Lines: 2000, PerLine: 2}, console.Config{Store: st})
	for _, line := range append(r.viewerRequests(), "GET records?name=billing&state=parked", "GET "+r.post("find?name=billing&key=absent")) {
		st.items.Store(0)
		r.as(viewerToken, line, http.StatusOK)
		if n := st.items.Load(); n == 0 || n > 800 {
			t.Errorf("%s read %d items of a store that holds 4,000 messages", line, n)
		}
	}
}

func TestNoPayloadWithoutItsAuditEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := &metered{Store: memstore.New()}
		r := newRig(t, holdtest.Spec{}, console.Config{Store: st})
		one := "?name=billing&id=" + r.hold("k", "e", transport.Message{Body: []byte("card-number")})
		st.readOnly.Store(true)
		for _, line := range []string{"GET record" + one, "GET edit" + one, "POST export" + one} {
			if page := r.as(operatorToken, line, http.StatusInternalServerError).Body.String(); strings.Contains(page, "card-number") || !strings.Contains(page, "read-only") {
				t.Errorf("%s: %s", line, text(page))
			}
		}
	})
}
