package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/quarantine"
)

func (a *app) eraseCommand() *cobra.Command {
	var what quarantine.Erasure
	var agreed consent
	cmd := &cobra.Command{
		Use:   "erase (--key KEY | --content TEXT)",
		Short: "Remove one person's data from the store, and print a receipt",
		Long: `Remove every message with a key, or with some text in its key, body or headers,
whatever its state. Text in an error or in an edited message's original is removed
from there. Without --name this covers every consumer in the store.

The receipt lists the copies in dead-letter queues, which this cannot reach.`,
		Example: `  bezoar erase --key customer-42 --dry-run
  bezoar erase --content ann@example.com --yes --json > receipt.jsonl`,
		Args: cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if (what.Key == nil) == (what.Content == nil) {
				return usagef("give either --key or --content")
			}
			return nil
		},
		RunE: a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, _ []string) error {
			if a.name != "" {
				a.notef("This covers only %s. For every consumer, leave out --name and BEZOAR_NAME.", a.name)
			}
			if agreed.dryRun || !agreed.yes {
				show := a.printReceipt
				if !agreed.dryRun {
					show = func(r quarantine.Receipt) { a.notef("%s", receiptText(r)) }
				}
				preview := what
				preview.DryRun = true
				found, err := eraseEach(ctx, consumers, preview, show)
				if err != nil || agreed.dryRun || found == 0 {
					return err
				}
			}
			if err := a.confirm(ctx, agreed, "Erase for good?"); err != nil {
				return err
			}
			_, err := eraseEach(ctx, consumers, what, a.printReceipt)
			return err
		}),
	}
	addKeyFlags(cmd, "erase the messages", func(key []byte) { what.Key = key })
	cmd.Flags().Var(once(func(text string) error { what.Content = []byte(text); return nil }), "content", "erase the messages that contain this `TEXT`")
	ownVariable(cmd, "content")
	agreed.addFlags(cmd)
	return cmd
}

// eraseEach goes on after an error, so that one name does not keep the data in
// the others. It returns the number of records that matched.
func eraseEach(ctx context.Context, consumers []*quarantine.Consumer, what quarantine.Erasure, show func(quarantine.Receipt)) (found int, _ error) {
	var errs []error
	for _, c := range consumers {
		r, err := c.Erase(ctx, what)
		if errors.Is(err, quarantine.ErrRefused) {
			return found, err
		}
		show(r)
		if found += len(r.Erased) + len(r.Scrubbed) + len(r.Busy); err == nil && len(r.Busy) > 0 {
			err = quarantine.ErrBusy
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("the erasure from %s is not complete: %w", c.Name(), err))
		}
	}
	return found, errors.Join(errs...)
}

func (a *app) printReceipt(r quarantine.Receipt) {
	if a.json {
		a.printJSON(r)
	} else {
		a.printf("%s", receiptText(r))
	}
}

func receiptText(r quarantine.Receipt) string {
	var text strings.Builder
	did := "erased"
	if r.DryRun {
		did = "would erase"
	}
	fmt.Fprintf(&text, "%s: %s %s", r.Consumer, did, counted(len(r.Erased), "message"))
	// A receipt is evidence, so it is never cut.
	list := func(title string, ids []string) {
		if r.DryRun && len(ids) > 0 {
			fmt.Fprintf(&text, "\n  %s: %s", title, someOf(ids, 3))
		} else if len(ids) > 0 {
			fmt.Fprintf(&text, "\n  %s:\n    %s", title, strings.Join(ids, "\n    "))
		}
	}
	list("records", r.Erased)
	list("kept, without their error text or original", r.Scrubbed)
	list("out of reach: copies in the DLQ, by their dlq.id header", r.Copies)
	list("out of reach: the queue from which these were imported", r.Imported)
	list("not erased, because a consumer is running them", r.Busy)
	return text.String()
}
