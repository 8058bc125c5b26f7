package alert

import (
	"context"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// ledgerKey holds the open alerts of all of a name's processes. Nothing is
// written to it while all is well.
const ledgerKey = "m/alerts"

type ledger map[string]raised

// share merges this process's open alerts with the ledger. The process that
// removes one from the ledger is the one that announces its end.
func (w *watch) share(ctx context.Context, mayResolve bool) error {
	now := time.Now()
	// A new process has not had the time to see a cause that is still there.
	mayResolve = mayResolve && now.Sub(w.started) >= w.cfg.Quiet
	mine := w.delivered()

	var merged ledger
	var over, back []Alert
	err := store.Update(ctx, w.cfg.Store, w.name, func(tx *store.Tx) error {
		merged, _ = store.GetJSON[ledger](tx, ledgerKey)
		over, back = nil, nil
		for key, r := range mine {
			if _, ok := merged[key]; !ok && r.shared && !now.After(r.Until) {
				back = append(back, r.Alert) // another process resolved what this one still sees
			}
		}
		changed := merged.add(mine, now)
		for key, r := range merged {
			if mayResolve && now.After(r.Until) {
				over, changed = append(over, r.Alert), true
				delete(merged, key)
			}
		}
		if changed {
			store.PutJSON(tx, ledgerKey, merged)
		}
		return nil
	})
	if err == nil {
		w.adopt(merged, over, back, now)
	}
	return err
}

// delivered leaves out what an output has yet to take: other processes stay
// silent about an alert in the ledger, and this one may die before it is sent.
func (w *watch) delivered() ledger {
	w.mu.Lock()
	defer w.mu.Unlock()
	mine := ledger{}
	for key, r := range w.open {
		if r.shared || !slices.ContainsFunc(w.route(r.Alert), func(q *queue) bool { return q.owes(key) }) {
			mine[key] = *r
		}
	}
	return mine
}

// add reports whether it changed the ledger.
func (l *ledger) add(mine ledger, now time.Time) (changed bool) {
	if *l == nil {
		*l = ledger{}
	}
	for key, r := range mine {
		if now.After(r.Until) {
			continue
		}
		entry, ok := (*l)[key]
		if !ok {
			entry = r
		}
		if entry.absorb(r) || !ok {
			(*l)[key], changed = entry, true
		}
	}
	return changed
}

// absorb takes the later end and the higher severity, and reports a change.
func (r *raised) absorb(other raised) (changed bool) {
	if other.Until.After(r.Until) {
		r.Until, changed = other.Until, true
	}
	if other.Alert.Severity == Critical && r.Alert.Severity != Critical {
		r.Alert, changed = other.Alert, true
	}
	return changed
}

func (w *watch) adopt(merged ledger, over, back []Alert, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range back {
		a.At = now
		w.announce(a)
	}
	for _, a := range over {
		// The cause may have come back while the store was being written.
		if r := w.open[a.Key]; r == nil || now.After(r.Until) {
			w.forget(a.Key)
			w.resolve(a, now)
		}
	}
	for key, r := range w.open {
		if _, ok := merged[key]; !ok && r.shared && now.After(r.Until) {
			w.forget(key)
		}
	}
	for key, entry := range merged {
		if w.open[key] == nil {
			w.remember(&entry)
		}
		w.open[key].absorb(entry)
		w.open[key].shared = true
	}
}
