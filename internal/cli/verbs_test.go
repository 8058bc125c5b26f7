package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/transport"
)

func TestListing(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 180)
	s.lists(540)
	s.lists(60, "--class", "INVALID", "--state", "quarantined")
	s.lists(180, "--group", holdtest.Cause(1).Fingerprint, "--source", "orders", "--since", "1h")
	s.lists(3, "--key-base64", "a2V5LTc=")
	s.ok("ls", "--until", "1h").has("No held message matches")
	s.ok("ls", "--source", "refunds").has("No held message matches")
	if out := s.ok("ls").has("--limit 0"); strings.Count(out.stdout, "\n") != 1+defaultLimit {
		t.Errorf("want a header and %d rows:\n%s", defaultLimit, out.stdout)
	}
	s.ok("ls", "--key", "key-7", "--limit", "3").lacks("--limit 0")
	if groups := s.rows("groups"); len(groups) != 3 || groups[0].Count != 60 || groups[0].Parked != 120 {
		t.Errorf("groups: %+v", groups)
	}
	s.exits(exitAttention, "status", "--check").has("180 quarantined", "360 parked", "No consumer is running")

	line := s.lists(3, "--key", "key-7")
	s.ok("show", strings.ToUpper(line[0].ID)).has("bug number 1", `"line": 7`, "Latest attempts", line[2].ID)
	s.ok("show", line[1].ID, "--view", "hex").has("parked behind "+line[0].ID, "7b 22 6c 69")
}

func TestMessagesCannotControlTheTerminal(t *testing.T) {
	s := newShell(t)
	const evil = "\x1b[2J\u009b\u202e\r\x7f"
	id := s.hold("bad "+evil, transport.Message{
		ID: evil, Topic: evil, Key: []byte(evil), Body: []byte("body " + evil), Headers: []transport.Header{{Key: evil, Value: []byte(evil), Type: evil}},
	})
	for _, args := range []string{"ls", "groups", "show " + id, "export", "replay --all --dry-run"} {
		for _, json := range []string{"", " --json"} {
			s.ok(strings.Fields(args+json)...).lacks("\x1b", "\u009b", "\u202e", "\r", "\x7f")
		}
	}
	s.ok("show", id).has(`body \x1b[2J`)
	if got := s.rows("show", id)[0].Body; got != "body "+evil {
		t.Errorf("JSON changed the body to %q", got)
	}
	if got := s.ok("show", id, "--raw").stdout; got != "body "+evil {
		t.Errorf("--raw changed the body to %q", got)
	}
	s.typing("").exits(exitUsage, "show", id, "--raw").lacks("\x1b")
}

func TestReplayAndDiscardAsk(t *testing.T) {
	s := newShell(t)
	s.env["BEZOAR_ACTOR"] = "on-call"
	s.fill("billing", 6)
	if r := s.rows("replay", "--class", "invalid", "--dry-run")[0]; r.Selected != 2 || r.Followers != 4 {
		t.Errorf("dry run: %+v", r)
	}
	for _, answer := range []string{"n\n", "\n", "", "yep\n"} {
		s.typing(answer).exits(exitNotConfirmed, "discard", "--all").has("delete 6 messages", "[y/N]")
	}
	s.lists(6, "--state", "quarantined")

	s.typing("Y\r\n").ok("replay", "--class", "invalid").has("Marking [", "Marked 2 messages", "No consumer named billing is running")
	s.ok("replay", "--class", "invalid", "--yes").has("Nothing to replay", "2 delayed")
	s.ok("discard", "--key", "key-0", "--yes").has("Discarded 1 message and released 2")
	s.lists(2, "--key", "key-0")
	s.ok("discard", "--key", "key-1", "--line", "--yes").has("Discarded 3 messages")
	s.lists(0, "--key", "key-1")
	s.exits(exitUsage, "discard", s.lists(3, "--key", "key-3")[1].ID, "--yes").has("is parked behind")

	if log := s.rows("audit"); len(log) != 3 || log[0].Action != "discard" || log[0].Count != 3 || log[2].Action != "replay" || log[2].Actor != "on-call" {
		t.Errorf("audit: %+v", log)
	}
	s.ok("audit", "--since", "1h").has("on-call").lacks("key-0")
	s.ok("audit", "--since", "2999-01-01").lacks("on-call")
}

func TestReplacementFiles(t *testing.T) {
	s := newShell(t)
	id := s.hold("bad", transport.Message{Key: []byte("k"), Body: []byte("broken")})
	exported := strings.Replace(s.ok("export", id).stdout, `"broken"`, `{"n":3}`, 1)
	for content, want := range map[string]string{
		"\ufeff{\"n\":1}\r\n":     `{"n":1}`,
		"\xff\xfe[\x002\x00]\x00": `[2]`,
		exported:                  `{"n":3}`,
		strings.ReplaceAll(exported, ",", ",\n  "): `{"n":3}`,
		"\x08\x96\x01\n": "\x08\x96\x01\n",
	} {
		s.ok("replay", id, "--replace", s.file("fix", content), "--yes")
		if got := s.ok("show", id, "--raw").stdout; got != want {
			t.Errorf("%q became %q, want %q", content, got, want)
		}
	}
	s.ok("replay", id, "--replace", s.file("fix", `{"body":1}`), "--replace-format", "body", "--yes")
	s.ok("replay", id, "--replace", s.file("fix", "tried"), "--dry-run").has("tried")
	s.exits(exitFailure, "replay", id, "--replace", s.file("fix", ""), "--yes").has("is empty")
	s.exits(exitFailure, "replay", id, "--replace", s.file("fix", exported+exported), "--yes").has("2 messages")
	s.ok("show", id).has(`"body": 1`, "Original body", "broken")
}

func TestWaitingForAReplayCanEnd(t *testing.T) {
	s := newShell(t)
	// The process is alive, but runs nothing.
	s.must(control.Beat(s.ctx, s.fill("billing", 2), control.Status{Process: "p1", Running: true}))
	s.ok("replay", "--key", "key-0", "--yes", "--wait", "50ms").has("Stopped waiting after 50ms")

	ctx, interrupt := context.WithCancel(s.ctx)
	defer interrupt()
	r, w := io.Pipe()
	defer r.Close()
	a, code := s.app(), make(chan int)
	a.stdout = w
	go func() { code <- a.main(ctx, []string{"replay", "--key", "key-1", "--yes"}) }()
	_, err := bufio.NewReader(r).ReadString('\n')
	s.must(err)
	interrupt()
	go func() { _, _ = io.Copy(io.Discard, r) }()
	if got := <-code; got != exitInterrupted || !strings.Contains(fmt.Sprint(a.stderr), "the replay goes on") {
		t.Errorf("exit code %d: %s", got, a.stderr)
	}
	s.lists(2, "--state", "delayed")
}

func TestOrders(t *testing.T) {
	s := newShell(t)
	book := s.fill("billing", 0)
	s.ok("pause").has("Paused billing", "No consumer")
	s.ok("status").has("Paused by an operator")
	s.exits(exitUsage, "resume", "--accept", "nonsense")
	s.ok("resume", "--accept", "3FA94C1BE207")
	s.ok("status").has("3fa94c1be207 until").lacks("Paused")

	process := control.Status{Process: "p1", Running: true}
	s.must(control.Beat(s.ctx, book, process))
	s.ok("status", "--check").has("p1", "running")
	process.Paused, process.BreakerFingerprint = []control.Pause{control.PausedByBreaker}, "aaaaaaaaaaaa"
	process.Partitions = []transport.Progress{{ID: "g/t/3", Topic: "orders", Partition: 3, Lag: 1200, Stall: "corrupt batch", StallOffset: 81}}
	s.must(control.Beat(s.ctx, book, process))
	s.ok("status").has("bezoar resume --accept aaaaaaaaaaaa", "1,200 in orders partition 3", "bezoar skip --partition 'g/t/3' --offset 81")
	s.exits(exitNotFound, "skip", "--partition", "g/t/3", "--offset", "18", "--yes").has("--offset 81")
	s.exits(exitNotConfirmed, "skip", "--partition", "g/t/3", "--offset", "81")
	s.ok("skip", "--partition", "g/t/3", "--offset", "81", "--yes")
	if orders, err := control.ReadOrders(s.ctx, book); err != nil || len(orders.Skips) != 1 || orders.Skips[0].Offset != 81 {
		t.Errorf("orders: %+v, %v", orders, err)
	}
}

func TestExportThenImport(t *testing.T) {
	s := newShell(t)
	m := transport.Message{ID: "m", Key: []byte{0xff, 0}, Body: []byte{}, Headers: []transport.Header{{Key: "a"}, {Key: "a", Value: []byte{0x80}}}}
	s.hold("bad", m)
	path := filepath.Join(s.dir, "out.jsonl")
	s.ok("export", "-o", path).has("Exported 1 message")
	s.exits(exitFailure, "export", "-o", path).has("exists")
	data, err := os.ReadFile(path)
	s.must(err)
	if got, err := msgfile.ReadAll(strings.NewReader(string(data)), msgfile.Auto); err != nil || len(got) != 1 || !reflect.DeepEqual(*got[0], m) {
		t.Fatalf("exported %s: %v", data, err)
	}

	s.env["BEZOAR_STORE"], s.env["BEZOAR_NAME"] = "sqlite:"+filepath.Join(s.dir, "new.db"), "old"
	s.ok("import", path, "--create", "--dry-run").has("Would import 1 of 1")
	s.exits(exitNotFound, "status")
	s.ok("import", path, "--create").has("Imported 1 of 1")
	if again := s.rows("import", path)[0]; again.Imported != 0 || again.Known != 1 {
		t.Errorf("second import: %+v", again)
	}
	id := s.lists(1, "--state", "archived")[0].ID
	s.ok("replay", "--all", "--yes").has("Nothing to replay", "1 archived")
	s.exits(exitUsage, "replay", id, "--yes").has("--unordered")
	s.ok("replay", "--all", "--unordered", "--yes").has("order is not kept", "Marked 1 message")
}

func TestEraseCoversEveryName(t *testing.T) {
	s := newShell(t)
	s.fill("billing", 3)
	s.fill("mail", 3)
	s.ok("erase", "--key", "key-1", "--dry-run").has("billing: would erase 3", "mail: would erase 3")
	id := s.lists(6, "--key", "key-1")[0].ID
	s.typing("y\n").ok("erase", "--key", "key-1").has("billing: erased 3", "mail: erased 3", id)
	s.lists(12)
	s.ok("erase", "--content", `"line":2,"n":1`, "--name", "mail", "--yes").has("only mail", "erased 1 message")
	s.lists(11)
}

func TestEncryption(t *testing.T) {
	const marker = "MARKER-7f3a"
	marked := transport.Message{Key: []byte("k" + marker), Body: []byte(marker), Headers: []transport.Header{{Key: "h", Value: []byte(marker)}}}
	dump := func(s *shell) (all string) {
		files, err := filepath.Glob(filepath.Join(s.dir, "store.db*"))
		s.must(err)
		for _, file := range files {
			data, err := os.ReadFile(file)
			s.must(err)
			all += string(data)
		}
		return all
	}
	t.Run("a plain store shows the marker, and can be encrypted", func(t *testing.T) {
		s := newShell(t)
		id := s.hold(marker, marked)
		if !strings.Contains(dump(s), marker) {
			t.Error("the dump cannot see a marker")
		}
		s.env[keysVariable] = s.ok("key", "new").stdout
		s.exits(exitFailure, "show", id).has("not encrypted")
		s.ok("key", "rotate", "--yes")
		s.ok("show", id).has(marker)
	})
	t.Run("an encrypted one does not", func(t *testing.T) {
		s := newShell(t)
		old, newFile := s.ok("key", "new").stdout, filepath.Join(s.dir, "new.key")
		s.ok("key", "new", newFile)
		s.exits(exitFailure, "key", "new", newFile).has("exists")
		s.env[keysVariable] = old
		id := s.hold(marker, marked)
		s.ok("replay", id, "--replace", s.file("fix", "new"+marker), "--yes")
		s.exits(exitFailure, "show", id, "--encryption-key-file", newFile).has("key").lacks(marker)
		s.exits(exitUsage, "ls", "--encryption-key-file", "a"+old[1:43]).lacks(old[1:43])

		fresh, err := os.ReadFile(newFile)
		s.must(err)
		both := s.file("both.key", "\ufeff"+strings.TrimSpace(string(fresh))+"\r\n"+old)
		s.exits(exitNotConfirmed, "key", "rotate", "--encryption-key-file", both)
		s.ok("key", "rotate", "--encryption-key-file", both, "--yes").lacks("Rewrote 0")
		s.ok("key", "rotate", "--encryption-key-file", both, "--yes").has("Rewrote 0")
		s.ok("show", id, "--encryption-key-file", newFile).has("new" + marker)
		s.ok("audit", "--encryption-key-file", newFile).has("edit", "rotate", "values rewritten in the store: 0").lacks(marker)
		s.exits(exitFailure, "ls").lacks(strings.TrimSpace(old))
		delete(s.env, keysVariable)
		s.exits(exitFailure, "ls").has("encrypt")
		if strings.Contains(dump(s), marker) {
			t.Error("the store's files hold the marker")
		}
	})
}
