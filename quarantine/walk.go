package quarantine

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/park"
)

// The passes of a walk.
const (
	passKey     = iota // the line of the filter's key
	passFailed         // failed heads, from the index
	passWaiting        // entries that have not failed
	passDone
)

// position is how far a walk has come. It holds no message data.
type position struct {
	Pass  int    `json:"p"`
	Group string `json:"g,omitempty"`
	State int    `json:"s,omitempty"`
	// First and Line name the last line that is finished.
	First int64  `json:"f,omitempty"`
	Line  string `json:"l,omitempty"`
	// Entry is the last record read of the line after that.
	Entry string `json:"e,omitempty"`
}

func (p position) valid() bool {
	plain := !slices.ContainsFunc([]byte(p.Group+p.Line+p.Entry), func(b byte) bool { return b < '0' || b > 'z' })
	return plain && len(p.Group+p.Line+p.Entry) < 100 && p.Pass >= 0 && p.Pass < passDone && p.State >= 0 && p.State < len(headStates)
}

// walker finds the records of a filter in steps of bounded cost.
type walker struct {
	book    *park.Book
	f       Filter
	totals  park.Totals
	tallies map[string]park.Tally
	groups  []string
	at      position
	// bare leaves the entries of failed heads unread where the filter allows.
	bare bool
}

func (c *Consumer) walker(ctx context.Context, f Filter) (*walker, error) {
	w := &walker{book: c.book}
	var err error
	if w.f, err = f.checked(); err != nil {
		return nil, err
	}
	if w.totals, err = c.book.Totals(ctx); err != nil {
		return nil, err
	}
	if w.tallies, err = c.book.Tallies(ctx); err != nil {
		return nil, err
	}
	w.groups = slices.DeleteFunc(slices.Sorted(maps.Keys(w.tallies)), func(g string) bool { return w.f.Group != "" && g != w.f.Group })
	return w, nil
}

// step returns at most limit records, and always moves on.
func (w *walker) step(ctx context.Context, limit int) ([]*Record, error) {
	switch w.at.Pass {
	case passKey:
		return w.keyed(ctx, limit)
	case passFailed:
		return w.failed(ctx, limit)
	default:
		return w.waiting(ctx, limit)
	}
}

func (w *walker) keyed(ctx context.Context, limit int) ([]*Record, error) {
	if w.f.Key == nil {
		w.at = position{Pass: passFailed}
		return nil, nil
	}
	lines, err := w.book.Lines(ctx, w.book.LineID(park.Key{Value: string(w.f.Key)}))
	if err != nil {
		return nil, err
	}
	var records []*Record
	if l := lines[0]; l != nil {
		if records, err = w.entries(ctx, l, limit); err != nil || w.at.Entry != "" {
			return records, err
		}
	}
	// If every line blocks, all are of one kind, and a key has no other line.
	w.at = position{Pass: passFailed}
	if t := w.totals; t.Keys == t.Delayed+t.Quarantined+t.Archived {
		sample, err := first(w.book.AllLines(ctx, "", 1))
		if err != nil {
			return nil, err
		}
		if len(sample) == 0 || sample[0].Len > 0 && sample[0].Key.Kind == park.ByKey {
			w.at.Pass = passDone
		}
	}
	return records, nil
}

// entries reads on in one line. It leaves at.Entry empty once that is finished.
func (w *walker) entries(ctx context.Context, l *park.Line, limit int) ([]*Record, error) {
	after := w.at.Entry
	if after == "" && w.at.Pass == passWaiting && l.Failure != nil {
		after = l.HeadID()
	}
	size := int(fit(l, scanStep))
	page, err := first(w.book.AllEntries(ctx, l.ID, after, size))
	if err != nil {
		return nil, err
	}
	var records []*Record
	w.at.Entry = ""
	for i, h := range page {
		r := NewRecord(w.book.Name(), l, h.Entry)
		if w.f.record(r) {
			records = append(records, r)
		}
		last := r.Seq+1 >= l.Next || r.Seq == l.Head && !w.f.wants(park.Parked)
		if last || len(records) == limit || i+1 == size {
			if !last {
				w.at.Entry = r.ID
			}
			break
		}
	}
	return records, nil
}

// indexed reads the next lines from the index of failed heads, of the spans
// that want accepts. It returns none when it has only moved on.
func (w *walker) indexed(ctx context.Context, q park.Members, want func(park.Tally, park.State) bool) ([]park.Member, []*park.Line, error) {
	i, found := slices.BinarySearch(w.groups, w.at.Group)
	if i == len(w.groups) {
		w.at = position{Pass: w.at.Pass + 1}
		return nil, nil, nil
	}
	if !found {
		w.at = position{Pass: w.at.Pass, Group: w.groups[i]}
	}
	q.Fingerprint, q.State, q.Newest, q.PageSize = w.at.Group, headStates[w.at.State], true, scanStep
	if t := w.tallies[q.Fingerprint]; heads(t, q.State) > 0 && want(t, q.State) {
		if w.at.Line != "" {
			q.After = &park.Member{LineID: w.at.Line, First: time.UnixMilli(w.at.First)}
		} else if w.f.Class != "" {
			q.PageSize = 1
		}
		members, err := first(w.book.Members(ctx, q))
		if err != nil {
			return nil, nil, err
		}
		lines, err := w.book.Lines(ctx, lineIDs(members)...)
		// A group has one class, so one line can rule it out.
		wrongClass := slices.ContainsFunc(lines, func(l *park.Line) bool { return w.isMember(l) && !w.f.cause(l) })
		if err != nil || len(members) > 0 && !wrongClass {
			return members, lines, err
		}
	}
	if w.at = (position{Pass: w.at.Pass, Group: w.at.Group, State: w.at.State + 1}); w.at.State == len(headStates) {
		w.at.Group, w.at.State = w.at.Group+"0", 0 // the least name above it
	}
	return nil, nil, nil
}

func (w *walker) isMember(l *park.Line) bool {
	return l != nil && l.Failure != nil && l.Failure.Fingerprint == w.at.Group && l.State == headStates[w.at.State]
}

// otherKey reports whether the line is another key's, or was read by passKey.
func (w *walker) otherKey(l *park.Line) bool { return w.f.Key != nil && l.Key.Kind == park.ByKey }

func (w *walker) failed(ctx context.Context, limit int) ([]*Record, error) {
	q := park.Members{Since: w.f.Since}
	if !w.f.Until.IsZero() {
		q.Until = w.f.Until.Add(time.Millisecond) // the index rounds down
	}
	members, lines, err := w.indexed(ctx, q, func(_ park.Tally, s park.State) bool { return w.f.wants(s) })
	if err != nil {
		return nil, err
	}
	bare := w.bare && w.f.Key == nil
	var chosen []*park.Line
	var ids []string
	for i, size := 0, int64(0); i < len(lines) && len(chosen) < limit && (bare || size < readBytes); i++ {
		w.at.First, w.at.Line = members[i].First.UnixMilli(), members[i].LineID
		if l := lines[i]; w.isMember(l) && !w.otherKey(l) && w.f.head(l) {
			chosen, ids, size = append(chosen, l), append(ids, l.HeadID()), size+l.Bytes/l.Len
		}
	}
	var entries []*park.Entry
	if bare {
		for _, l := range chosen {
			entries = append(entries, &park.Entry{Seq: l.Head})
		}
	} else if entries, err = w.book.Entries(ctx, ids...); err != nil {
		return nil, err
	}
	var records []*Record
	for i, e := range entries {
		if e == nil {
			continue
		}
		if r := NewRecord(w.book.Name(), chosen[i], e); w.f.record(r) {
			records = append(records, r)
		}
	}
	return records, nil
}

// waitingTouch is the most lines whose entries one step reads.
const waitingTouch = 20

func (w *walker) waiting(ctx context.Context, limit int) ([]*Record, error) {
	unfailed := w.totals.Delayed
	for _, t := range w.tallies {
		unfailed -= t.Delayed
	}
	parked := w.f.wants(park.Parked) && w.totals.Parked > 0
	var members []park.Member
	var lines []*park.Line
	var err error
	switch {
	case parked && w.f.byCause():
		members, lines, err = w.indexed(ctx, park.Members{}, func(t park.Tally, _ park.State) bool { return t.Parked > 0 })
	case parked || !w.f.byCause() && w.f.wants(park.Delayed) && unfailed > 0:
		if lines, err = first(w.book.AllLines(ctx, w.at.Line, scanStep)); len(lines) == 0 {
			w.at.Pass = passDone
		}
		for _, l := range lines {
			members = append(members, park.Member{LineID: l.ID})
		}
	default:
		w.at.Pass = passDone
	}
	var records []*Record
	for i, touched := 0, 0; err == nil && i < len(lines) && len(records) < limit && touched < waitingTouch; i++ {
		l := lines[i]
		if l != nil && !w.otherKey(l) && w.f.cause(l) && (parked && l.Len > 1 || l.Len > 0 && l.Failure == nil && w.f.wants(l.State)) {
			// The line that was being read may be gone, or a new one before it.
			if id, _, _ := park.ParseRecordID(w.at.Entry); id != l.ID {
				w.at.Entry = ""
			}
			var more []*Record
			more, err = w.entries(ctx, l, limit-len(records))
			if records, touched = append(records, more...), touched+1; w.at.Entry != "" {
				break
			}
		}
		w.at.First, w.at.Line = max(0, members[i].First.UnixMilli()), members[i].LineID
	}
	return records, err
}

// fit is how many of a line's entries to handle at once: at least one.
func fit(l *park.Line, most int64) int64 {
	return max(1, min(most, readBytes/max(1, l.Bytes/max(1, l.Len))))
}

// first returns the first of some pages.
func first[T any](pages iter.Seq2[[]T, error]) ([]T, error) {
	for page, err := range pages {
		return page, err
	}
	return nil, nil
}

func lineIDs(members []park.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.LineID
	}
	return ids
}
