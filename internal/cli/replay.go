package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

type replayOptions struct {
	planFlags
	to, replace string
	format      replacementFormat
	unordered   bool
	wait        time.Duration
}

func (a *app) replayCommand() *cobra.Command {
	o := replayOptions{format: replaceAuto}
	cmd := &cobra.Command{
		Use:   "replay (--all | ID... | filters)",
		Short: "Run quarantined messages again, and then those parked behind them",
		Long: `Run failed messages again through the live consumer, each followed in order by
those parked behind it. Exactly what the preview counted is replayed. Filters
select quarantined messages unless --state says otherwise.

The command then waits for the result, and exits with 5 if any failed again.
Messages are marked about a second ahead of the rate. Ctrl-C leaves the rest as
they are; a marked message and those parked behind it still run.`,
		Example: `  bezoar replay --group 3fa94c1be207 --dry-run
  bezoar replay --all --rate 500 --yes
  bezoar replay 8k2m0q9c4hv71sdp00000000 --replace fixed.json
  bezoar replay --state archived --unordered --to kafka://localhost:9092/orders`,
		PreRunE: func(_ *cobra.Command, ids []string) error {
			if o.replace != "" && len(ids) != 1 {
				return usagef("--replace needs exactly one record ID")
			}
			return o.check(ids)
		},
		RunE: a.changing(func(ctx context.Context, c *quarantine.Consumer, ids []string) error {
			return a.replay(ctx, c, ids, &o)
		}),
	}
	a.addPlanFlags(cmd, &o.planFlags)
	f := cmd.Flags()
	f.Var(once(func(path string) error { o.replace = path; return nil }), "replace", "first give the record the body in this `FILE`; the original is kept")
	f.Var(oneOf(&o.format, replaceAuto, replaceBody, replaceMessage), "replace-format", "whether that file is the exact body, or a line as export writes it")
	f.Var(once(func(url string) error { o.to = url; return nil }), "to", "publish to this `URL` instead, where every consumer of it gets the messages")
	f.BoolVar(&o.unordered, "unordered", false, "include imported archives, whose order cannot be kept")
	f.DurationVar(&o.wait, "wait", 10*time.Minute, "how long to wait for the result once all are marked; 0 marks all at once and returns")
	for _, flag := range []string{"replace", "to", "unordered"} {
		ownVariable(cmd, flag)
	}
	return cmd
}

func (a *app) replay(ctx context.Context, c *quarantine.Consumer, ids []string, o *replayOptions) error {
	req := quarantine.Request{Action: quarantine.ActionReplay, Selection: o.selection(ids), Unordered: o.unordered}
	if o.to != "" {
		req.Action = quarantine.ActionRepublish
	}
	p, err := c.Plan(ctx, req)
	if errors.Is(err, quarantine.ErrUnordered) {
		return fmt.Errorf("%w, with --unordered", err)
	} else if err != nil {
		return err
	}
	summary := replaySummary(p, o)
	var replacement *transport.Message
	if o.replace != "" {
		if replacement, err = a.readReplacement(o.replace, o.format); err != nil {
			return fmt.Errorf("--replace: %w", err)
		}
		summary += "\n" + bodyText("Its body is replaced first, by this", replacement.Body, showOptions{})
	}
	// A wrong destination must show before the question, and in a dry run.
	var sink transport.Sink
	if o.to != "" {
		if sink, err = connect.Sink(ctx, o.to); err != nil {
			return fmt.Errorf("--to: %w", err)
		}
		defer closeSoon(ctx, sink.Close)
	}
	if ok, err := a.preview(ctx, c, p, &o.planFlags, summary); !ok {
		return err
	}
	if replacement != nil {
		if err := c.Replace(ctx, ids[0], replacement); err != nil {
			return err
		}
	}
	if sink != nil {
		res, err := a.carryOut(&o.planFlags, "Publishing", func(opts quarantine.Options) (quarantine.Result, error) { return c.Republish(ctx, p, sink, opts) })
		a.finish(p, res, fmt.Sprintf("Published %s, now no longer held.", counted(res.Removed, "message")))
		return err
	}
	res, err := a.carryOut(&o.planFlags, "Marking", func(opts quarantine.Options) (quarantine.Result, error) {
		opts.AtOnce = o.wait <= 0
		return c.Replay(ctx, p, opts)
	})
	r := newReport(p)
	r.Result = &res
	if !a.json {
		a.printf("Marked %s for replay, with %s parked behind.", counted(res.Done, "message"), number(res.Released))
	}
	if err == nil && o.wait > 0 && !res.NoConsumer && !res.Paused {
		err = a.awaitReplay(ctx, c, p, o.wait, &r)
	}
	if a.json {
		a.printJSON(r)
	}
	a.noteResult(c.Name(), res, res.Done > 0)
	return err
}

func replaySummary(p *quarantine.Plan, o *replayOptions) string {
	text := fmt.Sprintf("replay %s of %s and release the %s parked behind, %s.", counted(len(p.Items), "message"), p.Consumer, number(p.Followers), o.rateText())
	if o.to != "" {
		text = fmt.Sprintf("publish %s of %s and the %s parked behind to the --to URL, %s, and remove them from the store.",
			counted(len(p.Items), "message"), p.Consumer, number(p.Followers), o.rateText())
	}
	if p.Archives > 0 {
		text += fmt.Sprintf(" That includes %s, for which order is not kept.", counted(p.Archives, "archive"))
	}
	return text
}

// awaitReplay follows the marked messages, and puts what became of them in r.
func (a *app) awaitReplay(ctx context.Context, c *quarantine.Consumer, p *quarantine.Plan, wait time.Duration, r *report) error {
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	bar, total := a.startProgress("Replaying"), int64(len(p.Items))+p.Followers
	var seen quarantine.Outcome
	_, err := c.Wait(waiting, p, func(o quarantine.Outcome) {
		seen, r.Outcome = o, &seen
		// The outcome does not count the followers of pending heads, so they are estimated.
		bar.update(total-int64(o.Pending)*total/int64(len(p.Items))-o.Draining, total)
	})
	bar.end()
	r.NoConsumer, r.Paused = seen.NoConsumer && !seen.Finished(), seen.Paused && !seen.Finished()
	if !a.json && r.Outcome != nil {
		a.printf("%s", outcomeText(seen, p.Followers))
	}
	switch {
	case ctx.Err() != nil:
		return exitf(exitInterrupted, "stopped waiting, but the replay goes on; to stop it: bezoar pause --name %s", c.Name())
	case err != nil && waiting.Err() == nil:
		return fmt.Errorf("the replay goes on, but its result cannot be read: %w", err)
	case seen.Failed+seen.Blocked > 0:
		return exitf(exitAttention, "not everything succeeded; see why with: bezoar groups --name %s", c.Name())
	case err != nil:
		a.notef("Stopped waiting after %v. The replay goes on: bezoar status --name %s", wait, c.Name())
	}
	return nil
}

func outcomeText(o quarantine.Outcome, followers int64) string {
	text := fmt.Sprintf("%s succeeded and %s failed again.", number(o.Succeeded), number(o.Failed))
	if followers > 0 && o.Finished() && o.Failed+o.Blocked+o.Untouched == 0 {
		text += fmt.Sprintf(" The %s parked behind ran too.", number(followers))
	}
	if o.Blocked > 0 {
		text += fmt.Sprintf(" A parked message then failed in %s.", counted(o.Blocked, "line"))
	}
	if !o.Finished() {
		text += fmt.Sprintf(" Still to run: %s replayed, and %s released.", number(o.Pending), number(o.Draining))
	}
	return text
}
