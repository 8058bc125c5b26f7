package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/transport"
)

type sendOptions struct {
	to      string
	format  msgfile.Format
	timeout time.Duration
}

func (a *app) sendCommand() *cobra.Command {
	var o sendOptions
	cmd := &cobra.Command{
		Use:   "send --to URL [FILE]",
		Short: "Publish the messages of a file, or of standard input",
		Long: `Publish messages, one a line, and wait until the broker has confirmed each. A line
is a plain body, or a JSON object as "bezoar export" writes it:

  {"key":"customer-42","headers":{"trace":"abc"},"body":{"amount":5}}

If FILE has a bad line, nothing is sent. Standard input is sent up to that line.`,
		Example: `  bezoar send --to kafka://localhost:9092/orders orders.jsonl
  echo '{"key":"k","body":"hello"}' | bezoar send --to 'sqs://orders.fifo'`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case o.to == "":
				return usagef("give the destination's URL with --to or BEZOAR_TO")
			case o.timeout <= 0:
				return usagef("--timeout is %v: want more than 0", o.timeout)
			}
			sent, err := a.send(cmd.Context(), append(args, "-")[0], o)
			if a.json {
				a.printJSON(map[string]int64{"sent": sent})
			} else if err == nil {
				a.printf("Sent %s.", counted(sent, "message"))
			}
			if err != nil {
				return fmt.Errorf("sent %s, then stopped: %w", counted(sent, "message"), err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&o.to, "to", "", "the destination's `URL`: kafka://, amqp://, amqps:// or sqs://")
	addFormatFlag(cmd, &o.format)
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long the broker may take to confirm a batch")
	// BEZOAR_TIMEOUT is a handler's deadline.
	ownVariable(cmd, "timeout")
	return cmd
}

// send returns the number of messages that the broker has confirmed.
func (a *app) send(ctx context.Context, path string, o sendOptions) (sent int64, err error) {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	file, err := a.readMessages(ctx, path, o.format)
	if err != nil {
		return 0, err
	}
	sink, err := connect.Sink(ctx, o.to)
	if err != nil {
		return 0, fmt.Errorf("--to: %w", err)
	}
	defer closeSoon(ctx, sink.Close)
	if path == "-" && a.isTerminal(a.stdin) {
		a.notef("Type one message a line, and end with Ctrl-D.")
	}
	bar := a.startProgress("Sent")
	defer bar.end()
	err = file.batches(ctx, func(batch []*transport.Message) error {
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		defer cancel()
		confirmed, err := sendBatch(ctx, sink, batch, sent)
		if sent += confirmed; path != "-" || !a.isTerminal(a.stdin) {
			bar.update(sent, 0)
		}
		return err
	})
	return sent, err
}

// sendBatch sends a batch that comes after so many messages. Its error names
// the first that failed, and says if any later one got through.
func sendBatch(ctx context.Context, sink transport.Sink, batch []*transport.Message, after int64) (confirmed int64, err error) {
	outcome := sink.Send(ctx, batch...)
	first := -1
	for i := range batch {
		if transport.ErrorAt(outcome, i) == nil {
			confirmed++
		} else if first < 0 {
			first = i
		}
	}
	if first < 0 {
		return confirmed, nil
	}
	var later string
	if n := confirmed - int64(first); n > 0 {
		later = fmt.Sprintf(" (%s of the next %s were)", number(n), number(len(batch)-first-1))
	}
	return confirmed, fmt.Errorf("message %d was not confirmed%s: %w", after+int64(first)+1, later, transport.ErrorAt(outcome, first))
}
