package redisstore_test

import (
	"testing"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/redisstore"
)

func open(t testing.TB, url string) *redisstore.Store {
	t.Helper()
	st, err := redisstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

func conform(t *testing.T, url string) {
	conformance.Store(t, func(t *testing.T) store.Store { return open(t, url) })
}

func TestConformance(t *testing.T) {
	t.Parallel()
	conform(t, testenv.Redis(t))
}
