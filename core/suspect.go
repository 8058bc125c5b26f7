package core

import (
	"errors"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

const (
	cleared  = attempts.Cleared
	returned = attempts.Returned
)

var errKiller = errors.New("the process died while it handled this message, also when it handled no other")

// convicted is the outcome of a killer, which does not run.
func convicted(m *Message) outcome {
	cause := failure.Cause{Class: ClassCrash, Type: "process death", Text: errKiller.Error()}
	cause.Fingerprint = quarantine.Fingerprint(cause, &Message{Topic: m.Topic})
	return outcome{cause: cause, convicted: true}
}

// recordJob is the part that the jobs on a message's record of attempts share.
type recordJob struct {
	item    *item
	attempt attempts.Attempt
	// stage keeps the record of Config.Key apart from the handler's.
	stage string
}

func (s *scheduler) recordJob(it *item) recordJob {
	j := recordJob{item: it, attempt: attempts.Attempt{Process: s.process, Alone: it.alone}}
	if it.story != nil {
		j.attempt.Round = it.story.Replays
	}
	return j
}

// prepare hashes the message, which is too slow to do under the lock.
func (j *recordJob) prepare(e *env) {
	if j.attempt.Key == "" {
		j.attempt.Key = attempts.Key(e.book, j.stage+j.item.identity())
	}
}

func (j *recordJob) reads(keys []string) []string { return append(keys, j.attempt.Key) }
func (j *recordJob) weight() load                 { return load{items: 1} }

// beginJob records a suspect's attempt before it runs. Its lane has a slot
// meanwhile, so that a death implicates no more messages than can run at once.
type beginJob struct {
	recordJob
	lane    *lane
	finding attempts.Finding
}

func (s *scheduler) beginAttempt(l *lane) {
	l.state = waiting
	s.jobs = append(s.jobs, &beginJob{recordJob: s.recordJob(l.head), lane: l})
}

func (j *beginJob) apply(tx *park.Tx, _ *env) { j.finding = j.attempt.Begin(tx.KV, tx.Now) }

func (j *beginJob) done(s *scheduler, now time.Time) {
	l, f := j.lane, j.finding
	if l == nil {
		return // Config.Key's; the intake reads the finding
	}
	report := func(kind EventKind, count int) {
		if e := s.eventOf(kind, l); count > 0 && l.head.story == nil && !j.attempt.Alone {
			if e.Count = count; l.head.d != nil && l.head.id != l.head.d.ID {
				e.Position = j.attempt.Key // the ID is this process's own
			}
			s.emit(e, now)
		}
	}
	report(EventDeath, f.Deaths)
	report(EventInterrupted, f.Interrupted)
	if f.Verdict == attempts.Run {
		l.state = recorded
		s.recorded.pushBack(l)
		return
	}
	s.freeSlot()
	if f.Verdict == attempts.RunAlone {
		l.head.alone = true
		s.advance(l, now)
		return
	}
	s.failed(l, convicted(l.head.m), false, now)
}

// endJob takes an attempt off the record.
type endJob struct {
	recordJob
	how attempts.Ending
}

func (s *scheduler) endAttempt(it *item, how attempts.Ending) {
	if s.book != nil && (it.suspect && it.fault == nil || how == attempts.Interrupted) {
		s.jobs = append(s.jobs, &endJob{s.recordJob(it), how})
		if it.alone {
			s.soloRecords++
		}
	}
}

func (j *endJob) apply(tx *park.Tx, _ *env) { j.attempt.End(tx.KV, j.how, tx.Now) }

func (j *endJob) done(s *scheduler, _ time.Time) {
	if j.attempt.Alone && j.stage == "" {
		s.soloRecords--
	}
}

// interrupted takes an attempt that a shutdown or a revocation spoiled. It is
// no failure. One that the shutdown had to cancel is counted, so that a
// message which keeps provoking restarts shows up.
func (s *scheduler) interrupted(l *lane, cancelled bool, now time.Time) {
	it, how := l.head, returned
	if cancelled && s.drain.begun {
		if how = attempts.Interrupted; it.part != nil && it.m.Positioned {
			it.part.suspectTo = max(it.part.suspectTo, it.m.Offset+1)
		}
	}
	s.endAttempt(it, how)
	it.excused = true
	s.advance(l, now)
}
