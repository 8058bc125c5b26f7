package alert_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/alert"
	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport"
)

// inbox is an output that keeps what it gets, once its gate lets it through.
type inbox struct {
	gate func(context.Context) error
	mu   sync.Mutex
	got  []alert.Alert
}

func (in *inbox) Send(ctx context.Context, a alert.Alert) error {
	if in.gate != nil {
		if err := in.gate(ctx); err != nil {
			return err
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.got = append(in.got, a)
	return nil
}

func (in *inbox) all() []alert.Alert {
	synctest.Wait()
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.got)
}

// want checks every notice so far, each written as "severity key" or "resolved key".
func (in *inbox) want(t *testing.T, want ...string) []alert.Alert {
	t.Helper()
	all := in.all()
	var got []string
	for _, a := range all {
		state := string(a.Severity)
		if a.Resolved {
			state = "resolved"
		}
		got = append(got, state+" "+strings.TrimPrefix(a.Key, "bezoar/billing/"))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("notices are %q, want %q", got, want)
	}
	return all
}

// process plays one consumer process to an Alerter.
type process struct {
	*alert.Alerter
	status core.Status
}

func healthy() core.Status {
	return core.Status{Name: "billing", Owner: "payments", Process: "p", Running: true}
}

func start(t *testing.T, cfg alert.Config, outputs ...alert.Output) *process {
	t.Helper()
	cfg.Outputs = outputs
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	a, err := alert.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	p := &process{a, healthy()}
	p.Status(p.status)
	t.Cleanup(p.stop)
	return p
}

func (p *process) stop() { p.Status(core.Status{Name: "billing"}) }

func run(d time.Duration, processes ...*process) {
	for range d / time.Second {
		time.Sleep(time.Second)
		for _, p := range processes {
			p.Status(p.status)
			synctest.Wait()
		}
	}
}

func event(kind core.EventKind, n int) core.Event {
	return core.Event{
		Kind: kind, Consumer: "billing", Topic: "orders", Position: fmt.Sprint("orders/0@", n), Line: fmt.Sprint("line", n),
		RecordID: fmt.Sprint("rec", n), Class: core.ClassUnknown, Fingerprint: "fp", Summary: "*app.Error", Attempts: 2,
	}
}

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func lags(ns ...int64) (ps []transport.Progress) {
	for i, n := range ns {
		ps = append(ps, transport.Progress{ID: fmt.Sprint("id", i), Topic: "orders", Partition: int32(i), Lag: n})
	}
	return ps
}

func TestConditionsAreRaisedOnceAndResolve(t *testing.T) {
	for _, c := range []struct {
		key      string
		severity alert.Severity
		after    time.Duration
		command  string
		set      func(*core.Status)
	}{
		{"breaker_open", alert.Critical, 30 * time.Second, "groups", func(s *core.Status) { s.BreakerSince = time.Now() }},
		{"store_down", alert.Critical, 30 * time.Second, "status", func(s *core.Status) { s.StoreError = "x" }},
		{"source_down", alert.Critical, 30 * time.Second, "status", func(s *core.Status) { s.SourceError = "x" }},
		{"dlq_failing", alert.Warning, 30 * time.Second, "status", func(s *core.Status) { s.DLQError = "x" }},
		{"held_cap", alert.Critical, 0, "groups", func(s *core.Status) { s.Paused = []control.Pause{control.PausedByCap} }},
		{"partition_halted/p0", alert.Critical, 0, "resume", func(s *core.Status) { s.Halted = []control.Halt{{Partition: "p0"}} }},
		{"partition_stalled/p1", alert.Critical, 0, "skip --partition p1 --offset 7", func(s *core.Status) {
			s.Partitions = []transport.Progress{{ID: "p1", Stall: "corrupt batch", StallOffset: 7}}
		}},
		{"lag_skew/orders", alert.Warning, 5 * time.Minute, "status", func(s *core.Status) { s.Partitions = lags(3, 5000, 40) }},
		{"retention_near", alert.Warning, time.Minute, "status", func(s *core.Status) {
			s.SourceRetention, s.Oldest = 100*time.Hour, time.Now().Add(-51*time.Hour)
		}},
		{"retention_near", alert.Critical, time.Minute, "status", func(s *core.Status) {
			s.SourceRetention, s.Partitions = 100*time.Hour, []transport.Progress{{Oldest: time.Now().Add(-81 * time.Hour)}}
		}},
	} {
		bubble(t, c.key, func(t *testing.T) {
			var in inbox
			p := start(t, alert.Config{}, &in)
			c.set(&p.status)
			run(c.after, p)
			in.want(t)
			raised := string(c.severity) + " " + c.key
			run(time.Second, p)
			if a := in.want(t, raised)[0]; a.Owner != "payments" || a.Command != "bezoar "+c.command+" --name billing" {
				t.Errorf("owner %q, command %q", a.Owner, a.Command)
			}
			for range 3 { // a cause that comes and goes is one alert
				p.status = healthy()
				run(110*time.Second, p)
				c.set(&p.status)
				run(time.Second, p)
			}
			in.want(t, raised)
			p.status = healthy()
			run(5*time.Minute, p)
			in.want(t, raised, "resolved "+c.key)
		})
	}
}

func TestHarmlessStatesRaiseNothing(t *testing.T) {
	for name, set := range map[string]func(*core.Status){
		"even lag":          func(s *core.Status) { s.Partitions = lags(50_000, 60_000, 90_000) },
		"small skew":        func(s *core.Status) { s.Partitions = lags(0, 999) },
		"one partition":     func(s *core.Status) { s.Partitions = lags(1e6) },
		"unknown retention": func(s *core.Status) { s.Oldest = time.Now().Add(-1000 * time.Hour) },
		"no backlog":        func(s *core.Status) { s.SourceRetention, s.Partitions = time.Hour, lags(0) },
		"operator's pause":  func(s *core.Status) { s.Paused = []control.Pause{control.PausedByOperator} },
	} {
		bubble(t, name, func(t *testing.T) {
			var in inbox
			p := start(t, alert.Config{}, &in)
			set(&p.status)
			run(6*time.Minute, p)
			in.want(t)
		})
	}
}

func TestInflow(t *testing.T) {
	bubble(t, "rises and resolves", func(t *testing.T) {
		var in inbox
		p := start(t, alert.Config{}, &in)
		hold := func(from, to int) {
			for n := from; n < to; n++ {
				p.Event(event(core.EventDelayed, n))
				p.Event(event(core.EventQuarantined, n))
			}
			run(time.Second, p)
		}
		hold(0, 9)
		in.want(t)
		hold(9, 10)
		in.want(t, "warning inflow")
		hold(10, 99)
		in.want(t, "warning inflow")
		hold(99, 100)
		run(6*time.Minute, p)
		in.want(t, "warning inflow", "critical inflow")
		hold(0, 100) // the same messages fail again
		run(2*time.Minute, p)
		in.want(t, "warning inflow", "critical inflow", "resolved inflow")
	})
	bubble(t, "old messages after a restart", func(t *testing.T) {
		var in inbox
		p := start(t, alert.Config{}, &in)
		fail := func(from, attempts int) {
			for n := from; n < from+20; n++ {
				failed := event(core.EventFailed, n)
				failed.Attempts = attempts
				p.Event(failed)
				p.Event(event(core.EventDelayed, n))
			}
			run(time.Second, p)
		}
		fail(0, 7)
		in.want(t)
		fail(100, 1) // parked messages that fail for the first time
		in.want(t, "warning inflow")
	})
}

func TestInvalidMessagesGoToTheProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ours, theirs inbox
		p := start(t, alert.Config{Producers: map[string]alert.Team{"orders": {Name: "checkout", Outputs: []alert.Output{&theirs}}}}, &ours)
		for n, topic := range []string{"orders", "orders", "refunds"} {
			e := event(core.EventQuarantined, n)
			e.Class, e.Topic = core.ClassInvalid, topic
			p.Event(e)
		}
		a, b := theirs.want(t, "warning invalid_messages/orders")[0], ours.want(t, "warning invalid_messages/refunds")[0]
		if a.Owner != "checkout" || b.Owner != "payments" || a.Command != "bezoar show rec0 --name billing" {
			t.Errorf("got %+v and %+v", a, b)
		}
		run(10*time.Minute, p)
		theirs.want(t, "warning invalid_messages/orders", "resolved invalid_messages/orders")
	})
}

func TestCrashLoopHasOneKeyInEveryProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in inbox
		for deaths := 1; deaths <= 3; deaths++ {
			e := event(core.EventDeath, 7)
			e.Count, e.RecordID = deaths, ""
			p := start(t, alert.Config{}, &in)
			p.Event(e)
			if got := len(in.all()); got != deaths-1 { // no time has passed
				t.Fatalf("%d notices after %d deaths", got, deaths)
			}
			if deaths == 3 {
				e.Kind, e.Class, e.RecordID = core.EventQuarantined, core.ClassCrash, "rec"
				e.Position = "an ID that this process made"
				p.Event(e)
			}
		}
		const notice = "critical crash_loop/orders/0@7"
		if a := in.want(t, notice, notice, notice)[2]; a.Command != "bezoar show rec --name billing" {
			t.Errorf("command %q", a.Command)
		}
	})
}

func TestRecurringEventsStayOpenBetweenAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in inbox
		p := start(t, alert.Config{}, &in)
		for n := 1; n <= 7; n++ {
			p.Event(event(core.EventAllowanceSpent, 1))
			p.Event(event(core.EventDelayed, 1))
			if n == 4 {
				in.want(t, "critical allowance_spent")
			}
			run(6*time.Minute, p)
		}
		if a := in.want(t, "critical allowance_spent", "warning repeating_error/fp")[0]; a.Command != "bezoar resume --accept fp --name billing" {
			t.Errorf("command %q", a.Command)
		}
	})
}

func TestOddNamesStayText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var in inbox
		p := start(t, alert.Config{}, &in)
		p.status.Partitions = []transport.Progress{{ID: "it's $HOME", Topic: strings.Repeat("é", 2000), Stall: "x"}}
		p.status.Halted = []control.Halt{{Partition: strings.Repeat("p", 300)}}
		run(time.Second, p)
		all := in.all()
		if want := `bezoar skip --partition 'it'\''s $HOME' --offset 0 --name billing`; all[1].Command != want {
			t.Errorf("command %q, want %q", all[1].Command, want)
		}
		if len(all[0].Key) > 255 || len(all[1].Summary) > 800 {
			t.Errorf("a key of %d bytes, a summary of %d", len(all[0].Key), len(all[1].Summary))
		}
	})
}

func TestDelivery(t *testing.T) {
	halt := func(p *process) {
		p.status.Halted = []control.Halt{{Partition: "p"}}
		run(time.Second, p)
		p.status = healthy()
	}
	bubble(t, "a broken output holds up nothing", func(t *testing.T) {
		hung := inbox{gate: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		panics := inbox{gate: func(context.Context) error { panic("bug") }}
		var good inbox
		p := start(t, alert.Config{}, &hung, &panics, &good)
		began := time.Now()
		halt(p)
		good.want(t, "critical partition_halted/p")
		if p.stop(); time.Since(began) != 4*time.Second {
			t.Errorf("took %v, want one status and a 3 s flush", time.Since(began))
		}
	})
	bubble(t, "retries keep order", func(t *testing.T) {
		mended := time.Now().Add(5 * time.Minute)
		in := inbox{gate: func(context.Context) error {
			if time.Now().Before(mended) {
				return errors.New("down")
			}
			return nil
		}}
		p := start(t, alert.Config{}, &in)
		halt(p)
		run(7*time.Minute, p)
		in.want(t, "critical partition_halted/p", "resolved partition_halted/p")
	})
	bubble(t, "a rejection is not retried", func(t *testing.T) {
		calls := 0
		p := start(t, alert.Config{}, &inbox{gate: func(context.Context) error { calls++; return alert.ErrRejected }})
		halt(p)
		if run(time.Minute, p); calls != 1 {
			t.Errorf("%d calls", calls)
		}
	})
	bubble(t, "the last status flushes", func(t *testing.T) {
		in := inbox{gate: func(ctx context.Context) error { time.Sleep(2 * time.Second); return ctx.Err() }}
		p := start(t, alert.Config{}, &in)
		halt(p)
		p.stop()
		in.want(t, "critical partition_halted/p")
	})
	bubble(t, "a storm is bounded", func(t *testing.T) {
		var in inbox
		p := start(t, alert.Config{}, &in)
		for n := range 500 {
			e := event(core.EventDeath, n)
			e.Count = 2
			p.Event(e)
		}
		if got := len(in.all()); got != 50 {
			t.Errorf("%d notices", got)
		}
	})
}

func TestConfigErrorsNameTheField(t *testing.T) {
	if _, err := alert.New(alert.Config{}); err != nil {
		t.Fatal(err)
	}
	for field, cfg := range map[string]alert.Config{
		"InflowCritical": {InflowWarning: 50, InflowCritical: 20},
		"Quiet":          {Quiet: -1},
		"Repeats":        {Repeats: -1},
		"Outputs":        {Outputs: []alert.Output{nil}},
		"Producers":      {Producers: map[string]alert.Team{"orders": {}}},
	} {
		if _, err := alert.New(cfg); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
