package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/internal/holdtest"
)

func TestMistakesGetOneClearLine(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 3)
	typo := filepath.Join(s.dir, "stroe.db")
	const absent = "000000000000000000000000"
	for _, c := range []struct {
		code       int
		args, want string
	}{
		{exitUsage, "stauts", "did you mean status"},
		{exitUsage, "ls --nope", "unknown flag"},
		{exitUsage, "ls --class broken", "malformed"},
		{exitUsage, "ls --group xyz", "12 hex digits"},
		{exitUsage, "ls --since 01/02/2026", "ambiguous"},
		{exitUsage, "ls --since 1h --until 2h", "range is empty"},
		{exitUsage, "show", "one record ID"},
		{exitUsage, "show nonsense", "not a record ID"},
		{exitUsage, "replay --yes", "say which messages"},
		{exitUsage, "replay --all --rate -1", "--rate"},
		{exitUsage, "replay --all --replace f", "exactly one"},
		{exitUsage, "replay --all " + absent, "without --all"},
		{exitUsage, "discard --yes --class unknown --group=", "empty"},
		{exitUsage, "discard --yes --key a --key b", "only once"},
		{exitUsage, "erase --yes", "--key or --content"},
		{exitUsage, "skip --partition p", "offset"},
		{exitUsage, "send", "--to"},
		{exitUsage, "import", "--from"},
		{exitUsage, "key", "new or rotate"},
		{exitUsage, "key rotate --yes", "give the keys"},
		{exitUsage, "status redis://u:hunter2@127.0.0.1:1", "u:***@"},
		{exitFailure, "status --store u:hunter2@127.0.0.1", "redis://"},
		{exitNotFound, "status --name biling", "it has billing"},
		{exitNotFound, "pause --name biling", "it has billing"},
		{exitNotFound, "import - --name biling", "--create"},
		{exitNotFound, "status --store sqlite:" + typo, "no SQLite file"},
		{exitNotFound, "status --store sqlite://" + typo, "no SQLite file"},
		{exitNotFound, "show " + absent, "does not hold"},
		{exitNotConfirmed, "erase --key key-1", "--yes"},
		{exitNotConfirmed, "discard --all", "--yes"},
		{exitNotConfirmed, "replay --all", "--yes"},
	} {
		out := s.piping("y\n").exits(c.code, strings.Fields(c.args)...).has(c.want).lacks("hunter2")
		if c.code != exitNotConfirmed && strings.Count(out.stderr, "\n") != 1 {
			t.Errorf("%s: want one line, got %q", c.args, out.stderr)
		}
	}
	if _, err := os.Stat(typo); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a mistyped path was created: %v", err)
	}
	s.ok("status").lacks("biling")
	s.lists(3, "--state", "quarantined")
}

func TestVariables(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 3)
	s.env["BEZOAR_LIMIT"] = "2\r"
	s.lists(2)
	s.env["BEZOAR_LS_LIMIT"] = "4"
	s.lists(4)
	s.lists(5, "--limit", "5")
	s.env["BEZOAR_LS_LIMIT"] = "many"
	s.exits(exitUsage, "ls").has("BEZOAR_LS_LIMIT")

	s.env["BEZOAR_TO"], s.env["BEZOAR_GROUP"] = "kafka://127.0.0.1:1/orders", "billing"
	s.ok("replay", "--all", "--dry-run").has("Would replay 3 messages")
}

func TestSeveralNames(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 3)
	s.fill("mail", 1)
	s.ok("status").has("billing\n", "mail\n")
	s.ok("groups").has("NAME", "mail")
	s.ok("groups", "--name", "mail").lacks("NAME", "billing")
	s.lists(12)
	id := s.lists(3, "--name", "mail")[0].ID
	s.ok("show", id).has("mail")
	s.ok("export", id).has(id)
	s.exits(exitUsage, "discard", "--all", "--yes").has("--name: billing, mail")

	s.ok("__complete", "ls", "--name", "").has("billing\nmail\n")
	s.ok("__complete", "replay", "--group", "").has(holdtest.Cause(2).Fingerprint)
	s.ok("__complete", "ls", "--class", "").has("malformed\n")
	s.ok("completion", "bash").has("__complete")

	for name := range strings.FieldsSeq("a b c d e f g h i j") {
		s.fill(name, 0)
	}
	s.exits(exitNotFound, "status", "--name", "Mial").has("it has mail, a, ", "and 2 more")
}

func TestEveryVerbHasExamplesAndDocs(t *testing.T) {
	s := newShell(t)
	manual, err := os.ReadFile("../../docs/command.md")
	s.must(err)
	var check func([]*cobra.Command)
	check = func(verbs []*cobra.Command) {
		for _, cmd := range verbs {
			s.ok(append(strings.Fields(cmd.CommandPath())[1:], "--help")...).has("Examples:")
			if !strings.Contains(string(manual), "`"+strings.TrimPrefix(cmd.CommandPath(), "bezoar ")) {
				t.Errorf("the manual lacks %s", cmd.CommandPath())
			}
			check(cmd.Commands())
		}
	}
	check(s.app().rootCommand().Commands())
	s.ok("version").has("bezoar ", "go1.")
}

func TestFailedOutputFailsTheCommand(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 1)
	for _, verb := range []string{"ls", "export"} {
		a := s.app()
		r, w := io.Pipe()
		s.must(r.Close())
		if a.stdout = w; a.main(s.ctx, []string{verb}) != exitFailure {
			t.Errorf("%s succeeded although its output was lost", verb)
		}
	}
}

func TestTimeSpellings(t *testing.T) {
	now := time.Date(2026, 3, 4, 0, 30, 0, 0, time.FixedZone("", 3600))
	for want, spellings := range map[string][]string{
		"2026-03-03T22:00:00Z": {"90m", "1h30m", "1.5H", "90m ago", "-90m", "23:00", "11pm", "22:00Z", "2026-03-03 23:00", "2026-03-03t22:00:00z",
			"2026-03-03 22:00:00 UTC", "2026-03-03T17:00:00.000-05:00", "2026-03-03 17:00:00 -0500", "Mar 3, 2026 11:00 pm", " 2026/3/3  23:00 "},
		"2026-03-02T23:00:00Z": {"yesterday", "1d30m", "2026-03-03", "3 march 2026", "03-Mar-2026"},
		"2026-02-24T23:30:00Z": {"1w", "7d"},
		"2026-03-03T23:10:00Z": {"00:10"},
	} {
		for _, text := range spellings {
			if got, err := parseWhen(text, now); err != nil || got.UTC().Format(time.RFC3339) != want {
				t.Errorf("%q: got %v, %v; want %s", text, got.UTC(), err, want)
			}
		}
	}
	for _, text := range []string{"", "5", "03/04/2026", "3.4.26", "2026-02-30", "2026-03-03 10:00 CST", "soon"} {
		if got, err := parseWhen(text, now); err == nil {
			t.Errorf("%q was taken for %v", text, got)
		}
	}
}
