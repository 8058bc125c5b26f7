package console

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/quarantine"
)

const (
	// previewLife is how long a preview can be confirmed, and a result read.
	previewLife = 30 * time.Minute
	// These bound memory: past mostJobs or mostItems the oldest idle jobs go.
	mostJobs    = 100
	mostItems   = 2_000_000
	mostRunning = 16
)

// phase is how far a job has come. It only moves forward.
type phase string

const (
	planning  phase = "planning"
	previewed phase = "previewed"
	applying  phase = "applying"
	watching  phase = "watching"
	finished  phase = "finished"
)

// job is one replay or discard, from its preview to its result. It keeps the
// plan that was shown, so a confirmation acts on that and on nothing else.
type job struct {
	ID       string
	Request  quarantine.Request
	Edit     *edit
	owner    string
	consumer *quarantine.Consumer

	Phase     phase
	Plan      *quarantine.Plan
	Summary   summary
	Result    quarantine.Result
	Outcome   *quarantine.Outcome
	Edited    bool
	Cancelled bool
	Err       error

	changed time.Time
	stop    context.CancelFunc
	// idle is closed when the current piece of work has ended.
	idle chan struct{}
}

// Running reports whether the job has a goroutine.
func (j job) Running() bool { return j.Phase != previewed && j.Phase != finished }

// jobs runs the work that can outlast a request. Its lock guards every job;
// callers get copies.
type jobs struct {
	mu     sync.Mutex
	all    []*job // oldest first
	closed bool
	work   sync.WaitGroup
}

// task is a piece of a job's work. It reports through update, and returns the
// phase that comes after it.
type task func(ctx context.Context, j job, update func(func(*job))) (phase, error)

var errNoJob = refuse(http.StatusNotFound, "This console no longer has that preview or result, so nothing was done now. "+
	"It keeps each for %d minutes, for the person who made it. The audit log shows what has been carried out.", int(previewLife.Minutes()))

// add starts a new job's first task.
func (s *jobs) add(j job, t task) (job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j.ID = rand.Text()
	if err := s.start(&j, planning, t); err != nil {
		return job{}, err
	}
	s.all = append(s.all, &j)
	return j, nil
}

// confirm starts a previewed job's second task. A second click starts nothing.
func (s *jobs) confirm(id, owner string, t task) (job, error) {
	return s.with(id, owner, func(j *job) error {
		if j.Phase != previewed {
			return nil
		}
		return s.start(j, applying, t)
	})
}

func (s *jobs) cancel(id, owner string) (job, error) {
	return s.with(id, owner, func(j *job) error {
		if j.stop(); j.Phase == previewed {
			j.Phase, j.Cancelled = finished, true
		}
		return nil
	})
}

func (s *jobs) get(id, owner string) (job, error) {
	return s.with(id, owner, func(*job) error { return nil })
}

func (s *jobs) with(id, owner string, fn func(*job) error) (job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trim()
	for _, j := range s.all {
		if j.ID == id && j.owner == owner {
			err := fn(j)
			return *j, err
		}
	}
	return job{}, errNoJob
}

// running lists an owner's confirmed jobs that are still at work.
func (s *jobs) running(owner string) []job {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []job
	for _, j := range s.all {
		if j.owner == owner && (j.Phase == applying || j.Phase == watching) {
			list = append(list, *j)
		}
	}
	return list
}

func (s *jobs) start(j *job, p phase, t task) error {
	running := 0
	for _, other := range s.all {
		if other.Running() {
			running++
		}
	}
	switch {
	case s.closed:
		return refuse(http.StatusServiceUnavailable, "The console is shutting down.")
	case running >= mostRunning:
		return refuse(http.StatusTooManyRequests, "%d previews, replays and discards are running already. Wait for one, or cancel it.", running)
	}
	ctx, stop := context.WithCancel(context.Background())
	j.Phase, j.stop, j.idle = p, stop, make(chan struct{})
	update := func(change func(*job)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		change(j)
	}
	before := *j
	s.work.Go(func() {
		defer close(before.idle)
		defer stop()
		next, err := t(ctx, before, update)
		update(func(j *job) {
			j.Phase, j.changed = next, time.Now()
			if j.Cancelled = err != nil && ctx.Err() != nil; !j.Cancelled {
				j.Err = err
			}
			s.trim()
		})
	})
	return nil
}

// trim keeps the newest job whatever its size.
func (s *jobs) trim() {
	items := 0
	for i, j := range slices.Backward(s.all) {
		newer := len(s.all) - 1 - i
		items += int(j.Summary.Records)
		if !j.Running() && (time.Since(j.changed) > previewLife || newer >= mostJobs || newer > 0 && items > mostItems) {
			items -= int(j.Summary.Records)
			s.all = slices.Delete(s.all, i, i+1)
		}
	}
}

func (s *jobs) close() {
	s.mu.Lock()
	s.closed = true
	for _, j := range s.all {
		j.stop()
	}
	s.mu.Unlock()
	s.work.Wait()
}
