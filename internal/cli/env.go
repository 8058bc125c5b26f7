package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const ownVariableMark = "bezoar-own-variable"

// ownVariable keeps a flag from reading the BEZOAR_FLAG variable, where that is
// likely to be set for another verb: BEZOAR_TO, meant for send, must not turn a
// replay into a republish.
func ownVariable(cmd *cobra.Command, flag string) {
	cmd.Flags().Lookup(flag).Annotations = map[string][]string{ownVariableMark: nil}
}

// readEnv fills each flag that was not given from BEZOAR_VERB_FLAG, or else from
// BEZOAR_FLAG. An empty variable is unset.
func (a *app) readEnv(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Changed || f.Name == "help" || f.Name == "version" {
			return
		}
		variables := []string{variableFor(cmd.CommandPath(), f.Name)}
		if _, own := f.Annotations[ownVariableMark]; !own {
			variables = append(variables, variableFor("bezoar", f.Name))
		}
		for _, variable := range variables {
			// An environment file saved with CRLF leaves a CR on each value.
			value := strings.TrimSpace(a.getenv(variable))
			if value == "" {
				continue
			}
			if err := cmd.Flags().Set(f.Name, value); err != nil {
				errs = append(errs, usagef("%s: %w", variable, err))
			}
			return
		}
	})
	return errors.Join(errs...)
}

func variableFor(prefix, flag string) string {
	return strings.ToUpper(strings.NewReplacer(" ", "_", "-", "_").Replace(prefix + " " + flag))
}
