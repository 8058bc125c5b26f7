package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

type row struct {
	subject
	result
	job *job
	err error
	// spread is the range of the rounds, if there were several.
	spread string
}

// median returns the middle one of a subject's runs, or one that failed.
func median(runs []row) row {
	if i := slices.IndexFunc(runs, func(r row) bool { return r.err != nil }); i >= 0 {
		return runs[i]
	}
	value, text := row.rate, func(r row) string { return humanize.Comma(int64(r.rate())) }
	if runs[0].job.Pace > 0 {
		value, text = func(r row) float64 { return r.P99.Seconds() }, func(r row) string { return millis(r.P99) }
	}
	slices.SortFunc(runs, func(a, b row) int { return cmp.Compare(value(a), value(b)) })
	r := runs[len(runs)/2]
	if len(runs) > 1 {
		r.spread = text(runs[0]) + " to " + text(runs[len(runs)-1])
	}
	return r
}

// rate is zero if the run failed, or ended before anything was measured.
func (r row) rate() float64 {
	if r.err != nil || r.Measured <= 0 {
		return 0
	}
	return float64(r.Measured) / r.Seconds
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// cells compares the row with the scenario's reference and with its fastest peer.
func (r row) cells(against, best row) []figure {
	cells := []figure{{"subject", r.name}}
	add := func(column, text string) { cells = append(cells, figure{column, text}) }
	if r.err != nil {
		add("run", "FAILED")
		return cells
	}
	if r.job.Pace > 0 {
		add("p50", millis(r.P50))
		add("p99", millis(r.P99))
		if against.P99 > 0 {
			add("p99 over "+against.name, millis(r.P99-against.P99))
		}
	} else if r.rate() > 0 {
		add("messages/s", humanize.Comma(int64(r.rate())))
		if against.rate() > 0 {
			add("× "+against.name, fmt.Sprintf("%.2f", r.rate()/against.rate()))
		}
		if best.rate() > 0 && best.name != against.name {
			add("× best peer ("+best.name+")", fmt.Sprintf("%.2f", r.rate()/best.rate()))
		}
	}
	if r.spread != "" {
		add("range", r.spread)
	}
	if r.rate() > 0 {
		add("CPU µs/message", fmt.Sprintf("%.2f", r.CPUSeconds*1e6/float64(r.Measured)))
	}
	if r.PeakKB > 0 {
		add("peak RSS", fmt.Sprintf("%d MB", r.PeakKB*1024/1e6))
	}
	extent := "stopped on time at"
	if r.Done >= int64(r.job.Messages) {
		extent = "all"
	}
	add("run", fmt.Sprintf("%.1f s; %s %s", r.Seconds, extent, humanize.Comma(r.Done)))
	return append(cells, r.Figures...)
}

func report(out io.Writer, sc scenario, rows []row) {
	var against, best row
	for _, r := range rows {
		if r.err == nil && against.job == nil && strings.HasPrefix(r.name+"/", sc.against+"/") {
			against = r
		}
		if r.peer && r.rate() > best.rate() {
			best = r
		}
	}
	// The fullest row decides the order of the columns.
	var columns []string
	for _, r := range rows {
		if cells := r.cells(against, best); len(cells) > len(columns) {
			columns = nil
			for _, c := range cells {
				columns = append(columns, c.Column)
			}
		}
	}
	var table []map[string]string
	for _, r := range rows {
		texts := map[string]string{}
		for _, c := range r.cells(against, best) {
			if texts[c.Column] = c.Text; !slices.Contains(columns, c.Column) {
				columns = append(columns, c.Column)
			}
		}
		table = append(table, texts)
	}
	fmt.Fprintf(out, "### %s\n\n%s\n\n| %s |\n|---|%s\n", sc.name, sc.about, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)-1))
	for _, texts := range table {
		for _, column := range columns {
			fmt.Fprintf(out, "| %s ", texts[column])
		}
		fmt.Fprintln(out, "|")
	}
	fmt.Fprintln(out)
}
