package connect_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/testenv"
)

func wantError(t *testing.T, url string, isNil bool, err error, want string) {
	t.Helper()
	if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
		t.Errorf("%s: got %v, want an error that says %q and has no secret", url, err, want)
	}
	if !isNil {
		t.Errorf("%s: the result is not nil", url)
	}
}

// Each driver refuses an unknown key before it connects, and names its scheme.
func TestBrokerURLs(t *testing.T) {
	for url, want := range map[string]string{
		"kafka://127.0.0.1:1/t?group=g&bad=1":                "kafka URL",
		"amqp://127.0.0.1:1/?queue=q&bad=1":                  "amqp URL",
		" AMQPS://127.0.0.1:1/?queue=q&bad=1":                "amqps URL",
		"sqs://q?region=r&endpoint=http://127.0.0.1:1&bad=1": "sqs URL",
		"redis://:hunter2@127.0.0.1:1":                       "redis is for a store",
		"hunter2:x@127.0.0.1:1":                              "starts with kafka://",
		"":                                                   "starts with kafka://",
	} {
		source, err := connect.Source(t.Context(), url)
		wantError(t, url, source == nil, err, want)
		sink, err := connect.Sink(t.Context(), url)
		wantError(t, url, sink == nil, err, want)
		wantError(t, url, true, connect.Browse(t.Context(), url, nil), want)
	}
}

func TestStoreURLs(t *testing.T) {
	for url, want := range map[string]string{
		"redis://127.0.0.1:1?bad=1":        `"bad"`,
		"rediss://127.0.0.1:1?bad=1":       `"bad"`,
		"amqp://guest:hunter2@127.0.0.1:1": "amqp is for a broker",
		"state.db":                         "starts with redis://",
	} {
		st, err := connect.Store(t.Context(), url)
		wantError(t, url, st == nil, err, want)
	}
}

func TestOpensAStore(t *testing.T) {
	for name, url := range map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "state.db") },
		"postgres": testenv.Postgres,
		"redis":    testenv.Redis,
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("KUBERNETES_SERVICE_HOST", "")
			st, err := connect.Store(t.Context(), url(t))
			if err != nil {
				t.Fatal(err)
			}
			defer st.Close()
			if _, err := st.Now(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
}
