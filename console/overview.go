package console

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

// mostGroups is how many groups the page of groups shows.
const mostGroups = 100

// open returns the consumer that the request names.
func (v *visit) open() (*quarantine.Consumer, error) {
	name := strings.TrimSpace(v.form.Get("name"))
	if err := park.CheckName(name); err != nil {
		return nil, refuse(http.StatusBadRequest, "%v", err)
	}
	c, err := v.admin().Open(v.r.Context(), name)
	if err == nil {
		v.name = name
	}
	return c, err
}

// board is one consumer at a glance.
type board struct {
	quarantine.Status
	Groups []group
	// More: smaller groups were left out.
	More     bool
	Chart    chart
	Operator bool
	// Problem says why the rest could not be read.
	Problem string
}

type group struct {
	quarantine.Group
	Colour int
}

// Acts is the state that the group's buttons select.
func (g group) Acts() park.State {
	switch {
	case g.Quarantined > 0:
		return park.Quarantined
	case g.Delayed > 0:
		return park.Delayed
	}
	return park.Archived
}

func (v *visit) period() period {
	return periods[max(0, slices.IndexFunc(periods, func(p period) bool { return p.Name == v.form.Get("period") }))]
}

func (v *visit) readBoard(ctx context.Context, c *quarantine.Consumer, limit int) (board, error) {
	status, err := c.Status(ctx)
	if err != nil {
		return board{}, err
	}
	groups, err := c.Groups(ctx, limit+1)
	if err != nil {
		return board{}, err
	}
	p, now := v.period(), time.Now()
	inflow, err := c.Inflow(ctx, now.Sub(p.start(now)))
	if err != nil {
		return board{}, err
	}
	b := board{Status: *status, More: len(groups) > limit, Operator: v.who.Operator}
	colours := map[string]int{}
	for i, g := range groups[:min(limit, len(groups))] {
		if i < chartSeries {
			colours[g.Fingerprint] = i + 1
		}
		b.Groups = append(b.Groups, group{g, colours[g.Fingerprint]})
	}
	b.Chart = newChart(inflow, colours, p, now)
	return b, nil
}

// Stopped counts the processes that have paused for a reason.
func (b board) Stopped(why control.Pause) (n int64) {
	for _, p := range b.Processes {
		if slices.Contains(p.Paused, why) {
			n++
		}
	}
	return n
}

// Breaker is the process whose breaker has been open longest, or nil.
func (b board) Breaker() (longest *control.Status) {
	for i, p := range b.Processes {
		if slices.Contains(p.Paused, control.PausedByBreaker) && (longest == nil || p.BreakerSince.Before(longest.BreakerSince)) {
			longest = &b.Processes[i]
		}
	}
	return longest
}

// Stuck reports whether a resume would change anything.
func (b board) Stuck() bool {
	return b.Orders.Paused || b.Breaker() != nil ||
		slices.ContainsFunc(b.Processes, func(p control.Status) bool { return len(p.Halted) > 0 })
}

// urgency puts a stopped consumer above one that only holds messages.
func (b board) urgency() int64 {
	if b.Problem != "" || b.Stuck() {
		return 1<<62 + b.Totals.Held
	}
	return b.Totals.Held
}

type overviewPage struct {
	frame
	Boards  []board
	Periods []period
	Period  period
	// Jobs are the visitor's replays and discards in progress.
	Jobs []job
}

func (v *visit) overview() error {
	ctx := v.r.Context()
	names, err := v.admin().Names(ctx)
	if err != nil {
		return err
	}
	boards := make([]board, len(names))
	var readers errgroup.Group
	readers.SetLimit(8)
	for i, name := range names {
		readers.Go(func() error {
			c, err := v.admin().Open(ctx, name)
			if err == nil {
				boards[i], err = v.readBoard(ctx, c, chartSeries)
			}
			// One unreadable name must not hide the others.
			if err != nil {
				boards[i].Name, boards[i].Problem = name, err.Error()
			}
			return ctx.Err()
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	slices.SortStableFunc(boards, func(a, b board) int { return cmp.Compare(b.urgency(), a.urgency()) })
	return v.render("overview", overviewPage{v.frame("Overview"), boards, periods, v.period(), v.jobs.running(v.who.Name)})
}

func (v *visit) groups() error {
	c, err := v.open()
	if err != nil {
		return err
	}
	b, err := v.readBoard(v.r.Context(), c, mostGroups)
	if err != nil {
		return err
	}
	return v.render("overview", overviewPage{v.frame("Groups"), []board{b}, periods, v.period(), v.jobs.running(v.who.Name)})
}

func (v *visit) pause() error {
	c, err := v.open()
	if err == nil {
		err = c.Pause(v.r.Context())
	}
	if err != nil {
		return err
	}
	return v.redirect("", nil)
}

func (v *visit) resume() error {
	c, err := v.open()
	if err == nil {
		err = c.Resume(v.r.Context(), quarantine.ResumeOptions{Accept: v.form["accept"]})
	}
	if err != nil {
		return err
	}
	return v.redirect("", nil)
}

type auditPage struct {
	frame
	Log *quarantine.AuditPage
}

func (v *visit) audit() error {
	c, err := v.open()
	if err != nil {
		return err
	}
	log, err := c.Audit(v.r.Context(), v.form.Get("cursor"), pageSize)
	if err != nil {
		return err
	}
	return v.render("audit", auditPage{v.frame("Audit log"), log})
}
