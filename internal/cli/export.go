package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/quarantine"
)

func (a *app) exportCommand() *cobra.Command {
	var filter filterFlags
	var path string
	cmd := &cobra.Command{
		Use:   "export [ID... | filters]",
		Short: "Write held messages, byte for byte, as a message file",
		Long: `Write held messages as JSON Lines that "bezoar send" and bezoartest read, so that
a failure becomes a test. They stay held. A key's messages come in order. With no
IDs or filters, all are written.`,
		Example: `  bezoar export 8k2m0q9c4hv71sdp00000000 > testdata/bad-order.jsonl
  bezoar export --group 3fa94c1be207 --output incident.jsonl`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, ids []string) error {
			if len(ids) > 0 && filter.given {
				return usagef("give record IDs or filters, not both")
			}
			var n int64
			err := a.writeTo(path, func(w io.Writer) error {
				return exportAll(ctx, consumers, ids, filter.Filter, func(r *quarantine.Record) error {
					if err := msgfile.Write(w, &r.Message, r.ID); err != nil {
						return fmt.Errorf("%s: %w", r.ID, err)
					}
					n++
					return nil
				})
			})
			if err == nil {
				a.notef("Exported %s.", counted(n, "message"))
			}
			return err
		}),
	}
	a.addFilterFlags(cmd, &filter)
	cmd.Flags().StringVarP(&path, "output", "o", "-", "write to this new `FILE`, which only you can read")
	return cmd
}

func exportAll(ctx context.Context, consumers []*quarantine.Consumer, ids []string, filter quarantine.Filter, write func(*quarantine.Record) error) error {
	export := func(c *quarantine.Consumer, ids ...string) error {
		_, err := c.Export(ctx, quarantine.Selection{IDs: ids, Filter: filter}, write)
		return err
	}
	if len(ids) == 0 || len(consumers) == 1 {
		for _, c := range consumers {
			if err := export(c, ids...); err != nil {
				return err
			}
		}
		return nil
	}
	for _, id := range ids {
		if err := inAny(consumers, id, func(c *quarantine.Consumer) error { return export(c, id) }); err != nil {
			return err
		}
	}
	return nil
}

// writeTo lets fill write to standard output for "-", or to a private file that
// must be new. It leaves no partial file, which might be taken for a whole one.
func (a *app) writeTo(path string, fill func(io.Writer) error) error {
	buffered := func(out io.Writer) error {
		w := bufio.NewWriterSize(out, 64<<10)
		return cmp.Or(fill(w), w.Flush())
	}
	if path == "-" {
		return buffered(a.stdout)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = cmp.Or(buffered(file), file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path) // the first error is the one to tell
	}
	return err
}
