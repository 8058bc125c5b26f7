package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/quarantine"
)

// planFlags are what replay and discard share: a selection, a rate and consent.
type planFlags struct {
	filter filterFlags
	all    bool
	rate   float64
	consent
}

func (a *app) addPlanFlags(cmd *cobra.Command, o *planFlags) {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Flags().BoolVar(&o.all, "all", false, "every quarantined message")
	ownVariable(cmd, "all")
	a.addFilterFlags(cmd, &o.filter)
	cmd.Flags().Float64Var(&o.rate, "rate", quarantine.DefaultRate, "release at most `N` messages a second; 0 is no limit")
	o.addFlags(cmd)
}

func (o *planFlags) check(ids []string) error {
	switch {
	case len(ids) == 0 && !o.all && !o.filter.given:
		return usagef("say which messages: --all, record IDs, or filters such as --group")
	case len(ids) > 0 && (o.all || o.filter.given):
		return usagef("give record IDs without --all and filters")
	case o.rate < 0 || math.IsNaN(o.rate) || math.IsInf(o.rate, 0):
		return usagef("--rate is %v: want messages a second, or 0 for no limit", o.rate)
	}
	return nil
}

func (o *planFlags) selection(ids []string) quarantine.Selection {
	return quarantine.Selection{IDs: ids, Filter: o.filter.Filter}
}

func (o *planFlags) rateText() string {
	if o.rate == 0 {
		return "with no limit on the rate"
	}
	return fmt.Sprintf("at up to %v a second", o.rate)
}

// report is the JSON form of a replay or discard.
type report struct {
	Consumer  string            `json:"consumer"`
	Action    quarantine.Action `json:"action"`
	DryRun    bool              `json:"dry_run,omitempty"`
	WholeLine bool              `json:"whole_line,omitempty"`
	Selected  int               `json:"selected"`
	Followers int64             `json:"followers"`
	// Records are listed only in a dry run.
	Records []quarantine.PlanItem `json:"records,omitempty"`
	*quarantine.Result
	Outcome *quarantine.Outcome `json:"outcome,omitempty"`
}

func newReport(p *quarantine.Plan) report {
	return report{Consumer: p.Consumer, Action: p.Action, WholeLine: p.WholeLine, Selected: len(p.Items), Followers: p.Followers}
}

// preview shows a plan, of which summary tells the effect, and reports whether
// to carry it out.
func (a *app) preview(ctx context.Context, c *quarantine.Consumer, p *quarantine.Plan, o *planFlags, summary string) (bool, error) {
	if a.json && (o.dryRun || len(p.Items) == 0) {
		r := newReport(p)
		r.DryRun, r.Records = o.dryRun, p.Items
		a.printJSON(r)
		return false, nil
	}
	if len(p.Items) == 0 {
		return false, a.explainNothing(ctx, c, p)
	}
	groups, err := planGroups(ctx, c, p)
	if err != nil {
		return false, err
	}
	if o.dryRun {
		a.printf("%s\n\nWould %s\nThis was a dry run; nothing was changed.", groups.text(""), summary)
		return false, nil
	}
	if !a.json || !o.yes {
		a.notef("%s\n\nThis will %s", groups.text(""), summary)
	}
	err = a.confirm(ctx, o.consent, "Go ahead?")
	return err == nil, err
}

func (a *app) explainNothing(ctx context.Context, c *quarantine.Consumer, p *quarantine.Plan) error {
	s, err := c.Status(ctx)
	if err != nil {
		return err
	}
	a.printf("Nothing to %s: no message of %s matches.", p.Action, p.Consumer)
	if t := s.Totals; t.Delayed+t.Archived > 0 {
		a.notef("It holds %s delayed and %s archived, which only --state or an ID selects.", number(t.Delayed), number(t.Archived))
	}
	return nil
}

// planGroups counts a plan's items by group.
func planGroups(ctx context.Context, c *quarantine.Consumer, p *quarantine.Plan) (table, error) {
	groups, err := c.Groups(ctx, defaultLimit)
	if err != nil {
		return nil, err
	}
	heads, followers := map[string]int{}, map[string]int64{}
	for _, it := range p.Items {
		heads[it.Fingerprint]++
		followers[it.Fingerprint] += it.Followers
	}
	rows := table{{"GROUP", "CLASS", "SELECTED", "BEHIND", "LATEST ERROR"}}
	restHeads, restFollowers := len(p.Items), p.Followers
	for _, g := range groups {
		if n, behind := heads[g.Fingerprint], followers[g.Fingerprint]; n > 0 {
			rows.add(g.Fingerprint, string(g.Class), number(n), number(behind), causeText(g.Cause))
			restHeads, restFollowers = restHeads-n, restFollowers-behind
		}
	}
	if restHeads > 0 {
		rows.add("others", "", number(restHeads), number(restFollowers), "")
	}
	return rows, nil
}

// carryOut runs an action under a progress bar.
func (a *app) carryOut(o *planFlags, label string, action func(quarantine.Options) (quarantine.Result, error)) (quarantine.Result, error) {
	bar := a.startProgress(label)
	defer bar.end()
	opts := quarantine.Options{Rate: o.rate, Progress: func(r quarantine.Result) { bar.update(int64(r.Settled()), int64(r.Total)) }}
	if o.rate == 0 {
		opts.Rate = quarantine.Unlimited
	}
	res, err := action(opts)
	switch {
	case err != nil:
		err = fmt.Errorf("stopped after %s of %s, and the rest are still held: %w", number(res.Settled()), number(res.Total), err)
	case len(res.Busy) > 0:
		err = errors.New("a consumer is running these, so they were left; try again: " + someOf(res.Busy, 5))
	}
	return res, err
}

// noteResult says what was left alone, and why what was released is not running.
func (a *app) noteResult(name string, res quarantine.Result, released bool) {
	var left []string
	if res.Gone > 0 {
		left = append(left, number(res.Gone)+" no longer held")
	}
	if res.Changed > 0 {
		left = append(left, number(res.Changed)+" replayed by somebody else")
	}
	if len(left) > 0 {
		a.notef("Left alone, as changed since the preview: %s.", strings.Join(left, ", "))
	}
	if released && res.NoConsumer {
		a.notef("No consumer named %s is running. The messages will run when one starts.", name)
	}
	if released && res.Paused {
		a.notef("%[1]s is paused. The messages will run after: bezoar resume --name %[1]s", name)
	}
}

// finish prints the end of an action, as JSON or as the sentence.
func (a *app) finish(p *quarantine.Plan, res quarantine.Result, sentence string) {
	if r := newReport(p); a.json {
		r.Result = &res
		a.printJSON(r)
	} else {
		a.printf("%s", sentence)
	}
	a.noteResult(p.Consumer, res, res.Released > 0)
}
