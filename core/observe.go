package core

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

const eventQueue = 10_000

// observers feeds each Observer from its own queue.
type observers struct {
	feeds []feed
	done  sync.WaitGroup
}

type feed struct {
	// events holds pointers, so that an idle queue is small.
	events chan *Event
	status chan Status
	last   chan Status
}

func (o *observers) start(list []Observer, first Status) {
	for _, observer := range list {
		f := feed{make(chan *Event, eventQueue), make(chan Status, 1), make(chan Status, 1)}
		o.feeds = append(o.feeds, f)
		o.done.Go(func() {
			observer.Status(first)
			f.run(observer)
		})
	}
}

func (f feed) run(o Observer) {
	for {
		select {
		case e := <-f.events:
			o.Event(*e)
		case s := <-f.status:
			o.Status(s)
		case s := <-f.last:
			for range len(f.events) {
				o.Event(*<-f.events)
			}
			o.Status(s)
			return
		}
	}
}

func (o *observers) event(e Event) {
	for _, f := range o.feeds {
		select {
		case f.events <- &e:
		default:
		}
	}
}

func (o *observers) status(s Status) {
	for _, f := range o.feeds {
		select {
		case f.status <- s:
		default:
		}
	}
}

// stop delivers what is queued and the last status, or gives up when ctx ends.
func (o *observers) stop(ctx context.Context, last Status) {
	for _, f := range o.feeds {
		f.last <- last
	}
	await(ctx, &o.done)
}

// logger is the Observer that writes the consumer's log.
type logger struct {
	log  *slog.Logger
	told []condition
}

func (l *logger) Event(e Event) {
	level, text := slog.LevelWarn, ""
	switch e.Kind {
	case EventFailed:
		level, text = slog.LevelDebug, "an attempt failed"
	case EventParked:
		level, text = slog.LevelDebug, "messages parked behind a held one"
	case EventDelayed:
		level, text = slog.LevelInfo, "message delayed"
	case EventHealed:
		level, text = slog.LevelInfo, "trying quarantined messages again, since one like them has succeeded"
	case EventBreakerClosed:
		level, text = slog.LevelInfo, "breaker closed: resuming"
	case EventQuarantined:
		text = "message quarantined"
	case EventAllowanceSpent:
		text = "too many quarantines: delaying the message instead"
	case EventDeath:
		text = "a process died while it ran this message"
	case EventInterrupted:
		text = "a shutdown cut this message's handler short before"
	case EventHalted:
		level, text = slog.LevelError, "a poison message has halted its partition"
	case EventBreakerOpened:
		level, text = slog.LevelError, "breaker open: everything is failing, so pausing and probing"
	}
	if !l.log.Enabled(context.Background(), level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("position", e.Position), slog.String("id", e.RecordID), slog.String("class", string(e.Class)),
		slog.String("fingerprint", e.Fingerprint), slog.String("type", e.Summary),
		slog.Int("attempts", e.Attempts), slog.Int("count", e.Count),
	}
	l.log.LogAttrs(context.Background(), level, text, slices.DeleteFunc(attrs, func(a slog.Attr) bool {
		return a.Value.Equal(slog.StringValue("")) || a.Value.Equal(slog.IntValue(0))
	})...)
}

// Status logs each condition when it begins and when it ends.
func (l *logger) Status(s Status) {
	now := conditions(s)
	among := func(list []condition, c condition) bool {
		return slices.ContainsFunc(list, func(other condition) bool { return other.what == c.what })
	}
	for _, c := range now {
		if !among(l.told, c) {
			l.log.Error(c.what, "detail", c.detail)
		}
	}
	for _, c := range l.told {
		if s.Running && !among(now, c) {
			l.log.Info("no longer true: " + c.what)
		}
	}
	l.told = now
}
