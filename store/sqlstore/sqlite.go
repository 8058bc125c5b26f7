package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
)

func openSQLite(ctx context.Context, u *dsn.URL, raw string) (*Store, error) {
	opts := Options{Table: u.String("table", ""), AllowKubernetes: u.Bool("allow_kubernetes", false)}
	path := u.Path
	if _, rest, _ := strings.Cut(raw, ":"); strings.HasPrefix(rest, "//") {
		path = strings.TrimSuffix(u.Host+"/"+u.Path, "/")
	}
	if path == "" || path == ":memory:" {
		u.Errorf("name a file, as in sqlite:bezoar.db")
	}
	if err := errors.Join(u.Finish(), opts.validateSQLite()); err != nil {
		return nil, err
	}
	db, err := openFile(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("sqlite store: open %s: %w", path, err)
	}
	s, err := adopt(ctx, db, opts, NewSQLite)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return s, nil
}

func openFile(ctx context.Context, path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// SQLite's own error for this is "unable to open database file".
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return nil, err
	}
	_, err = os.Stat(path)
	isNew := errors.Is(err, fs.ErrNotExist)
	// SQLite's wait for a lock ignores contexts, so it is short, and repeated.
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(25)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	if isNew {
		// The file holds payloads. SQLite must be the one to create it: closing
		// any other descriptor of it would drop this process's locks.
		conn, err := db.Conn(ctx)
		if err == nil {
			err = errors.Join(conn.Close(), os.Chmod(path, 0o600))
		}
		if err != nil {
			db.Close()
			return nil, err
		}
	}
	return db, nil
}

func (o *Options) validateSQLite() error {
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" && !o.AllowKubernetes {
		return errors.New("sqlite store: under Kubernetes the file, and every held message in it, is lost with its pod and unseen by other pods: " +
			"use redis:// or postgres://, or, for a single pod on a persistent volume, add allow_kubernetes=true to the URL")
	}
	return o.validate()
}

// NewSQLite makes a store on a file that was opened with the driver of
// modernc.org/sqlite, and puts it in WAL mode. The handle remains the caller's
// to close.
func NewSQLite(ctx context.Context, db *sql.DB, opts Options) (*Store, error) {
	if err := opts.validateSQLite(); err != nil {
		return nil, err
	}
	d := &sqliteDialect{db: db, table: `"` + opts.Table + `"`, writer: make(chan struct{}, 1)}
	s := &Store{db: db, name: "sqlite", dialect: d}
	if err := s.do(ctx, func() error { return d.prepare(ctx) }); err != nil {
		return nil, err
	}
	return s, nil
}

// sqliteDialect passes lists as JSON, so a commit is a few statements whatever
// its size.
type sqliteDialect struct {
	db    *sql.DB
	table string
	// writer queues this process's commits, which would otherwise poll the lock.
	writer chan struct{}
}

func (d *sqliteDialect) prepare(ctx context.Context) error {
	var mode string
	if err := d.db.QueryRowContext(ctx, "PRAGMA journal_mode = WAL").Scan(&mode); err != nil {
		return err
	}
	if mode != "wal" {
		return fmt.Errorf("the journal mode is %s and cannot be made WAL; use a file on a local disk", mode)
	}
	// With a rowid, large values stay out of the tree that is searched.
	_, err := d.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS `+d.table+` (
		key TEXT NOT NULL PRIMARY KEY, version INTEGER NOT NULL, count INTEGER NOT NULL, value BLOB) STRICT`)
	return err
}

func (d *sqliteDialect) get(ctx context.Context, keys []string) (*sql.Rows, error) {
	return d.db.QueryContext(ctx, `SELECT t.key, version, count, t.value
		FROM json_each(?) j CROSS JOIN `+d.table+` t ON t.key = j.value`, jsonText(keys))
}

func (d *sqliteDialect) scan(ctx context.Context, span store.Span) (*sql.Rows, error) {
	order := "ASC"
	if span.Reverse {
		order = "DESC"
	}
	return d.db.QueryContext(ctx, `SELECT key, version, count, value FROM `+d.table+`
		WHERE key >= ? AND key < ? ORDER BY key `+order+` LIMIT ?`, span.From, span.To, span.Limit)
}

func (d *sqliteDialect) commit(ctx context.Context, prefix string, version int64, c store.Commit) error {
	select {
	case d.writer <- struct{}{}:
		defer func() { <-d.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// The settings are per connection, and the pool may be the caller's.
	if _, err = conn.ExecContext(ctx, "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; BEGIN IMMEDIATE"); d.busy(err) {
		return err
	}
	if err == nil {
		err = d.check(ctx, conn, prefix, c.If)
	}
	if err == nil {
		err = d.write(ctx, conn, prefix, version, c)
	}
	if err == nil {
		_, err = conn.ExecContext(ctx, "COMMIT")
	}
	if err != nil {
		if _, failed := conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK"); failed != nil {
			// A connection that may hold the write lock must leave the pool.
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
	}
	return err
}

func (d *sqliteDialect) check(ctx context.Context, conn *sql.Conn, prefix string, conds []store.Condition) error {
	versions := make(map[string]int64, len(conds))
	for _, cond := range conds {
		key := prefix + cond.Key
		if other, ok := versions[key]; ok && other != cond.Version {
			return store.ErrConflict
		}
		versions[key] = cond.Version
	}
	var conflict bool
	err := conn.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM json_each(?) j LEFT JOIN `+d.table+` t ON t.key = j.key
		WHERE coalesce(version, 0) <> j.value)`, jsonText(versions)).Scan(&conflict)
	if conflict {
		return store.ErrConflict
	}
	return err
}

func (d *sqliteDialect) write(ctx context.Context, conn *sql.Conn, prefix string, version int64, c store.Commit) (err error) {
	exec := func(rows int, query string, args ...any) {
		if err == nil && rows > 0 {
			_, err = conn.ExecContext(ctx, query, args...)
		}
	}
	// The values travel as one blob, and each key maps to its offset and length
	// in it. The leading byte is there because SQL counts from one.
	blob, places := []byte{0}, make(map[string]int64, len(c.Puts))
	for _, put := range c.Puts {
		places[prefix+put.Key] = int64(len(blob)+1)<<32 | int64(len(put.Value))
		blob = append(blob, put.Value...)
	}
	deltas := make(map[string]int64, len(c.Adds))
	for _, add := range c.Adds {
		deltas[prefix+add.Key] = add.Delta
	}
	exec(len(c.Deletes), `DELETE FROM `+d.table+` WHERE key IN (SELECT value FROM json_each(?))`, jsonText(prefixed(prefix, c.Deletes)))
	exec(len(places), `INSERT INTO `+d.table+` SELECT key, ?, 0, substr(?, value >> 32, value & 0xffffffff) FROM json_each(?) WHERE true
		ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value`, version, blob, jsonText(places))
	exec(len(deltas), `INSERT INTO `+d.table+` SELECT key, 1, value, NULL FROM json_each(?) WHERE true
		ON CONFLICT (key) DO UPDATE SET count = count + excluded.count`, jsonText(deltas))
	exec(len(deltas), `DELETE FROM `+d.table+` WHERE count = 0 AND key IN (SELECT key FROM json_each(?))`, jsonText(deltas))
	return err
}

// now is the host's clock: processes that share a WAL file share a host.
func (d *sqliteDialect) now(context.Context) (time.Time, error) { return time.Now(), nil }

func (d *sqliteDialect) busy(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == sqlite3.SQLITE_BUSY
}

func jsonText[T []string | map[string]int64](list T) string {
	text, _ := json.Marshal(list) // cannot fail for these types
	return string(text)
}
