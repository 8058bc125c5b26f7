package cli

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/park"
)

// closeTimeout bounds the closing of what the consumer does not close itself.
const closeTimeout = 3 * time.Second

// runOptions are the flags of `bezoar run`.
type runOptions struct {
	from, dlq string
	config    core.Config
	logLevel  string
	handler   handlerOptions
	signals   signalOptions
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run --from URL --store URL --name NAME (--http URL | -- COMMAND...)",
		Short: "Consume for a service or a command in any language",
		Long: `Consume a topic or queue, and POST each body to a service or pipe it to a command.

  succeeded   2xx, exit 0
  invalid     400, 422, exit 65: quarantined at once
  transient   408, 429, 502, 503, 504, no connection, a timeout, exit 75: it waits
  unknown     anything else: one retry, then quarantined

A message that kills the service is quarantined too. The key, ID and headers come
in Bezoar-* HTTP headers or BEZOAR_MESSAGE_* variables, percent-encoded.`,
		Example: `  bezoar run --from 'kafka://localhost:9092/orders?group=billing' \
    --store redis://localhost:6379 --name billing --http http://localhost:8080/orders
  bezoar run --from 'sqs://orders.fifo' --store sqlite:bezoar.db --name billing -- python3 charge.py`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return usagef("unexpected argument %q; a command goes after --", args[0])
			}
			o.handler.command = args
			return a.runConsumer(cmd.Context(), &o)
		},
	}
	c, f := &o.config, cmd.Flags()
	c.Order, c.OnPoison = core.OrderByKey, core.ParkKey
	c.Limits.WindowBytes, c.Limits.HeldBytes = 32<<20, 1<<30
	f.SortFlags = false
	f.StringVar(&o.from, "from", "", "the source's `URL`: kafka://, amqp://, amqps:// or sqs://")
	f.StringVar(&o.dlq, "dlq", "", "`URL` that gets a copy of each quarantined message")
	f.BoolVar(&c.DLQReferences, "dlq-references", false, "send the DLQ the record's ID in place of the message")
	o.handler.addFlags(f)
	f.IntVar(&c.Concurrency, "concurrency", 32, "the most messages that are handled at once")
	f.DurationVar(&c.Timeout, "timeout", 30*time.Second, "the deadline of one attempt")
	f.DurationVar(&c.DrainTimeout, "drain-timeout", 25*time.Second, "how long a shutdown may take")
	f.Var(oneOf(&c.OnPoison, core.ParkKey, core.Skip, core.Halt, core.KeepRetrying), "on-poison", "what a poison message does to the later ones of its key")
	f.Var(oneOf(&c.Order, core.OrderByKey, core.OrderByPartition, core.OrderNone), "order", "which messages run one at a time")
	f.BoolVar(&c.AdoptKeyScheme, "adopt-order", false, "change --order although keys are blocked, so new messages may overtake held ones")
	f.StringVar(&c.Owner, "owner", "", "the `TEAM` that alerts and tools name")
	f.DurationVar(&c.Retention, "retention", 0, "how long a record that blocks no key is kept (default for ever)")
	f.IntVar(&c.Limits.Window, "max-window", 0, "the most messages in memory (default 10000)")
	f.Var((*byteCount)(&c.Limits.WindowBytes), "max-window-bytes", "the most bytes of messages in memory")
	f.Int64Var(&c.Limits.Held, "max-held", 1_000_000, "pause once the store holds this many messages")
	f.Var((*byteCount)(&c.Limits.HeldBytes), "max-held-bytes", "pause once the store holds this many bytes")
	messageBytes := byteCount(32 << 20)
	f.Var(&messageBytes, "max-message-bytes", "quarantine a larger message without running it")
	f.IntVar(&c.Limits.Headers, "max-headers", 10_000, "quarantine a message with more headers without running it")
	o.signals.addFlags(f)
	f.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error; --json logs as JSON")
	// The console has a --listen too, and one port cannot serve both.
	ownVariable(cmd, "listen")
	cmd.PreRun = func(*cobra.Command, []string) { c.Limits.MessageBytes = int(messageBytes) }
	return cmd
}

func (a *app) checkRun(o *runOptions) error {
	switch {
	case o.from == "":
		return usagef("give the source's URL with --from or BEZOAR_FROM")
	case a.name == "":
		return usagef("give the consumer a name with --name or BEZOAR_NAME")
	case o.config.Concurrency < 1:
		return usagef("--concurrency is %d: want at least 1", o.config.Concurrency)
	case o.config.Timeout <= 0:
		return usagef("--timeout is %v: want more than 0", o.config.Timeout)
	case a.storeURL == "" && (o.dlq == "" || o.config.OnPoison != core.Skip):
		return usagef("give the store's URL with --store or BEZOAR_STORE")
	}
	if err := park.CheckName(a.name); err != nil {
		return usagef("--name: %w", err)
	}
	return nil
}

func (a *app) runConsumer(ctx context.Context, o *runOptions) error {
	if err := a.checkRun(o); err != nil {
		return err
	}
	cfg := o.config
	logger, err := a.runLogger(o.logLevel)
	if err != nil {
		return err
	}
	cfg.Name, cfg.Logger = a.name, logger
	handle, closeHandler, err := o.handler.open(&cfg, o.from, o.dlq, a.storeURL)
	if err != nil {
		return err
	}
	defer closeHandler()

	if a.storeURL != "" {
		if cfg.Store, err = a.openStore(ctx); err != nil {
			return err
		}
		defer cfg.Store.Close()
	}
	if o.dlq != "" {
		if cfg.DLQ, err = connect.Sink(ctx, o.dlq); err != nil {
			return fmt.Errorf("--dlq: %w", err)
		}
		defer closeSoon(ctx, cfg.DLQ.Close)
	}
	if cfg.Source, err = connect.Source(ctx, o.from); err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	defer closeSoon(ctx, cfg.Source.Close)

	if handle, err = o.handler.deduplicated(&cfg, handle); err != nil {
		return err
	}
	if err := o.signals.addAlerts(&cfg); err != nil {
		return err
	}
	consumer, stop, err := o.signals.serve(cfg, handle)
	if err != nil {
		return err
	}
	defer stop()
	return consumer.Run(ctx)
}

// newConsumer is core.New with its complaints in the words of the flags.
func newConsumer(cfg core.Config, handle core.Handler) (*core.Consumer, error) {
	consumer, err := core.New(cfg, handle)
	if err != nil {
		return nil, usagef("%s", strings.NewReplacer(
			"Config.Concurrency", "--concurrency", "Config.Timeout, DrainTimeout and Retention", "--timeout, --drain-timeout and --retention",
			"Config.Timeout", "--timeout", "Config.DLQReferences", "--dlq-references", "Config.DLQ", "--dlq",
			"Config.Store is nil", "--store is missing", "OnPoison", "--on-poison", "Config.Limits", "the set of --max flags",
		).Replace(err.Error()))
	}
	return consumer, nil
}

func (a *app) runLogger(levelName string) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(levelName)) != nil {
		return nil, usagef("--log-level is %q: want debug, info, warn or error", levelName)
	}
	options := &slog.HandlerOptions{Level: level}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.stderr, options)), nil
	}
	return slog.New(slog.NewTextHandler(a.stderr, options)), nil
}

func closeSoon(ctx context.Context, closer func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = closer(ctx) // whatever is unconfirmed comes again
}
