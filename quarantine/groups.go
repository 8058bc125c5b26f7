package quarantine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
)

// InflowWindow is the time over which Group.Inflow is counted, to the minute.
const InflowWindow = 5 * time.Minute

// headStates are the states that a failed head can be in.
var headStates = []park.State{park.Quarantined, park.Delayed, park.Archived}

// Group is the held messages that failed in one way.
type Group struct {
	Consumer string `json:"consumer"`
	// Cause is that of Sample, the group's latest record. Its Text can quote it.
	failure.Cause
	Sample string `json:"sample,omitempty"`
	// Count is the failed messages: delayed, quarantined and archived.
	Count int64 `json:"count"`
	park.Tally
	First time.Time `json:"first_seen,omitzero"`
	Last  time.Time `json:"last_seen,omitzero"`
	// Inflow is how many joined the group in the last InflowWindow.
	Inflow int64 `json:"inflow"`
}

func heads(t park.Tally, state park.State) int64 {
	switch state {
	case park.Quarantined:
		return t.Quarantined
	case park.Delayed:
		return t.Delayed
	case park.Archived:
		return t.Archived
	default:
		return 0
	}
}

// Groups returns the failures by fingerprint, largest first. A positive limit
// keeps only that many. Its cost depends on the groups, not on their size.
func (c *Consumer) Groups(ctx context.Context, limit int) ([]Group, error) {
	tallies, err := c.book.Tallies(ctx)
	if err != nil {
		return nil, err
	}
	minutes, err := c.Inflow(ctx, InflowWindow)
	if err != nil {
		return nil, err
	}
	inflow := map[string]int64{}
	for _, m := range minutes {
		inflow[m.Fingerprint] += m.Count
	}
	groups := make([]Group, 0, len(tallies))
	for fingerprint, t := range tallies {
		groups = append(groups, Group{
			Consumer: c.Name(), Fingerprint: fingerprint,
			Count: t.Delayed + t.Quarantined + t.Archived, Tally: t, Inflow: inflow[fingerprint],
		})
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	if limit > 0 {
		groups = groups[:min(limit, len(groups))]
	}
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(8)
	for i := range groups {
		readers.Go(func() error { return c.describe(ctx, &groups[i]) })
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	// A group without a sample emptied while it was being read.
	return slices.DeleteFunc(groups, func(g Group) bool { return g.Sample == "" }), nil
}

// describe fills in a group from the two ends of its index. It reads a few
// lines at each, since a consumer may be draining them.
func (c *Consumer) describe(ctx context.Context, g *Group) error {
	const few = 3
	var ids []string
	for _, state := range headStates {
		n := heads(g.Tally, state)
		for _, newest := range []bool{true, false} {
			if n == 0 || !newest && n <= few {
				continue
			}
			members, err := first(c.book.Members(ctx, park.Members{Fingerprint: g.Fingerprint, State: state, Newest: newest, PageSize: few}))
			if err != nil {
				return err
			}
			ids = append(ids, lineIDs(members)...)
		}
	}
	lines, err := c.book.Lines(ctx, ids...)
	for _, l := range lines {
		if l == nil || l.Failure == nil || l.Failure.Fingerprint != g.Fingerprint {
			continue
		}
		if g.Sample == "" || l.Failure.First.Before(g.First) {
			g.First = l.Failure.First
		}
		if g.Sample == "" || l.Failure.Last.After(g.Last) {
			g.Last, g.Cause, g.Sample = l.Failure.Last, l.Failure.Cause, l.HeadID()
		}
	}
	return err
}

// Inflow returns how many failed messages each group gained in each minute of
// the last stretch of time, oldest first. Empty minutes are left out, and
// park.InflowKept is as far as it reaches.
func (c *Consumer) Inflow(ctx context.Context, last time.Duration) ([]park.Inflow, error) {
	return c.book.Inflow(ctx, c.book.Now().Add(-last))
}
