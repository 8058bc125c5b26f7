package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store/sealed"
)

func (a *app) keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key (new | rotate)",
		Short: "Make and rotate the keys that encrypt the store",
		Long: `With --encryption-key-file or ` + keysVariable + `, the store's keys, bodies,
headers and error text are encrypted. The first key writes, and all of them read.

To change keys while consumers run:
  1. Give every process the keys "old,new", and after that "new,old".
  2. Run "bezoar key rotate" with "new,old".
  3. Remove the old key.

To encrypt a plain store, stop its consumers, rotate, and start them with the key.`,
		Example: "  bezoar key new store.key",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return usagef("say new or rotate") },
	}
	cmd.AddCommand(a.keyNewCommand(), a.keyRotateCommand())
	return cmd
}

func (a *app) keyNewCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "new [FILE]",
		Short:   "Print a random key, or write it to a new file that only you can read",
		Example: "  bezoar key new store.key\n  export " + keysVariable + "=$(bezoar key new)",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			key := sealed.NewKey().Encode()
			if a.json && len(args) == 0 {
				a.printJSON(map[string]string{"key": key})
				return nil
			}
			return a.writeTo(append(args, "-")[0], func(w io.Writer) error {
				_, err := fmt.Fprintln(w, key)
				return err
			})
		},
	}
}

func (a *app) keyRotateCommand() *cobra.Command {
	var agreed consent
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Encrypt all that the store holds with the first key",
		Long: `Rewrite under the first key every value that is plain or under another of the keys,
for every consumer in the store whatever --name says. It can be stopped and run
again. Every running process must have the first key already.`,
		Example: "  bezoar key rotate --encryption-key-file new-then-old.key",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			st, err := a.openExistingStore(ctx)
			if err != nil {
				return err
			}
			defer st.Close()
			encrypted, ok := st.(*sealed.Store)
			if !ok {
				return usagef("give the keys, the new one first, with --encryption-key-file or %s", keysVariable)
			}
			names, err := park.Names(ctx, st)
			if err != nil {
				return err
			}
			if err := a.confirm(ctx, agreed, fmt.Sprintf("Whatever lacks the first key will no longer be able to read %v. Go ahead?", names)); err != nil {
				return err
			}
			n, err := encrypted.Rotate(ctx, append(names, "")...)
			if err != nil {
				return fmt.Errorf("stopped after %s, so keep all the keys: %w", counted(n, "value"), err)
			}
			// A plain store cannot be read with a key until now, so the entry comes last.
			admin := quarantine.NewAdmin(st, a.actor())
			for _, name := range names {
				if err := admin.LogRotation(ctx, name, n); err != nil {
					return fmt.Errorf("all is under the first key, but the audit log of %s does not say so; run this again: %w", name, err)
				}
			}
			if a.json {
				a.printJSON(map[string]int{"rewritten": n})
			} else {
				a.printf("Rewrote %s of %s under the first key.", counted(n, "value"), counted(len(names), "consumer"))
			}
			return nil
		},
	}
	agreed.addYes(cmd)
	return cmd
}
