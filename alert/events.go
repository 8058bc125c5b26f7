package alert

import (
	"cmp"
	"fmt"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

const (
	// recurs is longer than the longest delay, so an alert about a delayed
	// message stays open from one of its attempts to the next.
	recurs = 7 * time.Minute
	// streakGap is the silence that ends a key's run of one error.
	streakGap = time.Hour
	// generation is half of the most messages, or keys, that are remembered.
	generation = 20_000
)

// history is what past events add up to.
type history struct {
	// counted is true for a message that inflow is done with, and false for one
	// that has begun to fail and is not held yet.
	counted recent[bool]
	streaks recent[streak]
	// deaths has, by line, the position that deaths were reported under. On a
	// source without IDs only that one is the same in every process.
	deaths  recent[string]
	seconds []second
	inflow  int // the sum of seconds
}

type second struct {
	at    time.Time
	count int
}

type streak struct {
	count int
	last  time.Time
}

// recent is a map that forgets what has not been written for longest.
type recent[V any] struct{ young, old map[string]V }

func (r *recent[V]) get(key string) (V, bool) {
	v, ok := r.young[key]
	if !ok {
		v, ok = r.old[key]
	}
	return v, ok
}

func (r *recent[V]) put(key string, v V) {
	if r.young == nil || len(r.young) >= generation {
		r.young, r.old = map[string]V{}, r.young
	}
	r.young[key] = v
}

func (w *watch) event(e core.Event, now time.Time) {
	switch e.Kind {
	case core.EventFailed:
		// A stored message that failed before this process met it is not news.
		if e.RecordID != "" {
			if _, known := w.history.counted.get(identity(e)); !known {
				w.history.counted.put(identity(e), e.Attempts > 1)
			}
		}
	case core.EventDeath:
		// One death implicates every message that was running.
		if e.Count >= 2 {
			w.history.deaths.put(e.Line, e.Position)
			w.see(crashLoop(e, fmt.Sprintf("%d processes have died while running the message at %s.", e.Count, e.Position)), now)
		}
	case core.EventAllowanceSpent:
		w.see(finding{
			kind: AllowanceSpent, severity: Critical, lasts: recurs,
			summary: "Too many messages were quarantined, so more are being delayed instead, with " + cause(e) + ". Roll back a bad deploy; accept the failure only if the data is bad.",
			command: []string{"resume", "--accept", e.Fingerprint},
		}, now)
	case core.EventDelayed, core.EventQuarantined:
		w.countInflow(e, now)
		w.countStreak(e, now)
		if e.Kind == core.EventQuarantined && e.Class == core.ClassCrash {
			// The earlier notices may have died with their processes. This process
			// lives, and knows the record.
			f := crashLoop(e, fmt.Sprintf("The message at %s kept killing its process, and has been quarantined.", e.Position))
			position, _ := w.history.deaths.get(e.Line)
			w.history.deaths.put(e.Line, "")
			f.subject = cmp.Or(position, f.subject)
			w.forget(f.key(w.name))
			w.see(f, now)
		}
		w.checkInvalid(e, now)
	case core.EventHalted:
		w.checkInvalid(e, now)
	}
}

func identity(e core.Event) string { return e.Topic + "\x00" + e.Position }

func cause(e core.Event) string {
	return fmt.Sprintf("%s (%s, fingerprint %s)", e.Summary, e.Class, e.Fingerprint)
}

// inspect is the command that shows the event's message, or else its like.
func inspect(e core.Event) []string {
	if e.RecordID == "" {
		return []string{"groups"}
	}
	return []string{"show", e.RecordID}
}

func crashLoop(e core.Event, summary string) finding {
	return finding{kind: CrashLoop, severity: Critical, subject: e.Position, topic: e.Topic, summary: summary, command: inspect(e), lasts: recurs}
}

func (w *watch) checkInvalid(e core.Event, now time.Time) {
	if e.Class == core.ClassInvalid {
		w.see(finding{
			kind: InvalidMessages, severity: Warning, subject: e.Topic, topic: e.Topic, lasts: recurs, command: inspect(e),
			summary: fmt.Sprintf("Messages on %s break their contract, starting at %s: %s.", e.Topic, e.Position, cause(e)),
		}, now)
	}
}

func (w *watch) countInflow(e core.Event, now time.Time) {
	h := &w.history
	counted, _ := h.counted.get(identity(e))
	h.counted.put(identity(e), true)
	if counted {
		return
	}
	if n := len(h.seconds); n == 0 || now.Sub(h.seconds[n-1].at) >= time.Second {
		h.seconds = append(h.seconds, second{at: now})
	}
	h.seconds[len(h.seconds)-1].count++
	h.inflow++
}

// checkInflow runs once a second, so a burst is one alert and not a warning
// followed at once by a critical one.
func (w *watch) checkInflow(now time.Time) {
	h := &w.history
	for len(h.seconds) > 0 && now.Sub(h.seconds[0].at) > w.cfg.InflowWindow {
		h.inflow -= h.seconds[0].count
		h.seconds = h.seconds[1:]
	}
	if n := max(h.inflow, w.fleet.inflow); n >= w.cfg.InflowWarning {
		w.see(finding{
			kind: Inflow, severity: criticalIf(n >= w.cfg.InflowCritical), command: []string{"groups"},
			summary: fmt.Sprintf("%d messages have failed and been delayed or quarantined within %v.", n, w.cfg.InflowWindow),
		}, now)
	}
}

// countStreak raises one alert for each error, however many keys it repeats on.
// While the breaker is open, every key repeats and that alert says why.
func (w *watch) countStreak(e core.Event, now time.Time) {
	if e.Line == "" || w.paused {
		return
	}
	id := e.Line + e.Fingerprint
	s, _ := w.history.streaks.get(id)
	if now.Sub(s.last) > streakGap {
		s.count = 0
	}
	s = streak{s.count + 1, now}
	w.history.streaks.put(id, s)
	if s.count >= w.cfg.Repeats {
		w.see(finding{
			kind: RepeatingError, severity: Warning, subject: e.Fingerprint, topic: e.Topic, lasts: recurs, command: inspect(e),
			summary: fmt.Sprintf("One key has been held %d times with %s.", s.count, cause(e)),
		}, now)
	}
}

func criticalIf(critical bool) Severity {
	if critical {
		return Critical
	}
	return Warning
}
