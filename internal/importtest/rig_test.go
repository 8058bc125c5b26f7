// Package importtest runs `bezoar import` on dead letters that other tools wrote.
package importtest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/cli"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

func TestMain(m *testing.M) {
	for key, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		check(os.Setenv(key, value))
	}
	m.Run()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// operator runs the command on a store of its own.
type operator struct {
	*testing.T
	store string
}

func newOperator(t *testing.T) operator {
	t.Parallel()
	return operator{t, "sqlite:" + filepath.Join(t.TempDir(), "store.db")}
}

// run insists on the exit code, and on some text in the output.
func (o operator) run(code int, says, stdin string, args ...string) {
	o.Helper()
	var stdout, stderr bytes.Buffer
	got := cli.Main(o.Context(), append(args, "--store", o.store, "--name", "billing"), strings.NewReader(stdin), &stdout, &stderr)
	if out := stdout.String() + stderr.String(); got != code || !strings.Contains(out, says) {
		o.Fatalf("bezoar %q exited with %d, want %d and %q:\n%s", args, got, code, says, out)
	}
}

func (o operator) says(text string, args ...string) { o.Helper(); o.run(0, text, "", args...) }

func (o operator) imports(text, url string, flags ...string) {
	o.Helper()
	o.says(text, append([]string{"import", "--create", "--from", url}, flags...)...)
}

func (o operator) records() []*quarantine.Record {
	st := must(connect.Store(o.Context(), o.store))
	defer st.Close()
	c := must(quarantine.NewAdmin(st, "test").Open(o.Context(), "billing"))
	var records []*quarantine.Record
	for cursor := ""; ; {
		page := must(c.List(o.Context(), quarantine.Filter{}, cursor, 500))
		if records, cursor = append(records, page.Records...), page.Next; cursor == "" {
			return records
		}
	}
}

// holds compares a description of every record, in any order.
func (o operator) holds(describe func(*quarantine.Record) string, want ...string) {
	o.Helper()
	var got []string
	for _, r := range o.records() {
		got = append(got, describe(r))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		o.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func names(headers []transport.Header) string {
	var all []string
	for _, h := range headers {
		all = append(all, h.Key)
	}
	slices.Sort(all)
	return fmt.Sprint(all)
}
