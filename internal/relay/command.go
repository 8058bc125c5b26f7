package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/bezoar-go/bezoar/core"
)

const (
	// The exit codes are EX_DATAERR and EX_TEMPFAIL of sysexits.h.
	exitInvalid   = 65
	exitTransient = 75
	// With its last line repeated, the tail of stderr fits an error's stored text.
	tailBytes     = 1500
	lastLineBytes = 400
	// pipeWait is how long something that a command left running may hold its pipes.
	pipeWait = 500 * time.Millisecond
)

// CommandConfig describes a program that is run once for each message.
type CommandConfig struct {
	// Args is the program and its arguments. No shell reads them.
	Args []string
	// Env is the environment, from which Secrets and BEZOAR_* are left out.
	Env     []string
	Secrets []string
	Logger  *slog.Logger
}

// Command pipes messages to a program.
type Command struct {
	args, env []string
	logger    *slog.Logger
	warnings  rate.Sometimes
}

// NewCommand checks that the program can be found and run.
func NewCommand(cfg CommandConfig) (*Command, error) {
	if len(cfg.Args) == 0 {
		return nil, errors.New("the command is empty")
	}
	if _, err := exec.LookPath(cfg.Args[0]); err != nil {
		if strings.ContainsAny(cfg.Args[0], " |<>") {
			return nil, fmt.Errorf("cannot run the command: %w; no shell reads it, so pass its words apart, or use sh -c", err)
		}
		return nil, fmt.Errorf("cannot run the command: %w", err)
	}
	env := slices.DeleteFunc(slices.Clone(cfg.Env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(strings.ToUpper(name), "BEZOAR_") || slices.Contains(cfg.Secrets, name)
	})
	return &Command{args: cfg.Args, env: slices.Clip(env), logger: cfg.Logger, warnings: rate.Sometimes{Interval: warnEvery}}, nil
}

// Handle is a [core.Handler].
func (c *Command) Handle(ctx context.Context, m *core.Message) error {
	var stderr tail
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay, cmd.Env = bytes.NewReader(m.Body), &stderr, pipeWait, c.env
	for _, f := range describe(m, attemptNumber(ctx)) {
		cmd.Env = append(cmd.Env, f.variable+"="+f.value)
	}
	confine(cmd)
	// Linux ties the command's life to the thread that starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	if err := cmd.Start(); err != nil {
		return c.notStarted(ctx, err)
	}
	err := cmd.Wait()
	state := cmd.ProcessState
	switch {
	case state != nil && state.Success():
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("the command was killed: %w\n%s", ctx.Err(), stderr.bytes)
	case state == nil:
		return core.Transient(fmt.Errorf("wait for the command: %w", err))
	}
	c.warn("the command refused a message", "outcome", state.String())
	err = fmt.Errorf("%w%s", err, stderr.reason())
	switch state.ExitCode() {
	case exitInvalid:
		return core.Invalid(err)
	case exitTransient:
		return core.Transient(err)
	}
	return err
}

func (c *Command) notStarted(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, syscall.E2BIG):
		return core.Malformed(fmt.Errorf("the key and headers do not fit a command's environment: %w", err))
	}
	c.warn("cannot start the command; messages wait for it", "error", err)
	return core.Transient(fmt.Errorf("start the command: %w", err))
}

func (c *Command) warn(message string, args ...any) {
	c.warnings.Do(func() { c.logger.Warn(message, append(args, "command", c.args[0])...) })
}

// tail keeps the end of what is written to it.
type tail struct{ bytes []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.bytes = append(t.bytes, p[max(len(p)-tailBytes, 0):]...)
	t.bytes = slices.Delete(t.bytes, 0, max(len(t.bytes)-tailBytes, 0))
	return len(p), nil
}

// reason starts with the last line, where programs say why they stop: failures
// are grouped by an error's first line.
func (t *tail) reason() string {
	text := strings.TrimSpace(string(t.bytes))
	if text == "" {
		return ""
	}
	last := text[strings.LastIndexByte(text, '\n')+1:]
	if last == text {
		return ": " + text
	}
	return ": " + last[:min(len(last), lastLineBytes)] + "\n" + text
}
