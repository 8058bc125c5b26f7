package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/store"
)

//go:embed postgres.sql
var postgresSchema string

// The table grows from nothing to millions of rows between two runs of ANALYZE.
// These settings leave the planner only the index scan, whatever it believes.
const postgresPlan = `SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
	SET jit = off SET plan_cache_mode = force_generic_plan`

// setupLock is the advisory lock under which tables are created.
const setupLock int64 = 0x62657a6f6172

func openPostgres(ctx context.Context, u *dsn.URL) (*Store, error) {
	opts := Options{
		Table:        u.String("table", ""),
		Schema:       u.String("schema", ""),
		AllowNoFsync: u.Choice("durability", "disk", "none") == "none",
	}
	// A standby would give stale reads.
	query := url.Values{"target_session_attrs": {"read-write"}, "connect_timeout": {"10"}, "application_name": {"bezoar"}}
	for _, key := range []string{
		"application_name", "channel_binding", "connect_timeout", "default_query_exec_mode", "host", "options", "passfile", "port",
		"search_path", "sslcert", "sslkey", "sslmode", "sslnegotiation", "sslrootcert", "sslsni", "target_session_attrs", "user",
	} {
		if value := u.String(key, ""); value != "" {
			query.Set(key, value)
		}
	}
	password, poolSize := cmp.Or(u.Password(), u.String("password", "")), u.Int("pool_size", 8, 1, 1000)
	if err := u.Finish(); err != nil {
		return nil, err
	}
	// The password stays out of the text that pgx may quote in an error.
	public := url.URL{Scheme: "postgres", Host: u.Host, Path: "/" + u.Path, RawQuery: strings.ReplaceAll(query.Encode(), "+", "%20")}
	if u.User != "" {
		public.User = url.User(u.User)
	}
	config, err := pgx.ParseConfig(public.String())
	if err != nil {
		return nil, fmt.Errorf("postgres URL: %w", err)
	}
	config.Password = cmp.Or(password, config.Password)
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	// After a failover, connections to the old primary must not live for ever.
	db.SetConnMaxLifetime(5 * time.Minute)
	return adopt(ctx, db, opts, NewPostgres)
}

// NewPostgresPool makes a store on a pgx pool, which remains the caller's to
// close.
func NewPostgresPool(ctx context.Context, pool *pgxpool.Pool, opts Options) (*Store, error) {
	return adopt(ctx, stdlib.OpenDBFromPool(pool), opts, NewPostgres)
}

// NewPostgres makes a store on a handle that was opened with pgx's driver. The
// handle remains the caller's to close.
func NewPostgres(ctx context.Context, db *sql.DB, opts Options) (*Store, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	d := &postgresDialect{db: db}
	s := &Store{db: db, name: "postgres", dialect: d}
	if err := s.do(ctx, func() error { return d.prepare(ctx, opts) }); err != nil {
		return nil, err
	}
	return s, nil
}

// postgresDialect makes each operation one call of a function in postgres.sql.
type postgresDialect struct {
	db *sql.DB
	// name is the quoted schema and table, less the closing quote, so that a
	// function's suffix can follow.
	name string
	// readCommitted says that a lone statement has the isolation that commits need.
	readCommitted bool
}

func (d *postgresDialect) prepare(ctx context.Context, opts Options) error {
	var current sql.NullString
	var fsync, standby bool
	err := d.db.QueryRowContext(ctx, `SELECT current_schema(), current_setting('fsync')::boolean, pg_is_in_recovery(),
		current_setting('default_transaction_isolation') = 'read committed'`).Scan(&current, &fsync, &standby, &d.readCommitted)
	schema := cmp.Or(opts.Schema, current.String)
	switch {
	case err != nil:
		return err
	case standby:
		return errors.New("this server is a standby; give the primary's address")
	case !fsync && !opts.AllowNoFsync:
		return errors.New("this server may forget held messages (fsync is off): set fsync = on; to accept the loss of messages instead, add durability=none to the URL")
	case schema == "":
		return errors.New("the search path has no schema that exists; add schema=NAME to the URL")
	}
	d.name = strings.TrimSuffix(pgx.Identifier{schema, opts.Table}.Sanitize(), `"`)
	if err := d.inTransaction(ctx, func(tx *sql.Tx) error { return d.create(ctx, tx, schema, opts.Table) }); err != nil {
		return fmt.Errorf(`create the table %s": %w`, d.name, err)
	}
	return nil
}

// create looks before it creates, so that a role without the right to create
// can use what another role made.
func (d *postgresDialect) create(ctx context.Context, tx *sql.Tx, schema, table string) error {
	// IF NOT EXISTS is not safe against a concurrent CREATE.
	if _, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1)", setupLock); err != nil {
		return err
	}
	var hasSchema, hasTable bool
	err := tx.QueryRowContext(ctx, `SELECT count(*) > 0, count(p.oid) > 0 FROM pg_namespace n
		LEFT JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = $2 WHERE n.nspname = $1`,
		schema, table+"_get1").Scan(&hasSchema, &hasTable)
	if err != nil || hasTable {
		return err
	}
	ddl := strings.NewReplacer("@name", d.name, "@plan", strings.Join(strings.Fields(postgresPlan), " "),
		"@lock", strconv.Itoa(int(lockNumber(d.name)))).Replace(postgresSchema)
	if !hasSchema {
		ddl = "CREATE SCHEMA " + pgx.Identifier{schema}.Sanitize() + ";\n" + ddl
	}
	_, err = tx.ExecContext(ctx, ddl)
	return err
}

func (d *postgresDialect) inTransaction(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it only matters after another error
	// A process that stalls here must not keep its lock.
	if _, err := tx.ExecContext(ctx, "SET LOCAL idle_in_transaction_session_timeout = '30s'"); err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (d *postgresDialect) get(ctx context.Context, keys []string) (*sql.Rows, error) {
	return d.db.QueryContext(ctx, `SELECT * FROM `+d.name+`_get1"($1)`, byteKeys("", keys))
}

func (d *postgresDialect) scan(ctx context.Context, span store.Span) (*sql.Rows, error) {
	return d.db.QueryContext(ctx, `SELECT * FROM `+d.name+`_range1"($1, $2, $3, $4)`, []byte(span.From), []byte(span.To), span.Limit, span.Reverse)
}

func (d *postgresDialect) commit(ctx context.Context, prefix string, version int64, c store.Commit) (err error) {
	ifKeys, ifVersions := columns(prefix, c.If, func(c store.Condition) (string, int64) { return c.Key, c.Version })
	putKeys, putValues := columns(prefix, c.Puts, func(p store.Put) (string, []byte) { return p.Key, p.Value })
	addKeys, addDeltas := columns(prefix, c.Adds, func(a store.Add) (string, int64) { return a.Key, a.Delta })
	query := `SELECT ` + d.name + `_commit1"($1, $2, $3, $4, $5, $6, $7, $8, $9)`
	args := []any{lockNumber(prefix), version, ifKeys, ifVersions, putKeys, putValues, byteKeys(prefix, c.Deletes), addKeys, addDeltas}
	var applied bool
	if d.readCommitted {
		err = queryBool(&applied)(d.db.QueryContext(ctx, query, args...))
	} else {
		err = d.inTransaction(ctx, func(tx *sql.Tx) error { return queryBool(&applied)(tx.QueryContext(ctx, query, args...)) })
	}
	if err == nil && !applied {
		return store.ErrConflict
	}
	return err
}

// queryBool reads a reply to its end, unlike QueryRow. The row is sent before
// the implicit transaction commits, and that can still fail.
func queryBool(result *bool) func(*sql.Rows, error) error {
	return func(rows *sql.Rows, err error) error {
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(result); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

func (d *postgresDialect) now(ctx context.Context) (now time.Time, err error) {
	err = d.db.QueryRowContext(ctx, "SELECT clock_timestamp()").Scan(&now)
	return now, err
}

// busy is never true: PostgreSQL itself queues for locks.
func (d *postgresDialect) busy(error) bool { return false }

// lockNumber may give two names one number, which only makes them take turns.
func lockNumber(name string) int32 { return int32(crc32.ChecksumIEEE([]byte(name)) >> 1) }

func byteKeys(prefix string, keys []string) [][]byte {
	full, _ := columns(prefix, keys, func(key string) (string, struct{}) { return key, struct{}{} })
	return full
}

func columns[Row, V any](prefix string, rows []Row, split func(Row) (string, V)) ([][]byte, []V) {
	keys, values := make([][]byte, len(rows)), make([]V, len(rows))
	for i, row := range rows {
		var key string
		key, values[i] = split(row)
		keys[i] = []byte(prefix + key)
	}
	return keys, values
}
