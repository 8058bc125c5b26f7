package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/internal/demo"
	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/transport"
)

func (a *app) demoCommand() *cobra.Command {
	var worker, withConsole bool
	var format msgfile.Format
	cmd := &cobra.Command{
		Use:   "demo [FILE]",
		Short: "Watch a consumer survive bad messages, with no servers to set up",
		Long: `Run a consumer, on an in-process Kafka and a temporary SQLite store, through a
malformed order, an outage and an order that kills it; then fix it and replay.

Given a file in the format of ` + "`bezoar send`" + `, or - for standard input, a consumer
that wants JSON reads those messages instead.`,
		Example: "  bezoar demo\n  bezoar demo --console\n  bezoar demo orders.jsonl",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if worker {
				return demo.Worker(cmd.Context(), a.stdin, a.stderr)
			}
			self, err := os.Executable()
			if err != nil {
				return fmt.Errorf("find this program, to start it again as the consumer: %w", err)
			}
			opts := demo.Options{Out: a.stdout, Worker: []string{self, "demo", "--worker"}}
			if len(args) == 1 {
				if opts.Messages, err = a.demoMessages(cmd.Context(), args[0], format); err != nil {
					return err
				}
			}
			if withConsole {
				opts.Inspect = a.demoConsole
			}
			return demo.Run(cmd.Context(), opts)
		},
	}
	cmd.Flags().BoolVar(&withConsole, "console", false, "stop before the replay, and serve the console to do it by hand")
	addFormatFlag(cmd, &format)
	cmd.Flags().BoolVar(&worker, "worker", false, "be the demo's child process")
	cmd.Flags().Lookup("worker").Hidden = true
	ownVariable(cmd, "worker")
	ownVariable(cmd, "format")
	return cmd
}

// demoConsole leaves out the user's variables: their keys and tokens are for
// another store.
func (a *app) demoConsole(ctx context.Context, storeURL string) error {
	own := &app{stdout: a.stdout, stderr: a.stderr, getenv: func(string) string { return "" }, storeURL: storeURL}
	return own.serveConsole(ctx, consoleOptions{listen: "127.0.0.1:0"})
}

func (a *app) demoMessages(ctx context.Context, path string, format msgfile.Format) ([]*transport.Message, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	file, err := a.readMessages(ctx, path, format)
	if err != nil {
		return nil, err
	}
	var ms []*transport.Message
	for size := 0; ; {
		var m *transport.Message
		select {
		case m = <-file.messages:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		switch {
		case m == nil && file.err == nil && len(ms) == 0:
			return nil, fmt.Errorf("%s has no messages", path)
		case m == nil:
			return ms, file.err
		}
		ms, size = append(ms, m), size+m.Size()
		if len(ms) > demo.MaxMessages || size > demo.MaxBytes || m.Size() > demo.MaxMessageBytes {
			return nil, fmt.Errorf("%s: message %d is past the demo's limits: %d messages, %s each and %s in all",
				path, len(ms), demo.MaxMessages, humanize.IBytes(demo.MaxMessageBytes), humanize.IBytes(demo.MaxBytes))
		}
	}
}
