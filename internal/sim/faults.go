package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport/memory"
)

var errInjected = errors.New("injected fault")

// inflict carries out one scheduled fault, and undoes it by the storm's end.
func (w *world) inflict(ctx context.Context, f fault) {
	if !sleep(w.storm, f.at) {
		return
	}
	var p *process
	w.locked(func() { p = w.slots[f.slot] })
	if p == nil {
		return
	}
	w.note(p.id, string(f.mishap))
	lasting := func(begin, end func()) {
		w.locked(begin)
		sleep(w.storm, f.lasts)
		w.locked(end)
		w.note(p.id, "end of "+string(f.mishap))
	}
	switch f.mishap {
	case crash:
		w.locked(func() { p.die(noMessage, "") })
	case restart:
		p.stop()
	case rebalance:
		p.source.Revoke()
	case zombie:
		// Without epochs nothing tells a zombie from the owner for long, so a
		// queue's driver must give its deliveries up by its own clock.
		switch w.plan.topic.Family {
		case memory.FIFO:
			f.lasts = min(f.lasts, w.plan.topic.Visibility/2)
		case memory.Queue:
			f.lasts = min(f.lasts, 2*time.Second)
		}
		if w.isActive(zombie) {
			return
		}
		var wake func()
		lasting(func() {
			w.active[zombie]++
			wake = p.source.Zombie()
			w.add(event{process: p.id, verb: cutOff, message: noMessage})
		}, func() {
			w.active[zombie]--
			if p.life.Err() == nil {
				wake()
			}
			w.add(event{process: p.id, verb: rejoined, message: noMessage})
		})
	case storeCut:
		lasting(func() { p.storeCuts++ }, func() { p.storeCuts-- })
	case brokerOutage:
		lasting(func() { p.source.FailFetches(errInjected) }, func() { p.source.FailFetches(nil) })
	case storeOutage, dlqOutage, dependencyOutage, badDeploy:
		lasting(func() { w.active[f.mishap]++ }, func() { w.active[f.mishap]-- })
	case pause:
		// An operator's call may fail in the storm, like any other.
		_ = w.admin.Pause(ctx)
		sleep(w.storm, f.lasts)
		_ = w.admin.Resume(ctx, quarantine.ResumeOptions{})
	case accept:
		groups, _ := w.book.Tallies(ctx)
		w.locked(func() { w.add(event{verb: accepted, message: noMessage}) })
		_ = w.admin.Resume(ctx, quarantine.ResumeOptions{Accept: slices.Sorted(maps.Keys(groups))})
	case replay, discard, discardLine:
		w.operate(ctx, f.mishap)
		if sleep(w.storm, f.lasts) {
			w.operate(ctx, f.mishap)
		}
	}
}

func (w *world) isActive(m mishap) (on bool) {
	w.locked(func() { on = w.active[m] > 0 })
	return on
}

// operate replays or discards all that is quarantined. What took effect is seen
// in the store, since an error may only mean that the reply was lost.
func (w *world) operate(ctx context.Context, action mishap) {
	req, act := quarantine.Request{Action: quarantine.ActionDiscard, WholeLine: action == discardLine}, w.admin.Discard
	if action == replay {
		req.Action, act = quarantine.ActionReplay, w.admin.Replay
	}
	if plan, err := w.admin.Plan(ctx, req); err == nil && len(plan.Items) > 0 {
		_, _ = act(ctx, plan, quarantine.Options{Patience: time.Second})
	}
}
