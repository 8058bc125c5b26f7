package quarantine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

func TestGroupsAndList(t *testing.T) {
	f := fill(t, 30, 4)
	f.hold(park.Key{Kind: park.Single, Value: "s"}, transport.Message{Key: []byte(holdtest.Key(1)), Topic: "refunds"})
	f.edit(0, func(tx *park.Tx, l *park.Line) { l.Replay(tx.Now, 0) })
	f.edit(2, func(tx *park.Tx, l *park.Line) { tx.Remove(l, tx.Entry(l, l.Head)) })

	groups := must(f.Groups(f.ctx, 0))
	equal(t, len(groups), 3)
	g := groups[0]
	equal(t, g.Cause, holdtest.Cause(0))
	equal(t, g.Tally, park.Tally{Delayed: 1, Quarantined: 10, Parked: 30, Keys: 10})
	equal(t, [2]int64{g.Count, g.Inflow}, [2]int64{11, 11})
	equal(t, g.First.Before(g.Last), true)

	soon := time.Now().Add(time.Hour)
	for _, c := range []struct {
		Filter
		want int
	}{
		{Filter{}, 120}, {Filter{Group: strings.ToUpper(g.Fingerprint)}, 41}, {Filter{Class: "Malformed"}, 40},
		{Filter{States: []park.State{"Parked"}}, 89}, {Filter{States: []park.State{park.Delayed}}, 2},
		{Filter{Class: "invalid", States: []park.State{park.Quarantined}}, 9},
		{Filter{Key: []byte(holdtest.Key(1))}, 5}, {Filter{Key: []byte("none")}, 0},
		{Filter{Topic: "refunds"}, 1}, {Filter{Since: soon}, 0}, {Filter{Until: soon}, 120},
	} {
		for _, limit := range []int{1, 7, 1000} {
			if got := len(f.list(c.Filter, limit)); got != c.want {
				t.Errorf("%+v in pages of %d: %d records, want %d", c.Filter, limit, got, c.want)
			}
		}
	}
	_, err := f.List(f.ctx, Filter{}, "junk", 0)
	equal(t, errors.Is(err, ErrRefused), true)

	page := must(f.Followers(f.ctx, f.line(1).HeadID(), "", 2))
	rest := must(f.Followers(f.ctx, f.line(1).HeadID(), page.Next, 2))
	equal(t, []string{page.Records[0].Message.ID, rest.Records[0].Message.ID, rest.Next}, []string{"m-1-1", "m-1-3", ""})
}

// echo applies each commit and then reports a conflict, as a client's resend does.
type echo struct{ store.Store }

func (e echo) Commit(ctx context.Context, space string, c store.Commit) error {
	return errors.Join(e.Store.Commit(ctx, space, c), store.ErrConflict)
}

func TestReplayActsOnThePreviewOnce(t *testing.T) {
	f := fill(t, 3, 3)
	f.Consumer = must(NewAdmin(echo{f.book.Store()}, "ann").Open(f.ctx, "billing"))
	var p *Plan
	equal(t, json.Unmarshal(must(json.Marshal(f.plan(Request{Action: ActionReplay}))), &p), nil)
	late := fixture{must(NewAdmin(f.book.Store().(echo).Store, "").Open(f.ctx, "billing")), t, f.ctx}
	late.hold(key(9), holdtest.Message(9, 0))
	equal(t, p.Token() == f.plan(Request{Action: ActionReplay}).Token(), false)

	equal(t, must(f.Replay(f.ctx, p, Options{})), Result{Total: 3, Done: 3, Released: 6, NoConsumer: true})
	equal(t, [2]float64{f.line(0).Rate, float64(f.totals().Quarantined)}, [2]float64{100, 1})
	late.edit(0, func(tx *park.Tx, l *park.Line) { tx.Remove(l, tx.Entry(l, l.Head)) })
	late.edit(1, func(_ *park.Tx, l *park.Line) { l.State, l.Due = park.Quarantined, time.Time{} })
	equal(t, must(f.Wait(f.ctx, p, nil)), Outcome{Succeeded: 1, Failed: 1, Pending: 1, Draining: 2, NoConsumer: true})
	equal(t, must(f.Replay(f.ctx, p, Options{})), Result{Total: 3, Gone: 1, Changed: 2, NoConsumer: true})

	l := f.line(2)
	_, err := f.Plan(f.ctx, Request{Action: ActionReplay, IDs: []string{park.RecordID(l.ID, l.Head+1)}})
	equal(t, errors.Is(err, ErrRefused) && strings.Contains(err.Error(), l.HeadID()), true)
	_, err = f.Discard(f.ctx, p, Options{})
	equal(t, errors.Is(err, ErrRefused), true)
}

func TestCancelLeavesTheRest(t *testing.T) {
	f := fill(t, 250, 1)
	ctx, cancel := context.WithCancel(f.ctx)
	res, err := f.Replay(ctx, f.plan(Request{Action: ActionReplay}), Options{Progress: func(Result) { cancel() }})
	equal(t, err, context.Canceled)
	equal(t, [2]int{res.Done, int(f.totals().Quarantined)}, [2]int{200, 50})
}

func TestDiscardNeverReleasesADoomedFollower(t *testing.T) {
	f := fill(t, 1, 4500)
	f.edit(0, func(tx *park.Tx, l *park.Line) { l.Replay(tx.Now, 0) })
	p := f.plan(Request{Action: ActionDiscard, WholeLine: true, IDs: []string{f.line(0).HeadID()}})
	f.hold(key(0), holdtest.Message(0, -1))
	ctx, cancel := context.WithCancel(f.ctx)
	part, err := f.Discard(ctx, p, Options{Progress: func(Result) { cancel() }})
	equal(t, err, context.Canceled)
	equal(t, len(must(f.book.Due(f.ctx, time.Now().Add(24*time.Hour), 1))), 0)

	res := must(f.Discard(f.ctx, p, Options{}))
	equal(t, [3]int64{int64(res.Done), part.Removed + res.Removed, res.Released}, [3]int64{1, 4500, 1})
	left := f.list(Filter{}, 0)
	equal(t, [2]string{left[0].Message.ID, string(left[0].State)}, [2]string{"m-0--1", "delayed"})
}

func TestBusyAndHungLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fill(t, 3, 1)
		f.lease(0, false)
		f.lease(1, false)
		f.lease(2, true)
		go func() {
			for time.Sleep(time.Second); f.line(1).Recall.IsZero(); {
				time.Sleep(time.Second)
			}
			f.edit(1, func(_ *park.Tx, l *park.Line) { l.Lease = park.Lease{} })
		}()
		res := must(f.Discard(f.ctx, f.plan(Request{Action: ActionDiscard}), Options{}))
		equal(t, res, Result{Total: 3, Done: 2, Removed: 2, Busy: []string{f.line(0).HeadID()}, NoConsumer: true})
		equal(t, errors.Is(f.Replace(f.ctx, res.Busy[0], &transport.Message{}), ErrBusy), true)
		equal(t, f.line(2).Hung(time.Now()) && f.line(2).Len == 0, true)
	})
}

func TestAStalledHolderLosesAChangedLine(t *testing.T) {
	f := fill(t, 1, 1)
	f.edit(0, func(tx *park.Tx, l *park.Line) { l.Lease = park.Lease{Token: 7, Until: tx.Now.Add(-time.Second)} })
	equal(t, f.Replace(f.ctx, f.line(0).HeadID(), &transport.Message{}), nil)
	equal(t, [2]uint64{f.line(0).Lease.Token, f.line(0).SuspectTo}, [2]uint64{0, f.line(0).Next})
}

func TestReplaceShowAndAudit(t *testing.T) {
	f := fill(t, 1, 2)
	id := f.line(0).HeadID()
	for _, body := range []string{"one", "two"} {
		equal(t, f.Replace(f.ctx, strings.ToUpper(id), &transport.Message{Body: []byte(body)}), nil)
	}
	equal(t, errors.Is(f.Replace(f.ctx, id, &transport.Message{Key: []byte("other")}), ErrRefused), true)
	var shown struct {
		ID, Key, Body, Fingerprint string
		Original                   struct{ Body string }
	}
	equal(t, json.Unmarshal(must(json.Marshal(must(f.Show(f.ctx, id)))), &shown), nil)
	equal(t, []string{shown.ID, shown.Key, shown.Body, shown.Fingerprint, shown.Original.Body},
		[]string{id, "key-0", "two", holdtest.Cause(0).Fingerprint, `{"line":0,"n":0}`})
	equal(t, must(f.Export(f.ctx, Selection{Filter: Filter{Key: []byte("key-0")}}, func(*Record) error { return nil })), 2)
	equal(t, errors.Join(f.Pause(f.ctx), f.Skip(f.ctx, "orders/0", 5)), nil)
	equal(t, must(f.Status(f.ctx)).Orders.Paused, true)
	equal(t, f.Resume(f.ctx, ResumeOptions{Accept: []string{shown.Fingerprint}}), nil)
	o := must(f.Status(f.ctx)).Orders
	equal(t, !o.Paused && o.Resumes == 1 && len(o.Accepts) == 1 && len(o.Skips) == 1, true)

	page := must(f.Audit(f.ctx, "", 4))
	var actions []Action
	for _, e := range append(page.Entries, must(f.Audit(f.ctx, page.Next, 4)).Entries...) {
		actions = append(actions, e.Action)
		equal(t, e.Actor == "ann" && !bytes.Contains(must(json.Marshal(e)), []byte("key-0")), true)
	}
	equal(t, actions, []Action{"resume", "skip", "pause", "export", "inspect", "edit", "edit"})
}

func TestRepublishKeepsOrderThroughAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := fill(t, 3, 40)
		got, calls := map[string][]string{}, 0
		sink := sinkFunc(func(ms []*transport.Message) error {
			equal(t, len(must(f.book.Due(f.ctx, time.Now().Add(30*time.Second), 1))), 0)
			errs := make([]error, len(ms))
			calls++
			for i, m := range ms {
				if calls == 3 && i >= 4 {
					errs[i] = io.ErrClosedPipe
				} else {
					got[string(m.Key)] = append(got[string(m.Key)], string(m.Body))
				}
			}
			return transport.NewSendError(errs)
		})
		p, start := f.plan(Request{Action: ActionRepublish}), time.Now()
		part, err := f.Republish(f.ctx, p, sink, Options{})
		equal(t, errors.Is(err, io.ErrClosedPipe) && f.totals().Quarantined == 3, true)
		res := must(f.Republish(f.ctx, p, sink, Options{}))
		equal(t, [3]int64{int64(res.Done), part.Removed + res.Removed, f.totals().Held}, [3]int64{3, 120, 0})
		equal(t, time.Since(start) >= time.Second, true)
		for i := range 120 {
			equal(t, got[holdtest.Key(i/40)][i%40], string(holdtest.Message(i/40, i%40).Body))
		}
	})
}

func TestEraseLeavesNoTrace(t *testing.T) {
	const marker = "zoë@example.com"
	f := fill(t, 4, 2)
	st, m := f.book.Store(), transport.Message{Key: []byte(marker)}
	equal(t, control.WriteProfile(f.ctx, f.book, control.Profile{DLQ: true}), nil)
	other := fixture{must(NewAdmin(st, "").Create(f.ctx, "mail")), t, f.ctx}
	other.hold(park.Key{Kind: park.Single, Value: "1"}, m)
	f.update(func(tx *park.Tx) {
		l := holdtest.Hold(tx, park.Key{Value: marker}, holdtest.Cause(0), make([]transport.Message, 2100)...)
		l.Marks = []park.Mark{{Partition: "p"}}
	})
	other.update(func(tx *park.Tx) {
		l := tx.Open(park.Key{Value: marker})
		l.Marks = []park.Mark{{Partition: "p"}}
		tx.Save(l)
	})
	f.hold(key(0), transport.Message{Body: []byte(`{"to":"zo\u00eb@example.com"}`)})
	f.hold(key(0), holdtest.Message(0, 3))
	f.edit(1, func(_ *park.Tx, l *park.Line) { l.Failure.Text = "no user " + marker })
	f.hold(key(7), transport.Message{Headers: headers("to", marker)})
	equal(t, f.Replace(f.ctx, f.line(7).HeadID(), &transport.Message{Headers: headers("to", "x")}), nil)

	admin := NewAdmin(st, "ann")
	byKey := must(admin.Erase(f.ctx, Erasure{Key: []byte(marker), DryRun: true}))
	equal(t, [2]int{len(byKey[0].Erased), len(byKey[1].Erased)}, [2]int{2100, 1})
	r := must(admin.Erase(f.ctx, Erasure{Content: []byte(marker)}))
	equal(t, [4]int{len(r[0].Erased), len(r[0].Scrubbed), len(r[0].Copies), len(r[1].Erased)}, [4]int{2101, 2, 2, 1})
	equal(t, [2]int{int(f.totals().Held), len(f.list(Filter{}, 0))}, [2]int{10, 10})
	for _, name := range []string{"billing", "mail"} {
		for _, it := range must(st.Range(f.ctx, name, store.Prefix("", 10_000))) {
			if bytes.Contains(it.Value, []byte("example.com")) {
				t.Errorf("%s %s keeps it: %q", name, it.Key, it.Value)
			}
		}
	}
	_, err := admin.Erase(f.ctx, Erasure{Content: []byte{}})
	equal(t, errors.Is(err, ErrRefused), true)
}

func TestRender(t *testing.T) {
	equal(t, Render([]byte("{\"a\":\"\u202e\"}"), "", 0).Text, "{\n  \"a\": \"\\u202e\"\n}")
	equal(t, Render([]byte("é\x1b[2J\r\n\u009b"), ViewJSON, 0), Rendered{View: ViewText, Text: "é\\x1b[2J\\r\n\\u009b", Size: 10})
	equal(t, Render([]byte{0xff, 1, 2}, "", 2).Text[:16], "00000000  ff 01 ")
	equal(t, Render(nil, ViewHex, 0).View, ViewNone)
	equal(t, Visible("a\n\xff\u2066"), `a\n\xff\u2066`)
}
