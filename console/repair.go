package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// quickWork is how long a request waits for a job, so that a small one shows
	// its result and not its progress.
	quickWork = 150 * time.Millisecond
	// previewRows is how many records and groups a preview names.
	previewRows = 8
	mostRate    = 1_000_000
)

// summary is a plan's size, worked out once.
type summary struct {
	Records int64
	Shares  []share
	Sample  []quarantine.PlanItem
	// Unnamed counts the records beyond Sample, and Others the shares left out.
	Unnamed, Others int64
}

// share is the part of a plan that has one fingerprint and state.
type share struct {
	Fingerprint        string
	State              park.State
	Records, Followers int64
}

func summarise(p *quarantine.Plan) summary {
	s := summary{Records: int64(len(p.Items)), Sample: p.Items[:min(previewRows, len(p.Items))]}
	s.Unnamed = s.Records - int64(len(s.Sample))
	places := map[share]int{}
	for _, it := range p.Items {
		kind := share{Fingerprint: it.Fingerprint, State: it.State}
		i, seen := places[kind]
		if !seen {
			i, places[kind], s.Shares = len(s.Shares), len(s.Shares), append(s.Shares, kind)
		}
		s.Shares[i].Records++
		s.Shares[i].Followers += it.Followers
	}
	slices.SortStableFunc(s.Shares, func(a, b share) int { return cmp.Compare(b.Records, a.Records) })
	s.Shares = s.Shares[:min(previewRows, len(s.Shares))]
	s.Others = int64(len(places) - len(s.Shares))
	return s
}

func (v *visit) preview() error {
	action := quarantine.Action(v.form.Get("do"))
	if action != quarantine.ActionReplay && action != quarantine.ActionDiscard {
		return refuse(http.StatusBadRequest, "The console cannot %.40q; it can replay and discard.", action)
	}
	c, err := v.open()
	if err != nil {
		return err
	}
	sel, err := v.selection()
	if err != nil {
		return err
	}
	return v.startPreview(c, quarantine.Request{Action: action, Selection: sel}, nil)
}

// revise previews a job's request again, with other options.
func (v *visit) revise() error {
	j, err := v.jobs.get(v.form.Get("job"), v.who.Name)
	if err != nil {
		return err
	}
	j.Request.WholeLine, j.Request.Unordered = v.form.Get("with") == "whole_line", v.form.Get("with") == "unordered"
	return v.startPreview(j.consumer, j.Request, j.Edit)
}

func (v *visit) startPreview(c *quarantine.Consumer, req quarantine.Request, e *edit) error {
	return v.goToJob(v.jobs.add(job{Request: req, Edit: e, owner: v.who.Name, consumer: c}, makePlan))
}

func makePlan(ctx context.Context, j job, update func(func(*job))) (phase, error) {
	plan, err := j.consumer.Plan(ctx, j.Request)
	if err != nil {
		return finished, err
	}
	s := summarise(plan)
	update(func(j *job) { j.Plan, j.Summary = plan, s })
	return previewed, nil
}

func (v *visit) confirm() error {
	text := cmp.Or(strings.TrimSpace(v.form.Get("rate")), strconv.Itoa(quarantine.DefaultRate))
	rate, err := strconv.ParseFloat(text, 64)
	if err != nil || !(rate >= 0.01 && rate <= mostRate) {
		return refuse(http.StatusBadRequest, "The rate is %.20q; want from 0.01 to %d messages a second.", text, mostRate)
	}
	return v.goToJob(v.jobs.confirm(v.form.Get("job"), v.who.Name, func(ctx context.Context, j job, update func(func(*job))) (phase, error) {
		return finished, carryOut(ctx, j, rate, update)
	}))
}

func carryOut(ctx context.Context, j job, rate float64, update func(func(*job))) error {
	if j.Edit != nil {
		if err := replace(ctx, j); err != nil {
			return err
		}
		update(func(j *job) { j.Edited = true })
	}
	act := j.consumer.Replay
	if j.Discards() {
		act = j.consumer.Discard
	}
	result, err := act(ctx, j.Plan, quarantine.Options{Rate: rate, Progress: func(r quarantine.Result) {
		update(func(j *job) { j.Result = r })
	}})
	update(func(j *job) { j.Result = result })
	if err != nil || j.Discards() {
		return err
	}
	_, err = j.consumer.Wait(ctx, j.Plan, func(o quarantine.Outcome) {
		update(func(j *job) { j.Phase, j.Outcome = watching, &o })
	})
	return err
}

// replace saves an edit, unless the replay that goes with it would be left out.
func replace(ctx context.Context, j job) error {
	now, err := j.consumer.Plan(ctx, j.Request)
	if err != nil {
		return err
	}
	if now.Token() != j.Plan.Token() {
		return errors.New("somebody has replayed the record since the preview, so it was not edited; look at it again")
	}
	return j.consumer.Replace(ctx, j.Plan.Items[0].ID, &transport.Message{Body: j.Edit.body})
}

func (v *visit) cancel() error { return v.goToJob(v.jobs.cancel(v.form.Get("job"), v.who.Name)) }

func (v *visit) goToJob(j job, err error) error {
	if err != nil {
		return err
	}
	select {
	case <-j.idle:
	case <-time.After(quickWork):
	}
	return v.redirect("job", url.Values{"job": {j.ID}})
}

// Discards reports whether the job is a discard, and not a replay.
func (j job) Discards() bool { return j.Request.Action == quarantine.ActionDiscard }

// NeedsUnordered reports whether the preview failed because it selects archives.
func (j job) NeedsUnordered() bool { return errors.Is(j.Err, quarantine.ErrUnordered) }

// Untouched counts the records that the job never reached.
func (j job) Untouched() int64 { return j.Summary.Records - int64(j.Result.Settled()) }

// Succeeded leaves out the records that had gone before the replay reached them.
func (j job) Succeeded() int64 { return int64(max(0, j.Outcome.Succeeded-j.Result.Gone)) }

// Removes counts the messages that a discard would remove.
func (j job) Removes() int64 {
	if j.Plan.WholeLine {
		return j.Summary.Records + j.Plan.Followers
	}
	return j.Summary.Records
}

// Progress is how much of the current phase is done, from 0 to 1.
func (j job) Progress() float64 {
	if o := j.Outcome; o != nil {
		return 1 - float64(int64(o.Pending)+o.Draining)/float64(max(1, j.Summary.Records+j.Plan.Followers))
	}
	if j.Discards() {
		return float64(j.Result.Removed) / float64(max(1, j.Removes()))
	}
	return float64(j.Result.Settled()) / float64(max(1, j.Summary.Records))
}

type jobPage struct {
	frame
	Job  job
	Rate int
	// Errors has each group's latest error, by which people know the group.
	Errors map[string]string
	// NoConsumer and Paused say why nothing would run now.
	NoConsumer, Paused bool
}

func (v *visit) showJob() error {
	j, err := v.jobs.get(v.form.Get("job"), v.who.Name)
	if err != nil {
		return err
	}
	v.name = j.consumer.Name()
	p := jobPage{frame: v.frame("Replay"), Job: j, Rate: quarantine.DefaultRate}
	if j.Discards() {
		p.Title = "Discard"
	}
	if j.Phase == previewed {
		groups, err := j.consumer.Groups(v.r.Context(), mostGroups)
		if err != nil {
			return err
		}
		p.Errors = map[string]string{}
		for _, g := range groups {
			p.Errors[g.Fingerprint] = cmp.Or(g.Text, g.Type)
		}
	}
	// The result matters most when the store has failed, so it is shown anyway.
	if status, err := j.consumer.Status(v.r.Context()); err == nil {
		p.NoConsumer, p.Paused = len(status.Processes) == 0, status.Orders.Paused
	}
	return v.render("job", p)
}
