package alert

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/store"
)

// Config describes an Alerter. The zero value logs alerts, with the default
// thresholds.
type Config struct {
	// Outputs get every alert, except those that Producers sends elsewhere.
	Outputs []Output
	// Producers names, by topic or queue, the team that is told of its invalid
	// messages. For any other topic the consumer's owner is told.
	Producers map[string]Team
	// Store, if set, is the consumer's store. With it, inflow and lag are judged
	// over all processes, blocked keys are watched, and an alert is resolved
	// once no process sees its cause, even if the one that raised it has died.
	Store store.Store
	// Logger gets every alert, and the outputs' failures. Default slog.Default().
	Logger *slog.Logger

	// InflowWarning and InflowCritical are numbers of messages that fail and are
	// held for the first time within InflowWindow. Defaults 10, ten times the
	// warning, and 5 min.
	InflowWarning  int
	InflowCritical int
	InflowWindow   time.Duration
	// Repeats is how often one key is delayed or quarantined with one error
	// before that is raised. Default 5.
	Repeats int
	// SkewLag is the least lag at which a partition can count as skewed.
	// Default 1,000.
	SkewLag int64
	// KeyHeldFor is how long a key may be blocked. Default 1 h.
	KeyHeldFor time.Duration
	// Grace is how long the breaker may be open, or the source, store or DLQ
	// failing, before that is raised. Default 30 s.
	Grace time.Duration
	// Quiet is how long a cause must be gone before its alert resolves.
	// Default 2 min.
	Quiet time.Duration
}

// Team is the owner of a producer.
type Team struct {
	Name string
	// Outputs, if set, get the team's alerts in place of Config.Outputs.
	Outputs []Output
}

func (c Config) prepared() (Config, error) {
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.InflowWarning = cmp.Or(c.InflowWarning, min(10, cmp.Or(c.InflowCritical, 10)))
	c.InflowCritical = cmp.Or(c.InflowCritical, 10*c.InflowWarning)
	c.InflowWindow = cmp.Or(c.InflowWindow, 5*time.Minute)
	c.Repeats = cmp.Or(c.Repeats, 5)
	c.SkewLag = cmp.Or(c.SkewLag, 1000)
	c.KeyHeldFor = cmp.Or(c.KeyHeldFor, time.Hour)
	c.Grace = cmp.Or(c.Grace, 30*time.Second)
	c.Quiet = cmp.Or(c.Quiet, 2*time.Minute)
	c.Outputs, c.Producers = slices.Clone(c.Outputs), maps.Clone(c.Producers)

	var errs []error
	refuse := func(format string, args ...any) { errs = append(errs, fmt.Errorf("alert.Config."+format, args...)) }
	if c.InflowWarning < 0 || c.InflowCritical < c.InflowWarning {
		refuse("InflowWarning and InflowCritical are %d and %d: want positive numbers, the first no larger", c.InflowWarning, c.InflowCritical)
	}
	if c.Repeats < 0 || c.SkewLag < 0 {
		refuse("Repeats and SkewLag are %d and %d: want nothing negative", c.Repeats, c.SkewLag)
	}
	if min(c.InflowWindow, c.KeyHeldFor, c.Grace, c.Quiet) < 0 {
		refuse("InflowWindow, KeyHeldFor, Grace and Quiet are %v, %v, %v and %v: want nothing negative", c.InflowWindow, c.KeyHeldFor, c.Grace, c.Quiet)
	}
	if slices.Contains(c.Outputs, nil) {
		refuse("Outputs holds a nil output")
	}
	for _, topic := range slices.Sorted(maps.Keys(c.Producers)) {
		if team := c.Producers[topic]; team.Name == "" || slices.Contains(team.Outputs, nil) {
			refuse("Producers[%q]: want a name, and no nil output", topic)
		}
	}
	return c, errors.Join(errs...)
}
