package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

const (
	defaultLimit = 50
	pageSize     = 500
	errorWidth   = 80
)

// addLimit adds --limit, and returns what reads it. A script gets everything
// unless it asks for less, since it would not notice a cut.
func (a *app) addLimit(cmd *cobra.Command) func() int {
	limit := cmd.Flags().Uint32("limit", defaultLimit, "the most rows, or 0 for all; --json gives all unless this is set")
	return func() int {
		if *limit == 0 || a.json && !cmd.Flags().Changed("limit") {
			return math.MaxInt32 - 1
		}
		return int(min(*limit, math.MaxInt32-1))
	}
}

// printRows prints a table whose first column is the consumer, which is left
// out if there is only one.
func (a *app) printRows(rows table, consumers int, more bool, none string) {
	if consumers == 1 {
		rows = rows.without(0)
	}
	switch {
	case a.json:
	case len(rows) == 1:
		a.notef("%s", none)
	default:
		a.printf("%s", rows.text(""))
	}
	if more {
		a.notef("There are more; --limit 0 shows all.")
	}
}

func causeText(c failure.Cause) string { return clip(cmp.Or(c.Text, c.Summary()), errorWidth) }

// largestGroups returns each consumer's largest groups, the largest first.
func largestGroups(ctx context.Context, consumers []*quarantine.Consumer, each int) ([]quarantine.Group, error) {
	var all []quarantine.Group
	for _, c := range consumers {
		groups, err := c.Groups(ctx, each)
		if err != nil {
			return nil, err
		}
		all = append(all, groups...)
	}
	slices.SortStableFunc(all, func(x, y quarantine.Group) int { return cmp.Compare(y.Count, x.Count) })
	return all, nil
}

func (a *app) groupsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "groups",
		Short: "Count held messages by the way in which they failed",
		Long: `Count held messages by fingerprint, which is the same for one bug whichever
message meets it. FAILED counts the messages that failed, PARKED those that wait
behind them, KEYS the blocked keys, and NEW the failures of the last 5 minutes.`,
		Example: "  bezoar groups\n  bezoar groups --json | jq -r .fingerprint",
		Args:    cobra.NoArgs,
	}
	limit := a.addLimit(cmd)
	cmd.RunE = a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, _ []string) error {
		groups, err := largestGroups(ctx, consumers, limit()+1)
		if err != nil {
			return err
		}
		rows := table{{"NAME", "GROUP", "CLASS", "FAILED", "PARKED", "KEYS", "NEW", "FIRST", "LAST", "ERROR"}}
		for _, g := range groups[:min(len(groups), limit())] {
			if a.json {
				a.printJSON(g)
			}
			rows.add(g.Consumer, g.Fingerprint, string(g.Class), failedText(g), number(g.Parked), number(g.Keys), number(g.Inflow), age(g.First), age(g.Last), causeText(g.Cause))
		}
		a.printRows(rows, len(consumers), len(groups) > limit(), "No held message has failed.")
		if !a.json && len(groups) > 0 {
			a.notef("\nNext: bezoar show %s, or bezoar ls --group %s", groups[0].Sample, groups[0].Fingerprint)
		}
		return nil
	})
	return cmd
}

// failedText names the part of a group that is not quarantined.
func failedText(g quarantine.Group) string {
	var parts []string
	if g.Delayed > 0 {
		parts = append(parts, number(g.Delayed)+" delayed")
	}
	if g.Archived > 0 {
		parts = append(parts, number(g.Archived)+" archived")
	}
	if len(parts) == 0 {
		return number(g.Count)
	}
	return fmt.Sprintf("%s (%s)", number(g.Count), strings.Join(parts, ", "))
}

func (a *app) lsCommand() *cobra.Command {
	var filter filterFlags
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List held messages",
		Long: `List held messages: first the failed ones, group by group and newest first, then
the parked ones in order. BEHIND counts the messages parked behind one.`,
		Example: `  bezoar ls --group 3fa94c1be207
  bezoar ls --key customer-42
  bezoar ls --class invalid --state quarantined --since 2h --json | jq -r .id`,
		Args: cobra.NoArgs,
	}
	a.addFilterFlags(cmd, &filter)
	limit := a.addLimit(cmd)
	cmd.RunE = a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, _ []string) error {
		rows := table{{"NAME", "ID", "STATE", "KEY", "SINCE", "TRIES", "BEHIND", "GROUP", "CLASS", "ERROR"}}
		room := limit()
		for _, c := range consumers {
			for cursor, first := "", true; (first || cursor != "") && room >= 0 && a.outputErr == nil; first = false {
				page, err := c.List(ctx, filter.Filter, cursor, min(room+1, pageSize))
				if err != nil {
					return err
				}
				for _, r := range page.Records[:min(room, len(page.Records))] {
					if a.json {
						a.printJSON(r)
					} else {
						rows.add(recordRow(r)...)
					}
				}
				room, cursor = room-len(page.Records), page.Next
			}
		}
		none := "Nothing is held."
		if filter.given {
			none = "No held message matches."
		}
		a.printRows(rows, len(consumers), room < 0, none)
		return nil
	})
	return cmd
}

func recordRow(r *quarantine.Record) []string {
	row := []string{r.Consumer, r.ID, string(r.State), keyText(r.OrderKey())}
	switch f := r.Failure; {
	case f != nil:
		return append(row, age(f.First), number(f.Attempts), number(r.Line.Len-1), f.Fingerprint, string(f.Class), causeText(f.Cause))
	case r.State == park.Parked:
		return append(row, age(r.HeldAt), "", "", "", "", "(behind "+r.Line.HeadID()+")")
	}
	return append(row, age(r.HeldAt), "", number(r.Line.Len-1), "", "", "(waiting to run)")
}

func (a *app) auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who inspected, exported, edited, replayed, discarded or erased what",
		Long: `Show the audit log, newest first. It names records and never quotes them. This
command's actions are put down to user@host, or to BEZOAR_ACTOR if that is set.`,
		Example: "  bezoar audit\n  bezoar audit --since 1d --json",
		Args:    cobra.NoArgs,
	}
	var since time.Time
	cmd.Flags().Var(whenFlag{&since}, "since", "only actions at or after this `TIME`: 90m, 2d, 03:10, 2026-03-04")
	ownVariable(cmd, "since")
	limit := a.addLimit(cmd)
	cmd.RunE = a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, _ []string) error {
		var all []quarantine.AuditEntry
		for _, c := range consumers {
			for cursor, room := "", limit()+1; room > 0; {
				page, err := c.Audit(ctx, cursor, min(room, pageSize))
				if err != nil {
					return err
				}
				read := len(page.Entries)
				recent := slices.DeleteFunc(page.Entries, func(e quarantine.AuditEntry) bool { return e.At.Before(since) })
				all, cursor, room = append(all, recent...), page.Next, room-read
				if cursor == "" || len(recent) < read {
					break
				}
			}
		}
		slices.SortStableFunc(all, func(x, y quarantine.AuditEntry) int { return y.At.Compare(x.At) })
		rows := table{{"NAME", "TIME", "ACTOR", "ACTION", "MESSAGES", "DETAIL"}}
		for _, e := range all[:min(len(all), limit())] {
			if a.json {
				a.printJSON(e)
			}
			rows.add(e.Consumer, moment(e.At), e.Actor, string(e.Action), number(e.Count), strings.TrimSpace(someOf(e.Records, 2)+" "+e.Detail))
		}
		a.printRows(rows, len(consumers), len(all) > limit(), "The audit log has no such entries.")
		return nil
	})
	return cmd
}
