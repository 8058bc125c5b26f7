package sealed_test

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/store/sealed"
)

func wrap(t *testing.T, inner store.Store, keys ...sealed.Key) *sealed.Store {
	st, err := sealed.New(inner, keys...)
	if err != nil {
		t.Fatal(err)
	}
	return st
}

func put(t *testing.T, st store.Store, space, key, value string) {
	if err := st.Commit(t.Context(), space, store.Commit{Puts: []store.Put{{Key: key, Value: []byte(value)}}}); err != nil {
		t.Fatal(err)
	}
}

func get(t *testing.T, st store.Store, key string) string {
	items, err := st.Get(t.Context(), "s", key)
	if err != nil {
		t.Fatal(err)
	}
	return string(items[0].Value)
}

func TestConformance(t *testing.T) {
	conformance.Store(t, func(t *testing.T) store.Store { return wrap(t, memstore.New(), sealed.NewKey()) })
}

func TestUnreadableValues(t *testing.T) {
	inner := memstore.New()
	st := wrap(t, inner, sealed.NewKey())
	put(t, st, "s", "k", "marker")
	raw := get(t, inner, "k")
	if !strings.HasPrefix(raw, "\x00bzs") || strings.Contains(raw, "marker") {
		t.Fatalf("stored %q", raw)
	}
	put(t, wrap(t, inner, sealed.NewKey()), "s", "foreign", "marker")
	for _, c := range []struct{ space, key, value, want string }{
		{"s", "foreign", get(t, inner, "foreign"), "wrong key"},
		{"s", "moved", raw, "wrong key"},
		{"other", "k", raw, "wrong key"},
		{"s", "k", raw[:23], "altered"},
		{"s", "k", raw[:6], "damaged"},
		{"s", "k", "marker", "Rotate"},
	} {
		put(t, inner, c.space, c.key, c.value)
		_, err := st.Get(t.Context(), c.space, c.key)
		if !errors.Is(err, store.ErrUnreadable) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "marker") {
			t.Errorf("%q in %s/%s gave %v, want %q", c.value, c.space, c.key, err, c.want)
		}
	}
}

// interrupted lets another writer in just before its first commit.
type interrupted struct {
	store.Store
	before func()
}

func (s *interrupted) Commit(ctx context.Context, space string, c store.Commit) error {
	s.before()
	s.before = func() {}
	return s.Store.Commit(ctx, space, c)
}

func TestRotateKeepsConcurrentWrites(t *testing.T) {
	inner, old, next := memstore.New(), sealed.NewKey(), sealed.NewKey()
	want := map[string]string{"empty": ""}
	put(t, inner, "s", "empty", "")
	for i := range 600 {
		key := fmt.Sprintf("%03d", i)
		want[key] = "value " + key
		put(t, []store.Store{inner, wrap(t, inner, old)}[i%2], "s", key, want[key])
	}
	st := wrap(t, &interrupted{inner, func() {
		want["007"], want["008"] = "newer", ""
		put(t, wrap(t, inner, old), "s", "007", "newer")
		if err := inner.Commit(t.Context(), "s", store.Commit{Deletes: []string{"008"}}); err != nil {
			t.Fatal(err)
		}
	}}, next, old)
	for _, count := range []int{599, 0} {
		if n, err := st.Rotate(t.Context(), "", "s"); n != count || err != nil {
			t.Fatalf("rewrote %d, %v; want %d", n, err, count)
		}
	}
	for key, value := range want {
		if got := get(t, wrap(t, inner, next), key); got != value {
			t.Errorf("%s holds %q, want %q", key, got, value)
		}
	}
	if _, err := wrap(t, inner, old).Rotate(t.Context(), "s"); !errors.Is(err, store.ErrUnreadable) {
		t.Errorf("rotating with the wrong key gave %v", err)
	}
}

func TestKeys(t *testing.T) {
	a, b := sealed.NewKey(), sealed.Key{0xfb, 0xff}
	for _, text := range []string{
		a.Encode() + "," + b.Encode(),
		"\ufeff# current\r\n" + a.Encode() + " \r\n\r\n" + strings.ToUpper(hex.EncodeToString(b[:])) + "\r\n",
		`"0x` + hex.EncodeToString(a[:]) + `", ` + base64.RawURLEncoding.EncodeToString(b[:]) + " # old",
	} {
		if keys, err := sealed.ParseKeys(text); err != nil || !slices.Equal(keys, []sealed.Key{a, b}) {
			t.Errorf("%q gave %d keys, %v", text, len(keys), err)
		}
	}
	for text, want := range map[string]string{"\n": "no encryption key", a.Encode() + "\nhunter2": "key 2", "\xff\xfea\x00": "UTF-16"} {
		if _, err := sealed.ParseKeys(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
	if got := fmt.Sprintf("%v %x", a, a); got != "[key] [key]" {
		t.Errorf("a key printed as %s", got)
	}
	for _, keys := range [][]sealed.Key{nil, {a, {}}} {
		if _, err := sealed.New(memstore.New(), keys...); err == nil {
			t.Errorf("New accepted %d keys, of which none or one is zero", len(keys))
		}
	}
}
