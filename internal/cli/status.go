package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

func (a *app) statusCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show each consumer's processes, what it holds, and what needs attention",
		Example: "  bezoar status\n  bezoar status --name billing --check || echo 'needs attention'",
		Args:    cobra.NoArgs,
		RunE: a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, _ []string) error {
			var troubled []string
			for i, c := range consumers {
				s, err := c.Status(ctx)
				if err != nil {
					return err
				}
				found := troubles(s)
				if len(found) > 0 {
					troubled = append(troubled, s.Name)
				}
				if a.json {
					a.printJSON(struct {
						*quarantine.Status
						Attention []string `json:"attention"`
					}{s, found})
					continue
				}
				if i > 0 {
					a.printf("")
				}
				a.printStatus(s, found)
			}
			if check && len(troubled) > 0 {
				return exitf(exitAttention, "needs attention: %s", strings.Join(troubled, ", "))
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with 5 if anything needs attention")
	return cmd
}

func (a *app) printStatus(s *quarantine.Status, troubles []string) {
	t := s.Totals
	var facts table
	if p := s.Profile; p.Source != "" {
		facts.add("source", p.System+" "+p.Source)
	}
	if s.Profile.Owner != "" {
		facts.add("owner", s.Profile.Owner)
	}
	held := "nothing"
	if t.Held > 0 {
		held = fmt.Sprintf("%s quarantined, %s delayed, %s parked; %s blocked; %s",
			number(t.Quarantined), number(t.Delayed), number(t.Parked), counted(t.Keys, "key"), humanize.IBytes(uint64(t.Bytes)))
	}
	facts.add("held", held)
	if t.Archived > 0 {
		facts.add("archived", number(t.Archived))
	}
	var partitions []transport.Progress
	processes := table{{"PROCESS", "HOST", "STATE", "STARTED", "SEEN", "SUCCEEDED", "FAILURES", "IN MEMORY", "LAG"}}
	for _, p := range s.Processes {
		var lag int64
		for _, part := range p.Partitions {
			lag += part.Lag
		}
		lagText := ""
		if partitions = append(partitions, p.Partitions...); len(p.Partitions) > 0 {
			lagText = number(lag)
		}
		processes.add(p.Process, p.Host, processState(p), age(p.Started), age(p.Seen), number(p.Counts.Succeeded), number(p.Counts.Failed), number(p.Window), lagText)
	}
	slices.SortStableFunc(partitions, func(x, y transport.Progress) int { return cmp.Compare(y.Lag, x.Lag) })
	for _, p := range partitions[:min(3, len(partitions))] {
		if p.Lag > 0 {
			facts.add("lag", fmt.Sprintf("%s in %s partition %d, the oldest from %s", number(p.Lag), p.Topic, p.Partition, cmp.Or(age(p.Oldest), "an unknown time")))
		}
	}
	for _, accept := range s.Orders.Accepts {
		facts.add("accepted", accept.Fingerprint+" until "+momentAndAge(accept.Until))
	}
	a.printf("%s\n%s", s.Name, facts.text("  "))
	if len(s.Processes) > 0 {
		a.printf("\n%s", processes.text("  "))
	}
	if len(troubles) > 0 {
		a.printf("")
	}
	for _, trouble := range troubles {
		a.printf("  ! %s", quarantine.Visible(trouble))
	}
}

func processState(p control.Status) string {
	if len(p.Paused) == 0 {
		return "running"
	}
	return "paused " + fmt.Sprint(p.Paused)
}

// troubles says what needs attention, each with the next step.
func troubles(s *quarantine.Status) []string {
	found := []string{}
	add := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(found, text) {
			found = append(found, text)
		}
	}
	if len(s.Processes) == 0 {
		add("No consumer is running.")
	}
	if s.Orders.Paused {
		add("Paused by an operator. Next: bezoar resume --name %s", s.Name)
	}
	for _, p := range s.Processes {
		if slices.Contains(p.Paused, control.PausedByBreaker) {
			add("The breaker is open, and closes by itself once messages succeed. If the data is at fault: bezoar resume --accept %s --name %s",
				cmp.Or(p.BreakerFingerprint, "FINGERPRINT"), s.Name)
		}
		if slices.Contains(p.Paused, control.PausedByCap) {
			add("Paused at the cap on held messages. Replay or discard some, or raise the cap.")
		}
		for _, part := range [][2]string{{"source", p.SourceError}, {"store", p.StoreError}, {"DLQ", p.DLQError}} {
			if part[1] != "" {
				add("The %s is failing: %s", part[0], part[1])
			}
		}
		if p.Abandoned > 0 {
			add("Process %s has %s.", p.Process, counted(p.Abandoned, "hung handler"))
		}
		for _, h := range p.Halted {
			add("Halted at %s by failure %s. Mend the cause, then: bezoar resume --name %s", h.Position, h.Fingerprint, s.Name)
		}
		for _, part := range p.Partitions {
			if part.Stall != "" {
				add("%s partition %d cannot be read: %s. To give that data up: bezoar skip --partition %s --offset %d --name %s",
					part.Topic, part.Partition, part.Stall, shellWord(part.ID), part.StallOffset, s.Name)
			}
		}
	}
	if n := s.Totals.Quarantined; n > 0 {
		add("%s in quarantine. Next: bezoar groups --name %s", counted(n, "message"), s.Name)
	}
	return found
}
