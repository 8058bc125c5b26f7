package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// servers is a set of servers that belongs to one run.
type servers struct{ script, state string }

func (s servers) do(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, s.script, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	// With one of these variables set, the script would leave that server out.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "BEZOAR_TEST_") })
	cmd.Env = append(cmd.Env, "BEZOAR_SERVERS_STATE="+s.state)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("servers %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return nil
}

func (s servers) address(server string) (string, error) {
	port, err := os.ReadFile(filepath.Join(s.state, server, "client.port"))
	return "127.0.0.1:" + strings.TrimSpace(string(port)), err
}

func (s servers) crash(ctx context.Context, server string) error {
	if err := s.do(ctx, "kill", server); err != nil {
		return err
	}
	return s.do(ctx, "restart", server)
}
