package park

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

const pageSize = 1000

// getAll reads and decodes items. An absent one gives nil.
func getAll[T any](ctx context.Context, b *Book, keys []string, decode func(string, []byte) (*T, error)) ([]*T, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	items, err := b.st.Get(ctx, b.name, keys...)
	if err != nil {
		return nil, err
	}
	out := make([]*T, len(keys))
	for i, it := range items {
		if it.Version != 0 {
			if out[i], err = decode(keys[i], it.Value); err != nil {
				return nil, err
			}
		}
	}
	return out, nil
}

// scan decodes a span a page at a time.
func scan[T any](ctx context.Context, b *Book, span store.Span, decode func(store.Item) (T, error)) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		for page, err := range store.Pages(ctx, b.st, b.name, span) {
			out := make([]T, len(page))
			for i := 0; i < len(page) && err == nil; i++ {
				out[i], err = decode(page[i])
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(out, nil) {
				return
			}
		}
	}
}

// Lines reads lines by ID. An absent one gives nil.
func (b *Book) Lines(ctx context.Context, ids ...string) ([]*Line, error) {
	return getAll(ctx, b, convert(ids, LineKey), decodeLine)
}

// Entries reads entries by record ID. An absent one gives nil.
func (b *Book) Entries(ctx context.Context, recordIDs ...string) ([]*Entry, error) {
	return getAll(ctx, b, convert(recordIDs, EntryKey), decodeEntry)
}

// AllLines reads the lines whose ID is above after, in pages of the given size.
func (b *Book) AllLines(ctx context.Context, after string, size int) iter.Seq2[[]*Line, error] {
	return scan(ctx, b, store.Prefix(linePrefix, size).After(linePrefix+after), func(it store.Item) (*Line, error) {
		return decodeLine(it.Key, it.Value)
	})
}

// Held is an entry and the ID of its line.
type Held struct {
	LineID string
	*Entry
}

// AllEntries reads one line's entries in order, or every line's if lineID is
// empty, in pages of the given size. It starts above the record ID after.
func (b *Book) AllEntries(ctx context.Context, lineID, after string, size int) iter.Seq2[[]Held, error] {
	span := store.Prefix(entryPrefix+lineID, size).After(entryPrefix + max(after, lineID))
	return scan(ctx, b, span, func(it store.Item) (Held, error) {
		e, err := decodeEntry(it.Key, it.Value)
		return Held{it.Key[len(entryPrefix):][:lineIDLen], e}, err
	})
}

// Member is a line whose head has failed with some fingerprint.
type Member struct {
	LineID string
	// First is when the head first failed, to the millisecond.
	First time.Time
}

// Members selects the heads of one fingerprint and state.
type Members struct {
	Fingerprint string
	State       State
	// Since and Until bound the first failure; zero is no bound. Until is exclusive.
	Since, Until time.Time
	// Newest starts with the latest.
	Newest bool
	// After, if set, resumes the list behind that member.
	After    *Member
	PageSize int
}

// Members reads the index of failed heads.
func (b *Book) Members(ctx context.Context, q Members) iter.Seq2[[]Member, error] {
	prefix := memberSpan(q.Fingerprint, q.State)
	span := store.Prefix(prefix, q.PageSize)
	span.From, span.Reverse = prefix+stamp(q.Since), q.Newest
	if !q.Until.IsZero() {
		span.To = prefix + stamp(q.Until)
	}
	if q.After != nil {
		rest := span.After(prefix + stamp(q.After.First) + q.After.LineID)
		span.From, span.To = max(span.From, rest.From), min(span.To, rest.To)
	}
	return scan(ctx, b, span, func(it store.Item) (Member, error) {
		rest := it.Key[len(prefix):]
		return Member{rest[stampLen:], parseStamp(rest)}, nil
	})
}

// Tally counts held messages by state.
type Tally struct {
	Delayed     int64 `json:"delayed"`
	Quarantined int64 `json:"quarantined"`
	Parked      int64 `json:"parked"`
	Archived    int64 `json:"archived"`
	// Keys is the number of blocked keys.
	Keys int64 `json:"keys"`
}

func (t *Tally) set(what string, n int64) {
	switch State(what) {
	case Delayed:
		t.Delayed = n
	case Quarantined:
		t.Quarantined = n
	case Parked:
		t.Parked = n
	case Archived:
		t.Archived = n
	case countKeys:
		t.Keys = n
	}
}

// Totals counts all that a name holds.
type Totals struct {
	Tally
	// Held and Bytes are what the cap applies to: everything but archives.
	Held  int64 `json:"held"`
	Bytes int64 `json:"bytes"`
}

// Totals reads the counters, in one round trip however much is held.
func (b *Book) Totals(ctx context.Context) (Totals, error) {
	var t Totals
	items, err := b.st.Range(ctx, b.name, store.Prefix(totalPrefix, pageSize))
	for _, it := range items {
		switch what := it.Key[len(totalPrefix):]; what {
		case countHeld:
			t.Held = it.Count
		case countBytes:
			t.Bytes = it.Count
		default:
			t.set(what, it.Count)
		}
	}
	return t, err
}

// Tallies counts, by fingerprint, the failed heads and what is parked behind them.
func (b *Book) Tallies(ctx context.Context) (map[string]Tally, error) {
	tallies := map[string]Tally{}
	for page, err := range store.Pages(ctx, b.st, b.name, store.Prefix(tallyPrefix, pageSize)) {
		if err != nil {
			return nil, err
		}
		for _, it := range page {
			fingerprint, what, _ := strings.Cut(it.Key[len(tallyPrefix):], "/")
			t := tallies[fingerprint]
			t.set(what, it.Count)
			tallies[fingerprint] = t
		}
	}
	return tallies, nil
}

// InflowKept is how far back Inflow reaches.
const InflowKept = 24 * time.Hour

// Inflow is the number of failed heads that one fingerprint gained in one minute.
type Inflow struct {
	Minute      time.Time `json:"minute"`
	Fingerprint string    `json:"fingerprint"`
	Count       int64     `json:"count"`
}

// Inflow reads the minutes from since on, oldest first.
func (b *Book) Inflow(ctx context.Context, since time.Time) ([]Inflow, error) {
	span := store.Prefix(inflowPrefix, pageSize)
	span.From += stamp(since.Truncate(time.Minute))
	var all []Inflow
	for page, err := range scan(ctx, b, span, func(it store.Item) (Inflow, error) {
		rest := it.Key[len(inflowPrefix):]
		return Inflow{parseStamp(rest), rest[stampLen:], it.Count}, nil
	}) {
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
	}
	return all, nil
}

// TrimInflow forgets the minutes older than InflowKept.
func (b *Book) TrimInflow(ctx context.Context) error {
	span := store.Span{From: inflowPrefix, To: inflowPrefix + stamp(b.Now().Add(-InflowKept)), Limit: pageSize}
	return store.Prune(ctx, b.st, b.name, span, func(store.Item) bool { return true })
}
