package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// What show prints without --full.
const (
	shownBytes       = 8 << 10
	shownHeaderRunes = 200
	shownFollowers   = 10
)

type showOptions struct {
	view      quarantine.View
	raw, full bool
}

func (a *app) showCommand() *cobra.Command {
	var o showOptions
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one message: its error, attempts, headers, body and line",
		Example: `  bezoar show 8k2m0q9c4hv71sdp00000000
  bezoar show 8k2m0q9c4hv71sdp00000000 --view hex
  bezoar show 8k2m0q9c4hv71sdp00000000 --raw > body.json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one record ID, as `bezoar ls` lists them")
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, args []string) error {
			return inAny(consumers, args[0], func(c *quarantine.Consumer) error { return a.show(ctx, c, args[0], o) })
		}),
	}
	cmd.Flags().Var(textFlag(func(text string) (err error) {
		o.view, err = quarantine.ParseView(text)
		return err
	}), "view", "show the body in this `VIEW`: json, text or hex (default: the first that suits it)")
	cmd.Flags().BoolVar(&o.full, "full", false, "do not cut a long body or header")
	cmd.Flags().BoolVar(&o.raw, "raw", false, "write only the body, byte for byte, to a file or pipe")
	complete(cmd, "view", words(quarantine.ViewJSON, quarantine.ViewText, quarantine.ViewHex))
	return cmd
}

func (a *app) show(ctx context.Context, c *quarantine.Consumer, id string, o showOptions) error {
	if o.raw && a.isTerminal(a.stdout) {
		return usagef("--raw would let the message control your terminal; send it to a file or pipe")
	}
	d, err := c.Show(ctx, id)
	switch {
	case err != nil:
		return err
	case o.raw:
		_, err = a.stdout.Write(d.Message.Body)
		return err
	case a.json:
		a.printJSON(d)
		return nil
	}
	a.printf("%s", recordFacts(d.Record).text(""))
	if f := d.Failure; f != nil {
		a.printf("\nError (%s)\n%s", quarantine.Visible(f.Summary()), indented(quarantine.VisibleLines(f.Text)))
		var history table
		for _, attempt := range f.History {
			history.add(moment(attempt.At), string(attempt.Class), attempt.Type)
		}
		if len(history) > 0 {
			a.printf("\nLatest attempts\n%s", history.text("  "))
		}
	}
	a.printHeaders("Headers", d.Message.Headers, o)
	a.printHeaders("Properties", d.Message.Properties, o)
	a.printf("\n%s", bodyText("Body", d.Message.Body, o))
	if d.Original != nil {
		a.printHeaders("Original headers", d.Original.Headers, o)
		a.printf("\n%s", bodyText("Original body", d.Original.Body, o))
	}
	page, err := c.Followers(ctx, d.ID, "", shownFollowers)
	if err != nil || len(page.Records) == 0 {
		return err
	}
	var line table
	for _, r := range page.Records {
		line.add(r.ID, age(r.HeldAt), origin(&r.Message), humanize.IBytes(uint64(len(r.Message.Body))))
	}
	a.printf("\nParked behind it\n%s", line.text("  "))
	if page.Next != "" {
		a.printf("  and more, which `bezoar ls --key KEY` lists")
	}
	return nil
}

func recordFacts(r *quarantine.Record) table {
	var facts table
	add := func(name, value string) {
		if value != "" {
			facts.add(name, value)
		}
	}
	state := string(r.State)
	switch {
	case r.State == park.Parked:
		state += " behind " + r.Line.HeadID()
	case r.Line.Len > 1:
		state += ", with " + number(r.Line.Len-1) + " parked behind it"
	}
	add("ID", r.ID)
	add("Consumer", r.Consumer)
	add("State", state)
	add("Key", string(r.OrderKey()))
	add("From", origin(&r.Message))
	add("Message ID", r.Message.ID)
	add("Produced", momentAndAge(r.Message.Timestamp))
	add("Held", momentAndAge(r.HeldAt))
	if f := r.Failure; f != nil {
		add("Class", string(f.Class))
		add("Group", f.Fingerprint)
		add("Attempts", fmt.Sprintf("%d, with %s", f.Attempts, counted(f.Replays, "replay")))
		add("Next attempt", momentAndAge(r.Line.Due))
	}
	if r.Unreadable {
		add("Unreadable", "it cannot run until `bezoar replay --replace` gives it a body")
	}
	return facts
}

func origin(m *transport.Message) string {
	if !m.Positioned {
		return m.Topic
	}
	return fmt.Sprintf("%s, partition %d, offset %d", m.Topic, m.Partition, m.Offset)
}

func (a *app) printHeaders(title string, headers []transport.Header, o showOptions) {
	var rows table
	for _, h := range headers {
		value := quarantine.Visible(string(h.Value))
		if !o.full {
			value = clip(value, shownHeaderRunes)
		}
		if h.Type != "" {
			value += " (" + h.Type + ")"
		}
		rows.add(h.Key, value)
	}
	if len(rows) > 0 {
		a.printf("\n%s\n%s", title, rows.text("  "))
	}
}

func bodyText(title string, body []byte, o showOptions) string {
	if body == nil {
		return title + ": none (a tombstone)"
	}
	limit := shownBytes
	if o.full {
		limit = 0
	}
	r := quarantine.Render(body, o.view, limit)
	text := fmt.Sprintf("%s (%s, %s)\n%s", title, r.View, counted(r.Size, "byte"), indented(r.Text))
	if r.Cut {
		text += "\n(cut; `bezoar show --full` gives it all)"
	}
	return text
}

// indented also keeps a message's lines from passing for the command's own.
func indented(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}
