package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// shell is a user's session: a directory, some variables, and maybe a terminal.
type shell struct {
	t        *testing.T
	ctx      context.Context
	dir      string
	env      map[string]string
	stdin    string
	terminal bool
}

func newShell(t *testing.T) *shell {
	t.Parallel()
	dir := t.TempDir()
	return &shell{t: t, ctx: t.Context(), dir: dir, env: map[string]string{"BEZOAR_STORE": "sqlite:" + filepath.Join(dir, "store.db")}}
}

func (s *shell) typing(answer string) *shell {
	typed := *s
	typed.stdin, typed.terminal = answer, true
	return &typed
}

func (s *shell) piping(input string) *shell {
	piped := *s
	piped.stdin = input
	return &piped
}

func (s *shell) app() *app {
	return &app{
		stdin: strings.NewReader(s.stdin), stdout: &bytes.Buffer{}, stderr: &bytes.Buffer{},
		getenv: func(name string) string { return s.env[name] }, isTerminal: func(any) bool { return s.terminal },
	}
}

type printed struct {
	t              *testing.T
	stdout, stderr string
}

// exits runs the command, and insists on its exit code.
func (s *shell) exits(want int, args ...string) printed {
	s.t.Helper()
	a := s.app()
	code := a.main(s.ctx, args)
	out := printed{s.t, a.stdout.(*bytes.Buffer).String(), a.stderr.(*bytes.Buffer).String()}
	if code != want {
		s.t.Fatalf("bezoar %q exited with %d, want %d\n%s%s", args, code, want, out.stdout, out.stderr)
	}
	return out
}

func (s *shell) ok(args ...string) printed { s.t.Helper(); return s.exits(exitOK, args...) }

func (p printed) has(parts ...string) printed {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.stdout+p.stderr, part) {
			p.t.Errorf("want %q in:\n%s%s", part, p.stdout, p.stderr)
		}
	}
	return p
}

func (p printed) lacks(parts ...string) printed {
	p.t.Helper()
	for _, part := range parts {
		if strings.Contains(p.stdout+p.stderr, part) {
			p.t.Errorf("want no %q in:\n%s%s", part, p.stdout, p.stderr)
		}
	}
	return p
}

// jsonRow has the fields of the verbs' JSON that the tests read.
type jsonRow struct {
	ID, Consumer, State, Key, Body, Fingerprint, Class, Text, Action, Actor string
	Count, Parked, Followers, Selected, Imported, Known, Sent               int
}

func (s *shell) rows(args ...string) (rows []jsonRow) {
	s.t.Helper()
	for line := range strings.Lines(s.ok(append(args, "--json")...).stdout) {
		var row jsonRow
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			s.t.Fatalf("%q: %v", line, err)
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *shell) lists(want int, args ...string) []jsonRow {
	s.t.Helper()
	rows := s.rows(append([]string{"ls"}, args...)...)
	if len(rows) != want {
		s.t.Fatalf("ls %q gave %d records, want %d", args, len(rows), want)
	}
	return rows
}

func (s *shell) file(name, content string) string {
	path := filepath.Join(s.dir, name)
	s.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s *shell) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// store opens the session's store as a consumer would.
func (s *shell) store() store.Store {
	a := s.app()
	a.storeURL = s.env["BEZOAR_STORE"]
	st, err := a.openStore(s.ctx)
	s.must(err)
	s.t.Cleanup(func() { _ = st.Close() })
	return st
}

// fill holds three messages for each of so many keys, in three groups.
func (s *shell) fill(name string, keys int) *park.Book {
	book, err := holdtest.Fill(s.ctx, s.store(), name, holdtest.Spec{Lines: keys, PerLine: 3})
	s.must(err)
	return book
}

// hold quarantines one message of billing, and returns its ID.
func (s *shell) hold(errorText string, m transport.Message) (id string) {
	cause := holdtest.Cause(0)
	cause.Text = errorText
	s.must(s.fill("billing", 0).Update(s.ctx, func(tx *park.Tx) error {
		id = holdtest.Hold(tx, park.Key{Value: string(m.Key)}, cause, m).HeadID()
		return nil
	}))
	return id
}
