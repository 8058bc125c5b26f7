package cli

import (
	"encoding/base64"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

// filterFlags are the flags that select records.
type filterFlags struct {
	quarantine.Filter
	// given: at least one of them was set.
	given bool
}

// addKeyFlags adds --key, and --key-base64 for a key that cannot be typed.
func addKeyFlags(cmd *cobra.Command, what string, use func([]byte)) {
	cmd.Flags().Var(once(func(text string) error { use([]byte(text)); return nil }), "key", what+" with this `KEY`")
	cmd.Flags().Var(once(func(text string) error {
		key, err := base64.StdEncoding.DecodeString(text)
		use(key)
		return err
	}), "key-base64", "the same, for a binary `KEY`")
	ownVariable(cmd, "key")
	ownVariable(cmd, "key-base64")
	cmd.MarkFlagsMutuallyExclusive("key", "key-base64")
}

func (a *app) addFilterFlags(cmd *cobra.Command, f *filterFlags) {
	add := func(name, usage string, set textFlag) {
		cmd.Flags().Var(textFlag(func(text string) error { f.given = true; return set(text) }), name, usage)
		ownVariable(cmd, name)
	}
	cmd.Flags().SortFlags = false
	add("group", "only the failure with this `FINGERPRINT`", once(func(text string) error { f.Group = text; return nil }))
	add("class", "only this `CLASS`: malformed, invalid, unknown, transient, crash or hang", once(func(text string) (err error) {
		f.Class, err = failure.ParseClass(text)
		return err
	}))
	add("state", "only these `STATES`: quarantined, delayed, parked, archived", func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			state, err := quarantine.ParseState(name)
			if err != nil {
				return err
			}
			f.States = append(f.States, state)
		}
		return nil
	})
	addKeyFlags(cmd, "only messages", func(key []byte) { f.Key, f.given = key, true })
	add("source", "only messages from this `TOPIC` or queue", once(func(text string) error { f.Topic = text; return nil }))
	add("since", "only those that first failed at or after this `TIME`: 90m, 2d, 03:10, 2026-03-04", whenFlag{&f.Since}.Set)
	add("until", "only those that first failed before this `TIME`", whenFlag{&f.Until}.Set)

	complete(cmd, "group", a.completeGroups)
	complete(cmd, "class", words(failure.Classes()...))
	complete(cmd, "state", words(park.Quarantined, park.Delayed, park.Parked, park.Archived))
}
