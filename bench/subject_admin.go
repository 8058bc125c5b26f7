package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/bezoar-go/bezoar/console"
	"github.com/bezoar-go/bezoar/quarantine"
)

// runAdmin times the first call of each tool on a full store, then starts a consumer.
func runAdmin(ctx context.Context, j *job, m *meter) error {
	st, admin, err := j.openAdmin(ctx)
	if err != nil {
		return err
	}
	token := rand.Text()
	pages, err := console.New(console.Config{Store: st, Token: token})
	if err != nil {
		return err
	}
	query := url.Values{"name": {j.Name}}
	page := func(path string) func() error {
		return func() error {
			r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, path+"?"+query.Encode(), nil), httptest.NewRecorder()
			r.Header.Set("Authorization", "Bearer "+token)
			if pages.ServeHTTP(w, r); w.Code != http.StatusOK {
				return fmt.Errorf("status %d", w.Code)
			}
			return nil
		}
	}
	for _, tool := range []struct {
		name string
		call func() error
	}{
		{"groups", func() error { _, err := admin.Groups(ctx, 0); return err }},
		{"status", func() error {
			status, err := admin.Status(ctx)
			if want := int64(j.Held.Lines * j.Held.PerLine); err == nil && status.Totals.Held != want {
				return fmt.Errorf("%d are held, want %d", status.Totals.Held, want)
			}
			return err
		}},
		{"ls", func() error {
			list, err := admin.List(ctx, quarantine.Filter{}, "", 0)
			if err != nil || len(list.Records) == 0 {
				return cmp.Or(err, errors.New("no records"))
			}
			query.Set("id", list.Records[0].ID)
			return nil
		}},
		{"/", page("/")}, {"/groups", page("/groups")}, {"/records", page("/records")}, {"/record", page("/record")}, {"/audit", page("/audit")},
	} {
		began := time.Now()
		if err := tool.call(); err != nil {
			return fmt.Errorf("%s: %w", tool.name, err)
		}
		m.note(tool.name, millis(time.Since(began)))
	}
	m.note("held", fmt.Sprint(j.Held.Lines*j.Held.PerLine))
	pages.Close()
	st.Close()
	m.restart()
	return runBezoar(ctx, j, m)
}
