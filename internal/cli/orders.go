package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/quarantine"
)

// ordered reports an order that has been stored.
func (a *app) ordered(ctx context.Context, c *quarantine.Consumer, sentence string) error {
	s, err := c.Status(ctx)
	if err != nil {
		return fmt.Errorf("the order is stored, but the status cannot be read: %w", err)
	}
	if a.json {
		a.printJSON(s)
	} else {
		a.printf("%s", sentence)
	}
	if len(s.Processes) == 0 {
		a.notef("No consumer named %s is running. This applies when one starts.", c.Name())
	}
	return nil
}

func (a *app) pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop every process of a consumer from taking messages",
		Long: `Stop intake and replay in every process of a consumer, also in ones that start
later, until "bezoar resume". The broker's retention runs on meanwhile.`,
		Example: "  bezoar pause --name billing",
		Args:    cobra.NoArgs,
		RunE: a.changing(func(ctx context.Context, c *quarantine.Consumer, _ []string) error {
			if err := c.Pause(ctx); err != nil {
				return err
			}
			return a.ordered(ctx, c, fmt.Sprintf("Paused %[1]s, until: bezoar resume --name %[1]s", c.Name()))
		}),
	}
}

func (a *app) resumeCommand() *cobra.Command {
	var opts quarantine.ResumeOptions
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "End a pause, close the breaker, and retry halted partitions",
		Long: `End a pause, close open breakers, and let halted partitions try again.

A long run of bad messages looks like a bad deploy, so the breaker stops at it.
--accept says that a failure is the data's fault: for a while, such messages are
quarantined however many they are. "bezoar status" gives the fingerprint.`,
		Example: "  bezoar resume --name billing\n  bezoar resume --accept 3fa94c1be207 --for 30m",
		Args:    cobra.NoArgs,
		RunE: a.changing(func(ctx context.Context, c *quarantine.Consumer, _ []string) error {
			if opts.For <= 0 {
				return usagef("--for is %v: want more than 0", opts.For)
			}
			if err := c.Resume(ctx, opts); err != nil {
				return err
			}
			sentence := "Resumed " + c.Name() + "."
			if len(opts.Accept) > 0 {
				sentence += fmt.Sprintf(" For %v, all that fail with %s are quarantined.", opts.For, quarantine.Visible(strings.Join(opts.Accept, " or ")))
			}
			return a.ordered(ctx, c, sentence)
		}),
	}
	cmd.Flags().StringSliceVar(&opts.Accept, "accept", nil, "quarantine failures with this `FINGERPRINT` without opening the breaker")
	cmd.Flags().DurationVar(&opts.For, "for", quarantine.DefaultAccept, "how long --accept lasts")
	complete(cmd, "accept", a.completeGroups)
	return cmd
}

func (a *app) skipCommand() *cobra.Command {
	var partition string
	var offset int64
	var agreed consent
	cmd := &cobra.Command{
		Use:   "skip --partition ID --offset N",
		Short: "Give up the unreadable data at which a partition is stalled",
		Long: `Give up the corrupt or oversized data at which a Kafka partition is stalled. The
messages in it are never handled. "bezoar status" and the alert give the values.
The order applies only at that very position, and lapses after an hour.`,
		Example: "  bezoar skip --partition ID --offset 81234 --name billing",
		Args:    cobra.NoArgs,
		RunE: a.changing(func(ctx context.Context, c *quarantine.Consumer, _ []string) error {
			s, err := c.Status(ctx)
			if err != nil {
				return err
			}
			if err := checkStalled(s, partition, offset); err != nil {
				return err
			}
			what := fmt.Sprintf("the unreadable data at offset %d of %s", offset, quarantine.Visible(partition))
			if err := a.confirm(ctx, agreed, "Give up "+what+" for good?"); err != nil {
				return err
			}
			if err := c.Skip(ctx, partition, offset); err != nil {
				return err
			}
			return a.ordered(ctx, c, c.Name()+" will skip "+what+".")
		}),
	}
	cmd.Flags().StringVar(&partition, "partition", "", "the partition's `ID`, as status shows it")
	cmd.Flags().Int64Var(&offset, "offset", 0, "the offset `N` at which it is stalled")
	agreed.addYes(cmd)
	_, _ = cmd.MarkFlagRequired("partition"), cmd.MarkFlagRequired("offset") // both exist
	return cmd
}

// checkStalled refuses an order that the running processes would ignore.
func checkStalled(s *quarantine.Status, partition string, offset int64) error {
	var stalls []string
	for _, process := range s.Processes {
		for _, p := range process.Partitions {
			if p.Stall == "" {
				continue
			}
			if p.ID == partition && p.StallOffset == offset {
				return nil
			}
			stalls = append(stalls, "--partition "+shellWord(p.ID)+" --offset "+strconv.FormatInt(p.StallOffset, 10))
		}
	}
	switch {
	case len(s.Processes) == 0:
		return nil
	case len(stalls) == 0:
		return exitf(exitNotFound, "no partition of %s is stalled", s.Name)
	}
	return exitf(exitNotFound, "%s is not stalled there, but at %s", s.Name, strings.Join(stalls, ", "))
}
