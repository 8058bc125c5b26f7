package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/quarantine"
)

// completeTimeout keeps a store that is down from freezing the shell.
const completeTimeout = 3 * time.Second

func complete(cmd *cobra.Command, flag string, fn cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, fn) // it fails only for a flag that does not exist
}

func words[T ~string](all ...T) cobra.CompletionFunc {
	choices := make([]string, len(all))
	for i, word := range all {
		choices[i] = string(word)
	}
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

// fromStore completes with what list finds. On any error it offers nothing.
func (a *app) fromStore(cmd *cobra.Command, list func(context.Context, *quarantine.Admin) ([]string, error)) (found []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completeTimeout)
	defer cancel()
	if a.readEnv(cmd) == nil {
		_ = a.withAdmin(ctx, func(admin *quarantine.Admin) (err error) {
			found, err = list(ctx, admin)
			return err
		})
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeNames(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.fromStore(cmd, func(ctx context.Context, admin *quarantine.Admin) ([]string, error) { return admin.Names(ctx) })
}

func (a *app) completeGroups(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.fromStore(cmd, func(ctx context.Context, admin *quarantine.Admin) (found []string, err error) {
		consumers, err := a.consumers(ctx, admin)
		if err != nil {
			return nil, err
		}
		groups, err := largestGroups(ctx, consumers, defaultLimit)
		for _, g := range groups {
			found = append(found, cobra.CompletionWithDesc(g.Fingerprint, number(g.Count)+" "+string(g.Class)))
		}
		return found, err
	})
}
