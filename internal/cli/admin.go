package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

// verb is the RunE of a command.
type verb func(cmd *cobra.Command, args []string) error

// withAdmin opens the store for as long as fn runs.
func (a *app) withAdmin(ctx context.Context, fn func(*quarantine.Admin) error) error {
	st, err := a.openExistingStore(ctx)
	if err != nil {
		return err
	}
	defer st.Close()
	return fn(quarantine.NewAdmin(st, a.actor()))
}

// reading makes a verb that covers --name, or else every name in the store.
func (a *app) reading(fn func(context.Context, []*quarantine.Consumer, []string) error) verb {
	return func(cmd *cobra.Command, args []string) error {
		return a.withAdmin(cmd.Context(), func(admin *quarantine.Admin) error {
			consumers, err := a.consumers(cmd.Context(), admin)
			if err != nil {
				return err
			}
			return fn(cmd.Context(), consumers, args)
		})
	}
}

// changing makes a verb that acts on --name, or else on the store's only name.
func (a *app) changing(fn func(context.Context, *quarantine.Consumer, []string) error) verb {
	return a.reading(func(ctx context.Context, consumers []*quarantine.Consumer, args []string) error {
		if len(consumers) > 1 {
			names := make([]string, len(consumers))
			for i, c := range consumers {
				names[i] = c.Name()
			}
			return usagef("choose a consumer with --name: %s", someOf(names, shownNames))
		}
		return fn(ctx, consumers[0], args)
	})
}

// consumers returns at least one consumer, or an error.
func (a *app) consumers(ctx context.Context, admin *quarantine.Admin) ([]*quarantine.Consumer, error) {
	names, err := admin.Names(ctx)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, exitf(exitNotFound, "no consumer has used this store; check its URL")
	}
	chosen := names
	if a.name != "" {
		if err := park.CheckName(a.name); err != nil {
			return nil, usagef("--name: %w", err)
		}
		chosen = []string{a.name}
	}
	consumers := make([]*quarantine.Consumer, len(chosen))
	for i, name := range chosen {
		if consumers[i], err = admin.Open(ctx, name); errors.Is(err, park.ErrUnknownName) {
			return nil, exitf(exitNotFound, "this store has no consumer named %s; it has %s", name, someOf(likeFirst(names, name), shownNames))
		} else if err != nil {
			return nil, err
		}
	}
	return consumers, nil
}

// shownNames is the most names that an error lists.
const shownNames = 10

// likeFirst puts first the names that start most like the one that was typed.
func likeFirst(names []string, typed string) []string {
	shared := func(name string) (n int) {
		for n < min(len(name), len(typed)) && strings.EqualFold(name[n:n+1], typed[n:n+1]) {
			n++
		}
		return n
	}
	return slices.SortedStableFunc(slices.Values(names), func(x, y string) int { return shared(y) - shared(x) })
}

// inAny calls fn with one consumer after another, until one holds the record.
func inAny(consumers []*quarantine.Consumer, id string, fn func(*quarantine.Consumer) error) error {
	for _, c := range consumers {
		if err := fn(c); !errors.Is(err, quarantine.ErrNotFound) || len(consumers) == 1 {
			return err
		}
	}
	return exitf(exitNotFound, "no consumer holds %s; it may have succeeded or been discarded", id)
}

// actor is who the audit log names.
func (a *app) actor() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // a name without a host still tells something
	return cmp.Or(a.getenv("BEZOAR_ACTOR"), cmp.Or(a.getenv("SUDO_USER"), name)+"@"+host)
}
