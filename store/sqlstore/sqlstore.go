// Package sqlstore is a store on SQLite, embedded and in pure Go, or on
// PostgreSQL.
//
// All spaces share one table. Its one key column holds the space's name and the
// item's key, so every read is one index scan whatever the planner believes
// about the sizes of spaces.
package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"regexp"
	"time"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
)

// Store is a [store.Store] on a SQL database.
type Store struct {
	db      *sql.DB
	owned   bool
	name    string
	dialect dialect
}

// Options are the settings of a store on the caller's own database handle.
type Options struct {
	// Table is created if absent. The default is "bezoar_items".
	Table string
	// Schema is for PostgreSQL, and is created if absent. The default is the
	// connection's current schema.
	Schema string
	// AllowNoFsync accepts a PostgreSQL with fsync off, which can lose messages.
	AllowNoFsync bool
	// AllowKubernetes accepts SQLite in a pod. The file must be on a persistent
	// volume, and every process of the consumer in that one pod.
	AllowKubernetes bool
}

// dialect is what differs between databases. Its keys include the space's
// prefix, and its rows are key, version, count and value.
type dialect interface {
	get(ctx context.Context, keys []string) (*sql.Rows, error)
	scan(ctx context.Context, span store.Span) (*sql.Rows, error)
	commit(ctx context.Context, prefix string, version int64, c store.Commit) error
	now(ctx context.Context) (time.Time, error)
	// busy reports an error after which nothing was done and waiting will help.
	busy(err error) bool
}

// Open opens sqlite:PATH or postgres://user:password@host:port/database, and
// creates the table if it is absent.
func Open(ctx context.Context, url string) (*Store, error) {
	u, err := dsn.Parse(url, "sqlite", "postgres", "postgresql")
	if err != nil {
		return nil, err
	}
	if u.Scheme == "sqlite" {
		return openSQLite(ctx, u, url)
	}
	return openPostgres(ctx, u)
}

// adopt gives a new store the ownership of db.
func adopt(ctx context.Context, db *sql.DB, opts Options, build func(context.Context, *sql.DB, Options) (*Store, error)) (*Store, error) {
	s, err := build(ctx, db, opts)
	if err != nil {
		db.Close()
		return nil, err
	}
	s.owned = true
	return s, nil
}

// Names go into SQL text, and must leave room for a suffix within 63 bytes.
var validName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

func (o *Options) validate() error {
	o.Table = cmp.Or(o.Table, "bezoar_items")
	for _, name := range []string{o.Table, cmp.Or(o.Schema, o.Table)} {
		if !validName.MatchString(name) {
			return fmt.Errorf("%q cannot name a table or schema: use at most 50 lower-case letters, digits and underscores, not starting with a digit", name)
		}
	}
	return nil
}

// prefixOf ends in a character that no escaped name holds.
func prefixOf(space string) string { return url.QueryEscape(space) + "/" }

func prefixed(prefix string, keys []string) []string {
	full := make([]string, len(keys))
	for i, key := range keys {
		full[i] = prefix + key
	}
	return full
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, space string, keys ...string) ([]store.Item, error) {
	if len(keys) == 0 {
		return nil, ctx.Err()
	}
	prefix := prefixOf(space)
	found, err := s.read(ctx, prefix, func() (*sql.Rows, error) { return s.dialect.get(ctx, prefixed(prefix, keys)) })
	if err != nil {
		return nil, err
	}
	byKey := make(map[string]store.Item, len(found))
	for _, it := range found {
		byKey[it.Key] = it
	}
	items := make([]store.Item, len(keys))
	for i, key := range keys {
		items[i] = byKey[key]
		// A key that is asked for twice gets two values.
		items[i].Key, items[i].Value = key, bytes.Clone(items[i].Value)
	}
	return items, nil
}

// Range implements [store.Store].
func (s *Store) Range(ctx context.Context, space string, span store.Span) ([]store.Item, error) {
	if span.Limit <= 0 {
		return nil, fmt.Errorf("%s store: Span.Limit is %d; it must be positive", s.name, span.Limit)
	}
	prefix := prefixOf(space)
	span.From, span.To = prefix+span.From, prefix+span.To
	return s.read(ctx, prefix, func() (*sql.Rows, error) { return s.dialect.scan(ctx, span) })
}

func (s *Store) read(ctx context.Context, prefix string, query func() (*sql.Rows, error)) (items []store.Item, err error) {
	err = s.do(ctx, func() error {
		rows, err := query()
		if err != nil {
			return err
		}
		defer rows.Close()
		items = nil
		var it store.Item
		for rows.Next() {
			if err := rows.Scan(&it.Key, &it.Version, &it.Count, &it.Value); err != nil {
				return err
			}
			it.Key = it.Key[len(prefix):]
			items = append(items, it)
		}
		return rows.Err()
	})
	if err != nil {
		return nil, err
	}
	return items, nil
}

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, space string, c store.Commit) error {
	// A sequence would repeat itself after a failover or a restore.
	version := 1 + rand.Int64N(math.MaxInt64)
	return s.do(ctx, func() error { return s.dialect.commit(ctx, prefixOf(space), version, c) })
}

// Now implements [store.Store].
func (s *Store) Now(ctx context.Context) (now time.Time, err error) {
	err = s.do(ctx, func() error {
		now, err = s.dialect.now(ctx)
		return err
	})
	return now, err
}

// Close closes the database handle, unless it is the caller's.
func (s *Store) Close() error {
	if !s.owned {
		return nil
	}
	return s.db.Close()
}

// do runs call until the database is not busy, and names the store in errors.
func (s *Store) do(ctx context.Context, call func() error) error {
	for ctx.Err() == nil {
		err := call()
		if err == nil || errors.Is(err, store.ErrConflict) {
			return err
		}
		if s.dialect.busy(err) {
			time.Sleep(time.Millisecond)
		} else if ctx.Err() == nil {
			return fmt.Errorf("%s store: %w", s.name, err)
		}
	}
	return fmt.Errorf("%s store: %w", s.name, ctx.Err())
}
