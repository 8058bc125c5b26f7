package store_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
)

func update(t *testing.T, st store.Store, fn func(*store.Tx)) {
	t.Helper()
	if err := store.Update(t.Context(), st, "s", func(tx *store.Tx) error { fn(tx); return nil }); err != nil {
		t.Fatal(err)
	}
}

func TestOnlyKeysThatWereReadAreConditions(t *testing.T) {
	for key, want := range map[string]int{"read": 2, "loaded": 1, "written": 1} {
		st, runs := memstore.New(), 0
		update(t, st, func(tx *store.Tx) {
			tx.Load("read", "loaded")
			tx.Get("read")
			tx.Put("written", nil)
			tx.Add("n", 1)
			if runs++; runs == 1 {
				update(t, st, func(tx *store.Tx) { tx.Put(key, nil) })
			}
		})
		items, err := st.Get(t.Context(), "s", "n")
		if err != nil || runs != want || items[0].Count != 1 {
			t.Errorf("a write to %q gave %d runs and %v, %v; want %d runs and one add", key, runs, items, err, want)
		}
	}
}

func TestReadsSeeOwnWritesAndPagesCoverASpan(t *testing.T) {
	st := memstore.New()
	update(t, st, func(tx *store.Tx) {
		for _, key := range []string{"a", "a ", "b", "c"} {
			tx.Put(key, nil)
		}
	})
	for reverse, want := range map[bool][]string{false: {"a", "a ", "b", "c"}, true: {"c", "b", "a ", "a"}} {
		var got []string
		for page, err := range store.Pages(t.Context(), st, "s", store.Span{To: "z", Limit: 1, Reverse: reverse}) {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, page[0].Key)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	update(t, st, func(tx *store.Tx) {
		tx.Delete("a")
		tx.Delete("a ")
		tx.Put("c", []byte("new"))
		_, present := tx.Get("a")
		value, _ := tx.Get("c")
		if first, _ := tx.First(store.Prefix("", 1)); present || string(value) != "new" || first != "b" {
			t.Errorf("got %v, %q, %q; want false, new, b", present, value, first)
		}
	})
}

type unreadable struct{ store.Store }

func (unreadable) Get(context.Context, string, ...string) ([]store.Item, error) {
	return nil, store.ErrUnreadable
}

func TestFailedReadCommitsNothing(t *testing.T) {
	st := memstore.New()
	err := store.Update(t.Context(), unreadable{st}, "s", func(tx *store.Tx) error {
		tx.Get("a")
		tx.Put("b", nil)
		return nil
	})
	if items, _ := st.Get(t.Context(), "s", "b"); !errors.Is(err, store.ErrUnreadable) || items[0].Version != 0 {
		t.Errorf("got %v and %v, want the read's error and no write", err, items)
	}
}
