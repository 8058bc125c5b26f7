package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/quarantine"
)

func (a *app) discardCommand() *cobra.Command {
	var o planFlags
	var wholeLine bool
	cmd := &cobra.Command{
		Use:   "discard (--all | ID... | filters)",
		Short: "Delete failed messages for good, and release those behind them",
		Long: `Delete failed messages for good. The messages parked behind each one then run, in
order; with --line they are deleted too. Exactly what the preview counted is
deleted, whatever arrives meanwhile. Filters select quarantined messages unless
--state says otherwise. To keep a copy, run "bezoar export" first.`,
		Example: `  bezoar discard 8k2m0q9c4hv71sdp00000000
  bezoar discard --group 3fa94c1be207 --dry-run
  bezoar discard --key test-customer --line --yes`,
		PreRunE: func(_ *cobra.Command, ids []string) error { return o.check(ids) },
		RunE: a.changing(func(ctx context.Context, c *quarantine.Consumer, ids []string) error {
			p, err := c.Plan(ctx, quarantine.Request{Action: quarantine.ActionDiscard, Selection: o.selection(ids), WholeLine: wholeLine})
			if err != nil {
				return err
			}
			summary := fmt.Sprintf("delete %s of %s for good", counted(len(p.Items), "message"), c.Name())
			if wholeLine {
				summary += fmt.Sprintf(", and also delete the %s parked behind", number(p.Followers))
			} else if p.Followers > 0 {
				summary += fmt.Sprintf(", and release the %s parked behind, %s", number(p.Followers), o.rateText())
			}
			if ok, err := a.preview(ctx, c, p, &o, summary+"."); !ok {
				return err
			}
			res, err := a.carryOut(&o, "Discarding", func(opts quarantine.Options) (quarantine.Result, error) { return c.Discard(ctx, p, opts) })
			a.finish(p, res, fmt.Sprintf("Discarded %s and released %s.", counted(res.Removed, "message"), number(res.Released)))
			return err
		}),
	}
	a.addPlanFlags(cmd, &o)
	cmd.Flags().BoolVar(&wholeLine, "line", false, "delete the whole line: the parked messages too")
	ownVariable(cmd, "line")
	return cmd
}
