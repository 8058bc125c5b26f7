package sim

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1) // goroutines that run in parallel have no order to repeat
	m.Run()
}

// play runs one seed. Under GODEBUG=tracebacklabels=1, a panic shows the label.
func play(t *testing.T, seed uint64, opts Options) (h *History) {
	t.Helper()
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(ctx context.Context) {
			var err error
			if h, err = Run(ctx, seed, opts); err != nil {
				t.Fatal(err)
			}
		})
	})
	return h
}

// seeds reads BEZOAR_SIM_SEEDS, which is one seed or a range such as 1-100000.
func seeds(t *testing.T) (first, last uint64) {
	text := strings.TrimSpace(os.Getenv("BEZOAR_SIM_SEEDS"))
	if text == "" {
		return 1, 200
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
	if errFirst != nil || errLast != nil || last < first {
		t.Fatalf("BEZOAR_SIM_SEEDS is %q: want a seed, or a rising range such as 1-1000", text)
	}
	return first, last
}

func TestSeeds(t *testing.T) {
	const progressEvery = 1000
	first, last := seeds(t)
	start, failures := time.Now(), 0
	for seed := first; seed <= last; seed++ {
		if !t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			h := play(t, seed, Options{Trace: first == last})
			if first == last {
				t.Log(h)
			}
			if len(h.Violations) > 0 {
				t.Errorf("%v\n%v\nfor the transcript: BEZOAR_SIM_SEEDS=%d go test -run TestSeeds ./internal/sim", h.Violations, h.plan, seed)
				fmt.Printf("seed %d: %s %s: %v\n", seed, h.plan.topic.Family, h.plan.strategy, h.Violations[0]) // a long run may be cut short
			}
		}) {
			failures++
		}
		if n := seed - first + 1; n%progressEvery == 0 {
			fmt.Printf("seeds %d-%d: %d failed, %v\n", first, seed, failures, time.Since(start).Round(time.Second))
		}
	}
}

// Go orders the goroutines that wake at one instant, and under the race detector
// it shuffles them, so not every history repeats. With any input left unseeded,
// next to none would.
func TestSeedsRepeat(t *testing.T) {
	const tried = 30
	same := 0
	for seed := uint64(1); seed <= tried; seed++ {
		first, second := play(t, seed, Options{}), play(t, seed, Options{})
		if first.String() == second.String() {
			same++
		}
	}
	if t.Logf("%d of %d seeds gave the same history twice", same, tried); same < tried/2 {
		t.Fail()
	}
}
