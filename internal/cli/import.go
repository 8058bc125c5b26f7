package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/sqs"
)

type importOptions struct {
	from           string
	format         msgfile.Format
	dryRun, create bool
	remove         bool
}

func (a *app) importCommand() *cobra.Command {
	var o importOptions
	cmd := &cobra.Command{
		Use:   "import (--from URL | FILE)",
		Short: "Read an existing dead-letter queue into the store, as archives",
		Long: `Read a dead-letter queue, or a message file, into the store. The headers of Bezoar,
Spring, Kafka Connect, Watermill, RabbitMQ, SQS and others give each message its
origin and error. The queue keeps its messages, and importing again adds only
what is new. An archive blocks no key and runs only on "replay --unordered".

With --remove, each message leaves a RabbitMQ or SQS queue once it is stored.`,
		Example: `  bezoar import --from kafka://localhost:9092/orders.DLT --name billing --dry-run
  bezoar import --from 'sqs://orders-dlq.fifo?region=eu-west-1' --name billing --remove
  bezoar import dead-letters.jsonl --name billing --create`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (o.from == "") == (len(args) == 0) {
				return usagef("give either --from URL or a file")
			}
			if err := connect.CheckDrain(o.from); o.remove && o.from == "" {
				return usagef("--remove needs --from: a file is never changed")
			} else if o.remove && err != nil {
				return usagef("--remove: %w", err)
			}
			run := func(ctx context.Context, c *quarantine.Consumer, args []string) error {
				return a.importInto(ctx, c, args, o)
			}
			if o.create {
				return a.creating(cmd.Context(), o.dryRun, func(c *quarantine.Consumer) error { return run(cmd.Context(), c, args) })
			}
			err := a.changing(run)(cmd, args)
			if err != nil && exitCode(cmd.Context(), err) == exitNotFound {
				return fmt.Errorf("%w; to import for a consumer that has never run, add --create", err)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&o.from, "from", "", "the dead-letter queue's `URL`: kafka://, amqp://, amqps:// or sqs://")
	ownVariable(cmd, "from")
	addFormatFlag(cmd, &o.format)
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "count what would be imported, and store nothing")
	cmd.Flags().BoolVar(&o.create, "create", false, "create the name, and the SQLite file, if they are new")
	cmd.Flags().BoolVar(&o.remove, "remove", false, "take each message out of the queue once it is stored")
	ownVariable(cmd, "remove")
	return cmd
}

// creating calls fn with --name, which may be new. A dry run creates nothing,
// and gets an empty name in memory instead.
func (a *app) creating(ctx context.Context, dryRun bool, fn func(*quarantine.Consumer) error) error {
	if err := park.CheckName(a.name); err != nil {
		return usagef("--create needs --name: %w", err)
	}
	use := func(c *quarantine.Consumer, err error) error {
		if err != nil {
			return err
		}
		return fn(c)
	}
	if dryRun {
		err := a.withAdmin(ctx, func(admin *quarantine.Admin) error { return use(admin.Open(ctx, a.name)) })
		if err == nil || exitCode(ctx, err) != exitNotFound {
			return err
		}
		return use(quarantine.NewAdmin(memstore.New(), a.actor()).Create(ctx, a.name))
	}
	st, err := a.openStore(ctx)
	if err != nil {
		return err
	}
	defer st.Close()
	return use(quarantine.NewAdmin(st, a.actor()).Create(ctx, a.name))
}

func (a *app) importInto(ctx context.Context, c *quarantine.Consumer, args []string, o importOptions) error {
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	browse := func(visit func(*transport.Message) error) error { return connect.Browse(ctx, o.from, visit) }
	if o.from == "" {
		browse = func(visit func(*transport.Message) error) error {
			file, err := a.readMessages(ctx, args[0], o.format)
			if err != nil {
				return err
			}
			return file.batches(ctx, func(batch []*transport.Message) (err error) {
				for i := 0; i < len(batch) && err == nil; i++ {
					err = visit(batch[i])
				}
				return err
			})
		}
	}
	bar := a.startProgress("Read")
	opts := quarantine.ImportOptions{DryRun: o.dryRun, Progress: func(r quarantine.ImportResult) { bar.update(r.Read, 0) }}
	var res quarantine.ImportResult
	var err error
	source := "The source still has them."
	if o.remove && !o.dryRun {
		res, err = c.ImportAndRemove(ctx, func(keep func([]*transport.Message) error) error { return connect.Drain(ctx, o.from, keep) }, opts)
		if source = "All that were read have left the source."; err != nil {
			source = "Some of them may still be in the source."
		}
	} else if res, err = c.Import(ctx, browse, opts); errors.Is(err, sqs.ErrIncomplete) && !o.remove {
		err = fmt.Errorf("%w; --remove reaches what waits behind those that were read", err)
	}
	bar.end()
	switch {
	case err != nil && res.Read == 0:
	case a.json:
		a.printJSON(res)
	default:
		a.printImport(c.Name(), res, source)
	}
	return err
}

func (a *app) printImport(name string, res quarantine.ImportResult, source string) {
	did := "Imported"
	if res.DryRun {
		did = "Would import"
	}
	a.printf("%s %s of %s into %s. %s", did, number(res.Imported), counted(res.Read, "message"), name, source)
	var rows table
	skipped := func(why string, n int64) {
		if n > 0 {
			rows.add(why, number(n))
		}
	}
	skipped("imported before", res.Known)
	skipped("still held", res.Held)
	skipped("only references", res.References)
	var formats []string
	for _, format := range slices.Sorted(maps.Keys(res.Formats)) {
		formats = append(formats, number(res.Formats[format])+" "+format)
	}
	if len(formats) > 0 {
		rows.add("formats", strings.Join(formats, ", "))
		a.printf("%s", rows.text("  "))
	}
}
