package sqlstore_test

import (
	"database/sql"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/sqlstore"
)

func open(t testing.TB, url string) *sqlstore.Store {
	t.Helper()
	st, err := sqlstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func sqliteURL(t testing.TB) string {
	return "sqlite:" + filepath.Join(t.TempDir(), "store.db") + "?allow_kubernetes=true"
}

// postgres returns a plain handle, and a schema that is dropped after the test.
func postgres(t testing.TB) (db *sql.DB, schema string) {
	db, err := sql.Open("pgx", testenv.Postgres(t))
	if err != nil {
		t.Fatal(err)
	}
	schema = testenv.Name(t)
	t.Cleanup(func() {
		defer db.Close()
		if _, err := db.Exec("DROP SCHEMA IF EXISTS " + schema + " CASCADE"); err != nil {
			t.Error(err)
		}
	})
	return db, schema
}

func postgresURL(t testing.TB) string {
	_, schema := postgres(t)
	return withQuery(testenv.Postgres(t), "schema="+schema)
}

func withQuery(url, query string) string {
	if strings.Contains(url, "?") {
		return url + "&" + query
	}
	return url + "?" + query
}

func onBoth(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	for name, url := range map[string]func(testing.TB) string{"SQLite": sqliteURL, "PostgreSQL": postgresURL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, url(t))
		})
	}
}

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, url string) {
		conformance.Store(t, func(t *testing.T) store.Store { return open(t, url) })
	})
}
