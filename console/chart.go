package console

import (
	"time"

	"github.com/bezoar-go/bezoar/park"
)

const (
	chartBars = 60
	// chartSeries is how many groups get a colour of their own.
	chartSeries = 5
)

// period is a stretch of time that a chart can show.
type period struct {
	Name string
	Step time.Duration
	// Per names the step.
	Per string
}

var periods = []period{
	{"1h", time.Minute, "minute"},
	{"6h", 6 * time.Minute, "6 minutes"},
	{"24h", 24 * time.Minute, "24 minutes"},
}

// start is where the first bar begins, if the last is to hold now.
func (p period) start(now time.Time) time.Time {
	return now.Truncate(p.Step).Add(-(chartBars - 1) * p.Step)
}

// chart is inflow as stacked bars. Each bar is one unit wide, and the
// coordinates run downwards from 0 to Top, as SVG's do.
type chart struct {
	period
	Bars        []bar
	Total, Peak int64
	Top, Half   int64
	From, Mid   time.Time
}

type bar struct {
	X      int
	At     time.Time
	Total  int64
	Slices []slice
}

type slice struct {
	Colour    int
	Y, Height int64
}

// newChart stacks each fingerprint in its colour. Those without one share
// colour 0.
func newChart(inflow []park.Inflow, colours map[string]int, p period, now time.Time) chart {
	c := chart{period: p, From: p.start(now)}
	c.Mid = c.From.Add(chartBars / 2 * p.Step)
	var counts [chartBars][chartSeries + 1]int64
	var totals [chartBars]int64
	for _, in := range inflow {
		x := int(in.Minute.Sub(c.From) / p.Step)
		if in.Minute.Before(c.From) || x >= chartBars {
			continue
		}
		counts[x][colours[in.Fingerprint]] += in.Count
		totals[x] += in.Count
		c.Total += in.Count
		c.Peak = max(c.Peak, totals[x])
	}
	c.Top = roundUp(c.Peak)
	c.Half = c.Top / 2
	for x, total := range totals {
		if total == 0 {
			continue
		}
		b, y := bar{X: x, At: c.From.Add(time.Duration(x) * p.Step), Total: total}, c.Top
		for colour, n := range counts[x] {
			if n > 0 {
				y -= n
				b.Slices = append(b.Slices, slice{colour, y, n})
			}
		}
		c.Bars = append(c.Bars, b)
	}
	return c
}

// roundUp gives an axis a round top that has a whole half.
func roundUp(n int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, step := range []int64{2, 4, 6, 8, 10} {
			if step*scale >= n {
				return step * scale
			}
		}
	}
}
