package memstore_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func TestConformance(t *testing.T) {
	conformance.Store(t, func(*testing.T) store.Store { return memstore.New() })
}

func TestClockFollowsSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		want := time.Now().Add(time.Hour)
		time.Sleep(time.Hour)
		if now, err := memstore.New().Now(t.Context()); err != nil || !now.Equal(want) {
			t.Errorf("got %v, %v; want %v", now, err, want)
		}
	})
}
