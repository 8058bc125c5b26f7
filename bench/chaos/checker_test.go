package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestChecker(t *testing.T) {
	// These are the last three messages of one key. The first is poison.
	const a, b, c = 7 * lanes, 8 * lanes, 9 * lanes
	for name, test := range map[string]struct {
		applied, quarantined []int
		want                 verdict
		clean                bool
	}{
		"in order":            {[]int{a, b, c}, []int{a}, verdict{Quarantined: 1}, true},
		"a repeated run":      {[]int{a, b, c, b, c}, nil, verdict{Duplicates: 2}, true},
		"lost":                {[]int{a, b}, nil, verdict{Lost: 1}, false},
		"reordered":           {[]int{a, c, b, c}, nil, verdict{OutOfOrder: 1, PastHealthy: 1, Duplicates: 1}, false},
		"past poison":         {[]int{b, c, a}, nil, verdict{OutOfOrder: 2, StaleKeys: 1}, false},
		"left on an old one":  {[]int{a, b, c, b}, nil, verdict{StaleKeys: 1, Duplicates: 1}, false},
		"wrongly quarantined": {[]int{a, b, c}, []int{a, b}, verdict{Quarantined: 2, WronglyQuarantined: 1}, false},
	} {
		t.Run(name, func(t *testing.T) {
			work := make(workload, block)
			work[a] = poison
			// Neither a refusal nor a death counts as applying a message.
			effects := []effect{{outcome: rejected, message: c}, {outcome: died, message: c}}
			test.want.Deaths, test.want.MostDeaths = 1, 1
			for i := range work {
				if !slices.Contains([]int{a, b, c}, i) {
					effects = append(effects, effect{outcome: applied, message: i})
				}
			}
			for _, i := range test.applied {
				effects = append(effects, effect{outcome: applied, message: i})
			}
			log, err := os.Create(filepath.Join(t.TempDir(), "effects"))
			if err != nil {
				t.Fatal(err)
			}
			defer log.Close()
			for _, e := range effects {
				if err := e.appendTo(log); err != nil {
					t.Fatal(err)
				}
			}

			check := newChecker(work)
			if err := (&tail{file: log}).read(check.observe); err != nil {
				t.Fatal(err)
			}
			for _, i := range test.quarantined {
				check.quarantined[i] = true
			}
			if got := check.verdict(); got != test.want || got.clean() != test.clean {
				t.Errorf("got %+v, clean %t; want %+v, clean %t", got, got.clean(), test.want, test.clean)
			}
		})
	}
}
