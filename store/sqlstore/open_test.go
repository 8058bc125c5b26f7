package sqlstore_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/sqlstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Separate handles share nothing but the database, like separate processes.
func TestConcurrentFirstOpensShareOneStore(t *testing.T) {
	onBoth(t, func(t *testing.T, url string) {
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() {
				st, err := sqlstore.Open(t.Context(), url)
				if err == nil {
					defer st.Close()
				}
				for i := 0; i < 10 && err == nil; i++ {
					err = store.Update(t.Context(), st, "s", func(tx *store.Tx) error {
						tally, _ := tx.Get("k")
						tx.Put("k", append(tally, 'x'))
						return nil
					})
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		items, err := open(t, url).Get(t.Context(), "s", "k")
		if err != nil || len(items[0].Value) != 60 {
			t.Errorf("got %v, %v; want 60 bytes", items, err)
		}
	})
}

func TestPoolWithUnsafeDefaults(t *testing.T) {
	t.Parallel()
	db, schema := postgres(t)
	config, err := pgxpool.ParseConfig(testenv.Postgres(t))
	must(t, err)
	config.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
	config.ConnConfig.RuntimeParams["synchronous_commit"] = "off"
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	must(t, err)
	defer pool.Close()
	build := func(t *testing.T) store.Store {
		st, err := sqlstore.NewPostgresPool(t.Context(), pool, sqlstore.Options{Schema: schema})
		must(t, err)
		return st
	}
	must(t, build(t).Close())
	// A deferred trigger sees the setting that the commit itself will use.
	_, err = db.Exec(strings.ReplaceAll(`CREATE FUNCTION @.guard() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN ASSERT current_setting('synchronous_commit') = 'on', 'the commit is not synchronous'; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER guard AFTER INSERT ON @.bezoar_items INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION @.guard()`, "@", schema))
	must(t, err)
	conformance.Store(t, build)
}

func TestSQLiteFile(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	dir, err := os.Getwd()
	must(t, err)
	for url, file := range map[string]string{"sqlite:a b.db": "a b.db", "SQLite://./c.db": "c.db", "sqlite://" + filepath.Join(dir, "d.db"): "d.db"} {
		open(t, url)
		for _, name := range []string{file, file + "-wal"} {
			if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o600 {
				t.Errorf("%s: %s is missing or not private: %v", url, name, err)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	must(t, os.WriteFile("text", []byte(strings.Repeat("text\n", 99)), 0o600))
	for url, want := range map[string]string{
		"sqlite:a.db":                                     "allow_kubernetes=true",
		"sqlite::memory:":                                 "name a file",
		"sqlite:no/a.db?allow_kubernetes=true":            "no such file or directory",
		"sqlite:text?allow_kubernetes=true":               "not a database",
		"postgres://u:hunter2@127.0.0.1:1/d?table=a-b":    "cannot name a table",
		"postgres://u:hunter2@127.0.0.1:1/d?sslmode=nope": "sslmode",
		"postgres://u:hunter2@127.0.0.1:1/d?shema=a":      "unknown key",
	} {
		if _, err := sqlstore.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v, want %q and no password", url, err, want)
		}
	}
}
