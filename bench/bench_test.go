package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

// The harness starts its own executable as each subject, which here is the test binary.
func TestMain(m *testing.M) {
	if os.Getenv(jobVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestMeterChecksEveryMessage(t *testing.T) {
	j := newJob(onKafka, 100, func(j *job) { j.Keys, j.Whole = 1, true })
	for name, c := range map[string]struct {
		spoil func([]transport.Message) []transport.Message
		want  string
	}{
		"intact":    {spoil: slices.Clone[[]transport.Message]},
		"swapped":   {func(ms []transport.Message) []transport.Message { ms[3], ms[4] = ms[4], ms[3]; return ms }, "out of their key's order"},
		"gap":       {func(ms []transport.Message) []transport.Message { return slices.Delete(ms, 3, 4) }, "out of their key's order"},
		"last lost": {func(ms []transport.Message) []transport.Message { ms[99] = ms[98]; return ms }, "stuck at 99 of 100"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMeter(&j)
				for _, msg := range c.spoil(slices.Collect(j.messages())) {
					if err := m.handle(msg.Body); err != nil {
						t.Fatal(err)
					}
				}
				r, err := m.watch(t.Context())
				if c.want == "" && (err != nil || r.Done != 100) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
					t.Fatalf("got %+v and %v, want the error %q", r, err, c.want)
				}
			})
		})
	}
}

func TestMedianShowsTheMiddleRunAndHidesNoFailure(t *testing.T) {
	run := func(rate int64) row { return row{job: new(job), Measured: rate, Seconds: 1} }
	runs := []row{run(3000), run(10), run(20)}
	if r := median(runs); r.rate() != 20 || r.spread != "10 to 3,000" {
		t.Errorf("got %v and %q", r.rate(), r.spread)
	}
	if runs[0].err = os.ErrClosed; median(runs).err == nil {
		t.Error("a failed run was hidden")
	}
}

func TestPoisonScenarioRuns(t *testing.T) {
	testenv.Kafka(t)
	testenv.Redis(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var out strings.Builder
	args := []string{"-scenarios", "^kafka/poison$", "-subjects", "^(bezoar/park|watermill)$", "-scale", "0.0005", "-time", "1m"}
	if err := run(ctx, args, &out); err != nil {
		t.Fatal(err)
	}
	if got := strings.Count(out.String(), "all 1,500"); got != 2 {
		t.Fatalf("%d of 2 subjects finished the backlog:\n%s", got, &out)
	}
}
