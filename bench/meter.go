package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// patience is how long a subject may make no progress.
const patience = time.Minute

var errPoison = errors.New("this message can never succeed")

// result is what a subject's process prints.
type result struct {
	// Measured messages took Seconds, and CPUSeconds of the process.
	Measured            int64
	Seconds, CPUSeconds float64
	// Done counts the whole run's messages, and Poison the poison that the handler saw.
	Done, Poison int64
	PeakKB       int64
	P50, P99     time.Duration
	Figures      []figure
}

// A figure is a cell that only some subjects have.
type figure struct{ Column, Text string }

// A gauge is a subject's own view of a run.
type gauge struct {
	// done counts finished messages, where the handler's count would be too kind.
	done func() int64
	// parked counts those of them that were parked.
	parked func() int64
	// finish runs once the backlog is finished.
	finish func(context.Context) error
}

// meter is the handler of every Go subject. It counts and checks the messages.
type meter struct {
	job   *job
	gauge atomic.Pointer[gauge]
	// anyOrder turns the check of order off. parks expects a key to stop at its poison.
	anyOrder, parks bool

	seen             []atomic.Uint64
	next             []atomic.Uint32
	good, poison     atomic.Int64
	disorder, repeat atomic.Int64
	// first is when the first message came, and steady when the warm-up ended, in Unix nanoseconds.
	first, steady atomic.Int64

	mu        sync.Mutex
	started   time.Time
	latencies []time.Duration
	figures   []figure
}

func newMeter(j *job) *meter {
	m := &meter{
		job: j, anyOrder: j.Unordered, started: time.Now(),
		seen: make([]atomic.Uint64, j.Messages/64+1), next: make([]atomic.Uint32, cmp.Or(j.Keys, j.Messages)),
	}
	m.gauge.Store(&gauge{done: func() int64 { return m.good.Load() + m.poison.Load() }})
	return m
}

func (m *meter) handle(body []byte) (err error) {
	s := stamp(body)
	if m.first.Load() == 0 {
		m.first.CompareAndSwap(0, time.Now().UnixNano())
	}
	if from := m.steady.Load(); m.job.Pace > 0 && from > 0 && s.sent().UnixNano() > from {
		latency := time.Since(s.sent())
		m.mu.Lock()
		m.latencies = append(m.latencies, latency)
		m.mu.Unlock()
	}
	count := &m.good
	if s.poison() {
		count, err = &m.poison, errPoison
	}
	if bit := uint64(1) << (s.index() % 64); m.seen[s.index()/64].Or(bit)&bit != 0 {
		m.repeat.Add(1)
		return err
	}
	// Checked before the work and advanced after it, so that an overlap shows too.
	next := &m.next[s.key()]
	if !m.anyOrder && next.Load() != s.seq() {
		m.disorder.Add(1)
	}
	if m.job.Work > 0 {
		time.Sleep(m.job.Work)
	}
	if err == nil || !m.parks {
		next.Store(s.seq() + 1)
	}
	count.Add(1)
	return err
}

func (m *meter) note(column, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.figures = append(m.figures, figure{column, text})
}

// restart makes the time to the first message count from now.
func (m *meter) restart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.started = time.Now()
}

type sample struct {
	at   time.Time
	done int64
	cpu  time.Duration
}

func (m *meter) sample() sample {
	var use syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &use) // It fails only on a wrong argument.
	return sample{time.Now(), m.gauge.Load().done(), time.Duration(use.Utime.Nano() + use.Stime.Nano())}
}

// until samples until one is enough.
func (m *meter) until(ctx context.Context, enough func(sample) bool) (sample, error) {
	moved := m.sample()
	for {
		s := m.sample()
		if s.done > moved.done {
			moved = s
		}
		switch {
		case m.disorder.Load() > 0:
			return s, fmt.Errorf("%d messages ran out of their key's order", m.disorder.Load())
		case enough(s):
			return s, nil
		case ctx.Err() != nil:
			return s, context.Cause(ctx)
		case s.at.Sub(moved.at) > patience:
			return s, fmt.Errorf("stuck at %d of %d messages", s.done, m.job.Messages)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// watch measures from the end of the warm-up until the time is up, or until the
// backlog is so nearly finished that some partitions have run dry.
func (m *meter) watch(ctx context.Context) (*result, error) {
	j, total := m.job, int64(m.job.Messages)
	from, err := m.until(ctx, func(s sample) bool {
		return s.done > 0 && (s.done >= total/10 || s.at.Sub(time.Unix(0, m.first.Load())) >= j.Warm)
	})
	if err != nil {
		return nil, err
	}
	m.steady.Store(from.at.UnixNano())
	if j.Profile != "" {
		file, err := os.Create(j.Profile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, err
		}
	}
	nearly := func(s sample) bool { return s.done >= total*9/10 }
	to, err := m.until(ctx, func(s sample) bool { return nearly(s) || !j.Whole && s.at.Sub(from.at) >= j.Time })
	last := to
	if err == nil && nearly(to) {
		last, err = m.until(ctx, func(s sample) bool { return s.done >= total })
	}
	peak := peakKB()
	pprof.StopCPUProfile()
	if parked := m.gauge.Load().parked; parked != nil {
		m.note("parked", fmt.Sprint(parked()))
	}
	if finish := m.gauge.Load().finish; err == nil && finish != nil && last.done >= total {
		err = finish(ctx)
	}
	if err != nil {
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	r := &result{
		Measured: to.done - from.done, Seconds: to.at.Sub(from.at).Seconds(), CPUSeconds: (to.cpu - from.cpu).Seconds(),
		Done: last.done, Poison: m.poison.Load(), PeakKB: peak, Figures: slices.Clone(m.figures),
	}
	if n := len(m.latencies); n > 0 {
		slices.Sort(m.latencies)
		r.P50, r.P99 = m.latencies[n/2], m.latencies[n*99/100]
	}
	if j.Whole || j.Held.Lines > 0 {
		r.Figures = append(r.Figures, figure{"start", millis(time.Unix(0, m.first.Load()).Sub(m.started))})
	}
	if last.done >= total && (j.Whole || j.Place == onStore) {
		r.Figures = append(r.Figures, figure{"total", millis(last.at.Sub(m.started))})
	}
	if n := m.repeat.Load(); n > 0 {
		r.Figures = append(r.Figures, figure{"repeats", fmt.Sprint(n)})
	}
	return r, nil
}

// peakKB is zero where there is no /proc. getrusage would not do: on Linux its
// peak includes the parent's.
func peakKB() (kb int64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &kb)
	return kb
}
