package alert

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

const (
	// flushTime fits between the default drain and Kubernetes' default kill.
	flushTime = 3 * time.Second
	// maxOfKind bounds memory, and the noise when every message fails its own way.
	maxOfKind = 50
	maxEarly  = 10_000
	// blink is the gap in a condition that does not restart its wait.
	blink = 10 * time.Second
)

// Alerter is a core.Observer that raises and resolves alerts. Consumers with
// different names may share one. It needs no closing: a consumer's last Status
// flushes the outputs, for up to 3 s.
type Alerter struct {
	cfg Config

	mu      sync.Mutex
	watches map[string]*watch
}

// New checks the config and returns an Alerter.
func New(cfg Config) (*Alerter, error) {
	cfg, err := cfg.prepared()
	if err != nil {
		return nil, err
	}
	return &Alerter{cfg: cfg, watches: map[string]*watch{}}, nil
}

// Event implements core.Observer. Events wait for the first Status, which names
// the owner. A death waits for nothing: the process may have only milliseconds
// left.
func (a *Alerter) Event(e core.Event) {
	w := a.watch(e.Consumer)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.introduced && e.Kind != core.EventDeath && len(w.early) < maxEarly {
		w.early = append(w.early, e)
		return
	}
	w.event(e, time.Now())
}

// Status implements core.Observer.
func (a *Alerter) Status(s core.Status) {
	w := a.watch(s.Name)
	w.status(s, time.Now())
	if !s.Running {
		a.mu.Lock()
		delete(a.watches, s.Name)
		a.mu.Unlock()
		w.flush()
	}
}

func (a *Alerter) watch(name string) *watch {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.watches[name] == nil {
		a.watches[name] = newWatch(&a.cfg, name)
	}
	return a.watches[name]
}

// watch is the alerts of one consumer.
type watch struct {
	cfg     *Config
	name    string
	log     *slog.Logger
	started time.Time

	ctx     context.Context
	cancel  context.CancelFunc
	polls   sync.WaitGroup
	outputs []*queue
	routes  map[string][]*queue // by topic

	mu         sync.Mutex
	introduced bool // a Status has come
	early      []core.Event
	owner      string
	paused     bool // by the breaker
	open       map[string]*raised
	counts     map[Kind]int
	waiting    map[string]sighting
	history    history
	fleet      fleet
}

// raised is an alert that has not resolved.
type raised struct {
	Alert Alert `json:"alert"`
	// Until is when it resolves, unless its cause is seen again.
	Until time.Time `json:"until"`
	// shared: it has been in the store's ledger.
	shared bool
}

type sighting struct{ first, last time.Time }

func newWatch(cfg *Config, name string) *watch {
	w := &watch{
		cfg: cfg, name: name, log: cfg.Logger.With("consumer", name), started: time.Now(),
		routes: map[string][]*queue{}, open: map[string]*raised{}, counts: map[Kind]int{}, waiting: map[string]sighting{},
	}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.outputs = newQueues(cfg.Outputs, w.log)
	for topic, team := range cfg.Producers {
		w.routes[topic] = newQueues(team.Outputs, w.log)
	}
	return w
}

func (w *watch) status(s core.Status, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.owner, w.paused = s.Owner, !s.BreakerSince.IsZero()
	for _, e := range w.early {
		w.event(e, now)
	}
	w.introduced, w.early = true, nil
	w.checkInflow(now)
	for _, f := range w.conditions(s, now) {
		w.see(f, now)
	}
	for key, seen := range w.waiting {
		if now.Sub(seen.last) > blink {
			delete(w.waiting, key)
		}
	}
	if w.cfg.Store != nil && s.Running {
		w.pollIfDue(now)
	}
	for key, r := range w.open {
		// Another process may still see the cause of a shared one: the ledger decides.
		if !r.shared && now.After(r.Until) {
			w.forget(key)
			w.resolve(r.Alert, now)
		}
	}
}

// see raises f's alert, or keeps it open. Severity only rises, so that a number
// that hovers at a threshold is announced once.
func (w *watch) see(f finding, now time.Time) {
	key := f.key(w.name)
	r := w.open[key]
	if r == nil {
		if f.after > 0 {
			first := cmp.Or(w.waiting[key].first, now)
			if w.waiting[key] = (sighting{first, now}); now.Sub(first) < f.after {
				return
			}
		}
		if w.counts[f.kind] >= maxOfKind {
			return
		}
		r = &raised{Alert: Alert{Key: key, Kind: f.kind, Consumer: w.name, Topic: f.topic, Since: now}}
		w.remember(r)
	}
	if until := now.Add(f.lasts + w.cfg.Quiet); until.After(r.Until) {
		r.Until = until
	}
	if r.Alert.Severity == Critical || r.Alert.Severity == f.severity {
		return
	}
	a := &r.Alert
	a.Severity, a.At, a.Summary, a.Command, a.Owner = f.severity, now, cut(f.summary, maxSummary), f.commandLine(w.name), w.owner
	if team, ok := w.cfg.Producers[f.topic]; ok && f.kind == InvalidMessages {
		a.Owner = team.Name
	}
	w.announce(*a)
}

func (w *watch) remember(r *raised) {
	w.open[r.Alert.Key] = r
	w.counts[r.Alert.Kind]++
}

func (w *watch) forget(key string) {
	if r := w.open[key]; r != nil {
		w.counts[r.Alert.Kind]--
		delete(w.open, key)
	}
}

func (w *watch) resolve(a Alert, now time.Time) {
	a.Resolved, a.At = true, now
	w.announce(a)
}

func (w *watch) announce(a Alert) {
	level, message := slog.LevelWarn, "alert raised"
	if a.Resolved {
		level, message = slog.LevelInfo, "alert resolved"
	} else if a.Severity == Critical {
		level = slog.LevelError
	}
	w.log.Log(w.ctx, level, message, "alert", a.Key, "severity", a.Severity, "owner", a.Owner, "summary", a.Summary, "next", a.Command)
	for _, q := range w.route(a) {
		q.push(w.ctx, a)
	}
}

func (w *watch) route(a Alert) []*queue {
	if queues := w.routes[a.Topic]; a.Kind == InvalidMessages && len(queues) > 0 {
		return queues
	}
	return w.outputs
}

// flush resolves nothing: stopping a process mends nothing. It leaves what is
// open in the ledger, for another process to resolve.
func (w *watch) flush() {
	defer w.cancel()
	defer time.AfterFunc(flushTime, w.cancel).Stop()
	w.polls.Wait()
	for _, q := range w.outputs {
		q.wait(w.ctx)
	}
	for _, queues := range w.routes {
		for _, q := range queues {
			q.wait(w.ctx)
		}
	}
	w.mu.Lock()
	handOver := w.cfg.Store != nil && len(w.open) > 0
	w.mu.Unlock()
	if handOver {
		if err := w.share(w.ctx, false); err != nil {
			w.log.Warn("open alerts could not be left in the store, and may need resolving by hand")
		}
	}
}
