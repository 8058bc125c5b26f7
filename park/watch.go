package park

import (
	"context"
	"hash/maphash"
	"sync"
	"time"
)

const (
	// watchLimit is the most lines that a Watch loads, and watchGrowth the most
	// that it goes on to remember. Past them, each batch asks the store about its
	// own keys.
	watchLimit  = 20_000
	watchGrowth = 400_000
	// reloadGap is the least time between two loads of the whole set.
	reloadGap = 2 * time.Second
	// recallFor is how long Recall trusts the memory after a Lookup.
	recallFor = 250 * time.Millisecond
)

// Watch tells which keys may have a line, in one read for each batch.
//
// It remembers the keys that have one, and the store's count of lines ever
// begun. While that count has risen only by this process's own writes, the
// memory is complete and the count is all that it reads. Lookups and holds must
// happen in one order, so only Recall and Fading may be called from another
// goroutine.
type Watch struct {
	book   *Book
	seed   maphash.Seed
	births int64
	reload time.Time
	forgot bool

	mu      sync.Mutex          // held to change these, and by Recall
	keys    map[uint64]struct{} // nil while it is not known to be complete
	checked time.Time
}

// Watch returns a Watch that knows nothing yet.
func (b *Book) Watch() *Watch { return &Watch{book: b, seed: maphash.MakeSeed()} }

func (w *Watch) hash(key Key) uint64 { return maphash.String(w.seed, key.Value) + uint64(key.Kind) }

// Lookup calls maybe with the index of each of n keys that may have a line.
// The others certainly have none.
func (w *Watch) Lookup(ctx context.Context, n int, key func(int) Key, maybe func(int)) error {
	if w.keys == nil && !time.Now().Before(w.reload) {
		if err := w.load(ctx); err != nil {
			return err
		}
	}
	if w.keys != nil {
		asked := time.Now()
		items, err := w.book.st.Get(ctx, w.book.name, totalPrefix+countBirths)
		if err != nil {
			return err
		}
		if items[0].Count == w.births {
			w.set(w.keys, asked)
			w.match(n, key, maybe)
			return nil
		}
		w.set(nil, time.Time{})
	}
	return w.ask(ctx, n, key, maybe)
}

// Recall is Lookup from memory, for a source whose keys no other process
// receives. It reports false, and the caller must use Lookup, unless one has
// confirmed the memory a moment ago.
func (w *Watch) Recall(now time.Time, n int, key func(int) Key, maybe func(int)) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keys == nil || now.Sub(w.checked) > recallFor {
		return false
	}
	w.match(n, key, maybe)
	return true
}

// Fading reports whether Recall will soon need a Lookup.
func (w *Watch) Fading(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return now.Sub(w.checked) > recallFor/2
}

func (w *Watch) match(n int, key func(int) Key, maybe func(int)) {
	for i := 0; i < n && len(w.keys) > 0; i++ {
		if _, ok := w.keys[w.hash(key(i))]; ok {
			maybe(i)
		}
	}
}

func (w *Watch) set(keys map[uint64]struct{}, checked time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keys, w.checked = keys, checked
}

func (w *Watch) ask(ctx context.Context, n int, key func(int) Key, maybe func(int)) error {
	var keys []string
	place, places := make(map[Key]int, n), make([]int, n)
	for i := range n {
		k := key(i)
		at, ok := place[k]
		if !ok {
			at = len(keys)
			place[k], keys = at, append(keys, LineKey(w.book.LineID(k)))
		}
		places[i] = at
	}
	items, err := w.book.st.Get(ctx, w.book.name, keys...)
	if err != nil {
		return err
	}
	for i, at := range places {
		if items[at].Version != 0 {
			maybe(i)
		}
	}
	return nil
}

// load reads the count before the lines, so that a line begun meanwhile shows
// as a changed count.
func (w *Watch) load(ctx context.Context) error {
	start := time.Now()
	defer func() { w.reload = time.Now().Add(max(reloadGap, 50*time.Since(start))) }()
	items, err := w.book.st.Get(ctx, w.book.name, totalPrefix+countBirths, totalPrefix+countLines, totalPrefix+string(Archived))
	if err != nil || items[1].Count+items[2].Count > watchLimit {
		return err
	}
	keys := map[uint64]struct{}{}
	for page, err := range w.book.AllLines(ctx, "", pageSize) {
		if err != nil {
			return err
		}
		for _, l := range page {
			keys[w.hash(l.Key)] = struct{}{}
		}
	}
	w.births, w.forgot = items[0].Count, false
	w.set(keys, time.Time{})
	return nil
}

// Committed takes note of the lines that tx began. Call it only once tx is
// known to have committed.
func (w *Watch) Committed(tx *Tx) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keys == nil {
		return
	}
	w.births += int64(len(tx.births))
	for _, key := range tx.births {
		w.keys[w.hash(key)] = struct{}{}
	}
	if len(w.keys) > watchGrowth {
		w.keys = nil
	}
}

// Blocked takes note that the key has a line.
func (w *Watch) Blocked(key Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keys != nil {
		w.keys[w.hash(key)] = struct{}{}
	}
}

// Free takes note that the key's line was absent or drained when last read.
func (w *Watch) Free(key Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.keys, w.hash(key))
	w.forgot = true
}

// Rewind takes note that a partition has come from another owner: it may have
// begun lines, and old messages may come again, for which drained lines matter.
func (w *Watch) Rewind() {
	if w.forgot {
		w.set(nil, time.Time{})
	} else {
		w.set(w.keys, time.Time{})
	}
}
