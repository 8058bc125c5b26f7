package core

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/quarantine"
)

// run is the attempt that a worker is making.
type run struct {
	// These belong to the scheduler.
	lane        *lane
	item        *item
	started     time.Time
	probe, solo bool
	hung        *hung

	parent  context.Context
	attempt *Attempt
	// outcome is nil after a success.
	outcome *outcome
}

// call is what a handler gets, and may keep: its context and its copy of the
// message, in one allocation.
type call struct {
	message  Message
	parent   context.Context
	values   context.Context
	deadline time.Time
	attempt  *Attempt
	// timer is made only if the handler asks for it.
	timer atomic.Pointer[timer]
}

type timer struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// neverTimed marks a call that has ended without a timer.
var neverTimed = new(timer)

func (c *call) timed() context.Context {
	for {
		old := c.timer.Load()
		if old != nil && old != neverTimed {
			return old.ctx
		}
		t := new(timer)
		if t.ctx, t.cancel = context.WithDeadline(c.parent, c.deadline); old == neverTimed {
			t.cancel()
		}
		if !c.timer.CompareAndSwap(old, t) {
			t.cancel()
		}
	}
}

func (c *call) end() {
	if !c.timer.CompareAndSwap(nil, neverTimed) {
		c.timer.Load().cancel()
	}
}

func (c *call) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *call) Done() <-chan struct{}       { return c.timed().Done() }
func (c *call) Err() error                  { return c.timed().Err() }

func (c *call) Value(key any) any {
	if key == (attemptKey{}) {
		return *c.attempt
	}
	if c.values != nil {
		// WithoutCancel keeps the context package from taking the source's
		// cancellation for ours.
		if v := context.WithoutCancel(c.values).Value(key); v != nil {
			return v
		}
	}
	if t := c.timer.Load(); t != nil && t != neverTimed {
		return t.ctx.Value(key)
	}
	return c.parent.Value(key)
}

// panicked is a panic, or a call of runtime.Goexit, in the user's code.
type panicked struct {
	kind, text, frame string
}

func (p *panicked) Error() string { return p.text }

// recovered describes why a deferred call is running although its function has
// not returned. v is what recover gave.
func recovered(v any) *panicked {
	p := &panicked{kind: "runtime.Goexit", text: "runtime.Goexit was called", frame: innermostFrame()}
	if v != nil {
		p.kind, p.text = fmt.Sprintf("panic(%T)", v), fmt.Sprint("panic: ", v)
	}
	return p
}

// innermostFrame finds the user's frame in which the panic began. A middleware
// may have caught it and thrown it again, so it is the one under the deepest.
func innermostFrame() string {
	var pcs [128]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	found, wanted := "", false
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		switch {
		case f.Function == "runtime.gopanic" || f.Function == "runtime.Goexit":
			wanted = true
		case wanted && !strings.HasPrefix(f.Function, "runtime.") && !strings.HasPrefix(f.Function, "internal/"):
			found, wanted = path.Base(f.Function)+" ("+path.Base(f.File)+":"+strconv.Itoa(f.Line)+")", false
		}
	}
	return found
}

// describe turns an error into an outcome. It calls the error's own methods,
// the user's rules and Redact, any of which can panic.
func (c *Config) describe(err error, m *Message, late bool) (o outcome) {
	if err == errKiller { //nolint:errorlint // never wrapped
		return convicted(m)
	}
	defer func() {
		if v := recover(); v != nil {
			o.cause = failure.Cause{Class: ClassUnknown, Type: fmt.Sprintf("%T", err), Text: "describing the error panicked"}
			o.cause.Fingerprint = quarantine.Fingerprint(o.cause, m)
		}
	}()
	cause := failure.Cause{Class: ClassUnknown, Text: failure.CleanText(err.Error())}
	if p, ok := err.(*panicked); ok { //nolint:errorlint // never wrapped
		cause.Type, cause.Frame = p.kind, p.frame
	} else {
		cause.Class, cause.Type = Classify(err, c.Rules...), failure.TypeOf(err)
		o.wait = min(failure.Wait(err), longestWait)
		// Libraries report a passed deadline in many ways. A handler that has
		// returned has not hung, whatever a rule says.
		if cause.Class == ClassUnknown && late || cause.Class == ClassHang {
			cause.Class = ClassTransient
		}
	}
	cause.Fingerprint = quarantine.Fingerprint(cause, m)
	if c.Redact != nil {
		cause.Text = failure.CleanText(c.Redact(err.Error()))
	}
	o.cause = cause
	return o
}

var errTooBig = errors.New("the message is over a limit")

// refuse returns why a message is too big to run, or nil.
func (l *Limits) refuse(m *Message, size int64) error {
	switch {
	case size > int64(l.MessageBytes):
		return Malformed(fmt.Errorf("%w: it has %d bytes, and Limits.MessageBytes is %d", errTooBig, size, l.MessageBytes))
	case len(m.Headers) > l.Headers:
		return Malformed(fmt.Errorf("%w: it has %d headers, and Limits.Headers is %d", errTooBig, len(m.Headers), l.Headers))
	}
	return nil
}
