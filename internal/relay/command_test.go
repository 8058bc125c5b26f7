//go:build unix

package relay

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bezoar-go/bezoar/core"
)

func command(t *testing.T, args ...string) (*Command, *bytes.Buffer) {
	t.Helper()
	var log bytes.Buffer
	env := []string{"PATH=" + os.Getenv("PATH"), "BEZOAR_STORE=s3cret", "MQ_PASSWORD=s3cret", "MINE=kept"}
	c, err := NewCommand(CommandConfig{Args: args, Env: env, Secrets: []string{"MQ_PASSWORD"}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	return c, &log
}

func TestCommandCarriesAnyBytesAndNoSecret(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	c, _ := command(t, "sh", "-c", `{ echo "$BEZOAR_MESSAGE_KEY"; echo "$BEZOAR_MESSAGE_HEADERS"; echo "$BEZOAR_STORE$MQ_PASSWORD$MINE"; cat; } >"$0"`, out)
	wantClass(t, "exit 0", c.Handle(t.Context(), awkwardMessage()), "")
	text, _ := os.ReadFile(out)
	got := strings.SplitN(string(text), "\n", 4)
	if len(got) != 4 || got[2] != "kept" {
		t.Fatalf("the command wrote %q", got)
	}
	checkAwkward(t, got[3], got[0], got[1])
}

func TestCommandExitCodes(t *testing.T) {
	large := body(strings.Repeat("x", 1<<20))
	for script, want := range map[string]core.Class{
		"exit 0": "", "sleep 2 & exit 0": "", "exit 65": core.ClassInvalid, "exit 75": core.ClassTransient,
		"exit 1": core.ClassUnknown, "kill -9 $$": core.ClassUnknown,
	} {
		c, _ := command(t, "sh", "-c", script)
		wantClass(t, script, c.Handle(t.Context(), large), want)
	}
	c, log := command(t, "sh", "-c", "cat >&2; printf '\\nTraceback\\nKeyError: plan\\n' >&2; exit 1")
	err := c.Handle(t.Context(), large)
	if text := err.Error(); !strings.HasPrefix(text, "exit status 1: KeyError: plan\n") || len(text) > 2048 {
		t.Errorf("want the last line first and a short text, got %d bytes: %.80q", len(text), text)
	}
	if !strings.Contains(log.String(), "exit status 1") || strings.Contains(log.String(), "KeyError") {
		t.Errorf("want only the exit status in the log, got %s", log)
	}
	wantClass(t, "a huge key", c.Handle(t.Context(), &core.Message{Key: bytes.Repeat([]byte("k"), 8<<20)}), core.ClassMalformed)
}

func TestCommandsChildrenDieWithIt(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	c, _ := command(t, "sh", "-c", `(sleep 20; echo survived) >"$0" & wait`, pipe)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error)
	go func() { done <- c.Handle(ctx, body("")) }()
	fromChild, err := os.Open(pipe) // returns once the child has opened its end
	if err != nil {
		t.Fatal(err)
	}
	defer fromChild.Close()
	cancel()
	if text, _ := io.ReadAll(fromChild); len(text) > 0 {
		t.Errorf("the command's child %s", text)
	}
	if <-done == nil {
		t.Error("a killed command succeeded")
	}
}

func TestCommandThatCannotStart(t *testing.T) {
	program := filepath.Join(t.TempDir(), "handler")
	if _, err := NewCommand(CommandConfig{Args: []string{program}}); err == nil || !strings.Contains(err.Error(), program) {
		t.Errorf("got %v, want an error that names the program", err)
	}
	if err := os.WriteFile(program, []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	c, _ := command(t, program)
	os.Remove(program)
	wantClass(t, "a program that has gone", c.Handle(t.Context(), body("")), core.ClassTransient)
}
