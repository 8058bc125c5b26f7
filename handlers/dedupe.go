// Package handlers has middleware and helpers for a [core.Handler]:
// deduplication, JSON Schema validation, and the class of an HTTP response.
package handlers

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
)

const (
	markPrefix = "x/"
	// markTimeout fits inside the time that a handler may overstay its deadline.
	markTimeout = 900 * time.Millisecond
	// Each sweepEvery new marks pay for a look at sweepPage old ones, so expired
	// marks stay a fraction of the live ones at any rate of messages.
	sweepEvery = 100
	sweepPage  = 500
	// sweepIdle brings a sweep forward when messages are few.
	sweepIdle = time.Minute
)

// DedupeConfig describes [Dedupe].
type DedupeConfig struct {
	// Store keeps the marks, and Name is the consumer's name in it.
	Store store.Store
	Name  string
	// TTL is how long a success is remembered. Default 24 h.
	TTL time.Duration
	// Header names the header or property that holds the producer's ID, such as
	// "amqp.message_id". Set it on a broker that has no IDs, or to catch a
	// producer's own resends. A message without it always runs.
	Header string
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Dedupe returns a handler that skips a message whose topic and ID have
// succeeded within the TTL, and passes any other to next.
//
// A message is marked only after next has returned nil, so no retry or replay
// is ever skipped. A crash between the two, or two processes that have one ID
// at once, can still run it twice. While marks cannot be read, messages fail as
// transient and do not run.
func Dedupe(cfg DedupeConfig, next core.Handler) (core.Handler, error) {
	cfg.TTL = cmp.Or(cfg.TTL, 24*time.Hour)
	if err := park.CheckName(cfg.Name); err != nil {
		return nil, fmt.Errorf("DedupeConfig.Name: %w", err)
	}
	switch {
	case cfg.Store == nil:
		return nil, errors.New("DedupeConfig.Store is nil: deduplication needs a store")
	case cfg.TTL < 0:
		return nil, fmt.Errorf("DedupeConfig.TTL is %v: want nothing negative", cfg.TTL)
	case next == nil:
		return nil, errNoHandler
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("consumer", cfg.Name)
	// A random start lets short-lived processes cover all marks between them.
	d := &deduper{cfg: cfg, next: next, running: map[string]chan struct{}{}, cursor: markKey("", rand.Text())}
	return d.handle, nil
}

var errNoHandler = errors.New("the next handler is nil")

type deduper struct {
	cfg  DedupeConfig
	next core.Handler

	mu      sync.Mutex
	running map[string]chan struct{}
	marked  int
	swept   time.Time
	cursor  string
}

// markKey covers the topic, because two producers' IDs can collide.
func markKey(topic, id string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(topic), topic, id))
	return fmt.Sprintf("%s%x", markPrefix, sum[:16])
}

func (d *deduper) id(m *core.Message) string {
	if d.cfg.Header == "" {
		return m.ID
	}
	if value, ok := m.Header(d.cfg.Header); ok {
		return string(value)
	}
	if i := slices.IndexFunc(m.Properties, func(p core.Header) bool { return p.Key == d.cfg.Header }); i >= 0 {
		return string(m.Properties[i].Value)
	}
	return ""
}

func (d *deduper) handle(ctx context.Context, m *core.Message) error {
	id := d.id(m)
	if id == "" {
		return d.next(ctx, m)
	}
	key := markKey(m.Topic, id)
	unlock, err := d.lock(ctx, key)
	if err != nil {
		return core.Transient(err)
	}
	defer unlock()

	items, err := d.cfg.Store.Get(ctx, d.cfg.Name, key)
	if err != nil {
		return core.Transient(fmt.Errorf("look for a duplicate: %w", err))
	}
	if live(items[0]) {
		return nil
	}
	if err := d.next(ctx, m); err != nil {
		return err
	}
	d.mark(ctx, key)
	return nil
}

// lock makes a duplicate wait for the outcome of a copy that is running.
func (d *deduper) lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		d.mu.Lock()
		done, busy := d.running[key]
		if !busy {
			done = make(chan struct{})
			d.running[key] = done
		}
		d.mu.Unlock()
		if !busy {
			return func() {
				d.mu.Lock()
				defer d.mu.Unlock()
				delete(d.running, key)
				close(done)
			}, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func live(mark store.Item) bool {
	expires, err := strconv.ParseInt(string(mark.Value), 10, 64)
	return err == nil && time.Now().UnixMilli() < expires
}

// mark cannot fail the message: its retry would be the very duplicate that the
// mark is there to prevent.
func (d *deduper) mark(ctx context.Context, key string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), markTimeout)
	defer cancel()
	put := store.Put{Key: key, Value: strconv.AppendInt(nil, time.Now().Add(d.cfg.TTL).UnixMilli(), 10)}
	if err := d.cfg.Store.Commit(ctx, d.cfg.Name, store.Commit{Puts: []store.Put{put}}); err != nil {
		d.cfg.Logger.Warn("a success was not marked, so a duplicate of it would run", "error", err)
	} else if err := d.sweep(ctx); err != nil {
		d.cfg.Logger.Warn("expired deduplication marks were not pruned", "error", err)
	}
}

// sweep prunes the next page of marks, if it is time to.
func (d *deduper) sweep(ctx context.Context) error {
	d.mu.Lock()
	d.marked++
	due := d.marked >= sweepEvery || time.Since(d.swept) >= sweepIdle
	if due {
		d.marked, d.swept = 0, time.Now()
	}
	span := store.Prefix(markPrefix, sweepPage).After(d.cursor)
	d.mu.Unlock()
	if !due {
		return nil
	}

	page, err := d.cfg.Store.Range(ctx, d.cfg.Name, span)
	if err != nil {
		return err
	}
	cursor := markPrefix
	if len(page) == sweepPage {
		cursor = page[sweepPage-1].Key
		span.To = span.After(cursor).From
	}
	d.mu.Lock()
	d.cursor = cursor
	d.mu.Unlock()
	expired := func(mark store.Item) bool { return !live(mark) }
	if !slices.ContainsFunc(page, expired) {
		return nil
	}
	return store.Prune(ctx, d.cfg.Store, d.cfg.Name, span, expired)
}
