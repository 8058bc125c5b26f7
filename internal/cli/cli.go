// Package cli is the bezoar command. It reads flags and prints results; the
// work is done by the library's packages.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// commands lists every verb, in the order of the help text.
func (a *app) commands() []*cobra.Command {
	return []*cobra.Command{
		inGroup(groupRun, a.demoCommand()),
		inGroup(groupRun, a.runCommand()),
		inGroup(groupRun, a.sendCommand()),

		inGroup(groupLook, a.statusCommand()),
		inGroup(groupLook, a.groupsCommand()),
		inGroup(groupLook, a.lsCommand()),
		inGroup(groupLook, a.showCommand()),
		inGroup(groupLook, a.auditCommand()),
		inGroup(groupLook, a.consoleCommand()),

		inGroup(groupRepair, a.replayCommand()),
		inGroup(groupRepair, a.discardCommand()),
		inGroup(groupRepair, a.pauseCommand()),
		inGroup(groupRepair, a.resumeCommand()),
		inGroup(groupRepair, a.skipCommand()),

		inGroup(groupData, a.importCommand()),
		inGroup(groupData, a.exportCommand()),
		inGroup(groupData, a.eraseCommand()),
		inGroup(groupData, a.keyCommand()),

		a.versionCommand(),
	}
}

const (
	groupRun    = "Run:"
	groupLook   = "Look:"
	groupRepair = "Repair:"
	groupData   = "Move and protect data:"
)

func inGroup(group string, cmd *cobra.Command) *cobra.Command {
	cmd.GroupID = group
	return cmd
}

// app is one invocation: its streams, and the flags that all verbs share.
// Results go to stdout; notes, questions and progress go to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	isTerminal     func(stream any) bool
	// outputErr is the first failure to write a result.
	outputErr error

	storeURL string
	name     string
	json     bool
	keyFile  string
}

// Main runs the command with args, which leave out the program's name, and
// returns its exit code. Ending ctx asks it to stop cleanly.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, getenv: os.Getenv, isTerminal: isTerminal}
	return a.main(ctx, args)
}

func (a *app) main(ctx context.Context, args []string) int {
	root := a.rootCommand()
	// Cobra takes nil to mean os.Args.
	root.SetArgs(append([]string{}, args...))
	started := false
	noteStart(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err = cmp.Or(err, a.outputErr); err == nil {
		return exitOK
	}
	code := exitCode(ctx, err)
	if !started {
		code = exitUsage
	}
	text := errorLine(err)
	if code == exitUsage {
		text += fmt.Sprintf(" (see `%s --help`)", cmd.CommandPath())
	}
	a.notef("bezoar: %s", text)
	return code
}

// noteStart tells a verb's own errors from cobra's, which have no type and are
// all about usage.
func noteStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "bezoar",
		Short: "Keep a message consumer running when some messages can never succeed",
		Long: `Bezoar keeps a message consumer running, in order and without loss, when some
messages can never succeed. It quarantines such a message and parks the later
ones of its key until you replay or discard it.

Flags also come from variables: --store from BEZOAR_STORE, and so on.
Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 not confirmed,
5 needs attention, 130 interrupted.`,
		Example: `  export BEZOAR_STORE=redis://localhost:6379
  bezoar status                   # is anything stuck?
  bezoar groups                   # which failures, and how many of each?
  bezoar ls --group FINGERPRINT   # the messages of one failure
  bezoar show ID                  # one message, with its error
  bezoar replay --group FINGERPRINT`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// A verb must not set a PersistentPreRun of its own, which would hide this.
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.readEnv(cmd) },
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	flags := root.PersistentFlags()
	flags.StringVar(&a.storeURL, "store", "", "the store's `URL`: redis://, rediss://, postgres:// or sqlite:PATH")
	flags.StringVar(&a.name, "name", "", "the consumer's `NAME`")
	flags.BoolVar(&a.json, "json", false, "print one JSON object a line")
	flags.StringVar(&a.keyFile, "encryption-key-file", "", "`FILE` of the store's encryption keys (or put the keys in "+keysVariable+")")

	complete(root, "name", a.completeNames)

	for _, group := range []string{groupRun, groupLook, groupRepair, groupData} {
		root.AddGroup(&cobra.Group{ID: group, Title: group})
	}
	root.AddCommand(a.commands()...)
	return root
}

// notef writes a line for the person at the terminal.
func (a *app) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(a.stderr, format+"\n", args...)
}
