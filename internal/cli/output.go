package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize"

	"github.com/bezoar-go/bezoar/quarantine"
)

// printf writes a line of the result. A failed write fails the command at its end.
func (a *app) printf(format string, args ...any) {
	_, err := fmt.Fprintf(a.stdout, format+"\n", args...)
	a.outputErr = cmp.Or(a.outputErr, err)
}

// printJSON writes v on one line, with nothing in it that a terminal would obey.
func (a *app) printJSON(v any) {
	data, err := json.Marshal(v)
	if err != nil {
		a.outputErr = cmp.Or(a.outputErr, err)
		return
	}
	var line strings.Builder
	for _, r := range string(data) {
		if unicode.IsPrint(r) {
			line.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&line, `\u%04x`, unit)
		}
	}
	a.printf("%s", line.String())
}

// table is rows of cells, which may quote messages.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// without drops a column.
func (t table) without(column int) table {
	for i, row := range t {
		t[i] = append(row[:column:column], row[column+1:]...)
	}
	return t
}

// text aligns the columns, and makes every cell safe for a terminal.
func (t table) text(indent string) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, row := range t {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(quarantine.Visible(cell), "-")
		}
		_, _ = io.WriteString(w, indent+strings.Join(cells, "\t")+"\n")
	}
	_ = w.Flush() // a strings.Builder takes everything
	return strings.TrimSuffix(out.String(), "\n")
}

// clip keeps the first line of text, and at most limit characters of that.
func clip(text string, limit int) string {
	line, _, more := strings.Cut(strings.TrimSpace(text), "\n")
	seen := 0
	for i := range line {
		if seen++; seen > limit {
			return line[:i] + "…"
		}
	}
	if more {
		return line + " …"
	}
	return line
}

// keyText shows a key whole enough to be told from the others.
func keyText(key []byte) string {
	if key != nil && len(key) == 0 {
		return `""`
	}
	if shown := quarantine.Visible(string(key)); shown != "" {
		return clip(shown, 40)
	}
	return ""
}

func number[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// counted is a number and its noun, which takes an s in the plural.
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// age is the distance of t from now, in one unit.
func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	d, format := time.Since(t), "%d%s ago"
	if d < -time.Second {
		d, format = -d, "in %d%s"
	}
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf(format, d/time.Second, "s")
	case d < 2*time.Hour:
		return fmt.Sprintf(format, d/time.Minute, "m")
	case d < 2*day:
		return fmt.Sprintf(format, d/time.Hour, "h")
	}
	return fmt.Sprintf(format, d/day, "d")
}

// moment is t in a form that --since reads back.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

func momentAndAge(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return moment(t) + " (" + age(t) + ")"
}

// shellWord quotes text for a command that the reader will paste.
func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// someOf lists the first items, and counts the rest.
func someOf(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(items[:most], ", "), number(len(items)-most))
}
