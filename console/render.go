package console

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

//go:embed assets templates
var files embed.FS

func (v *visit) asset() error {
	http.ServeFileFS(v.w, v.r, files, "assets/"+v.page)
	return nil
}

func parsePages() (map[string]*template.Template, error) {
	funcs := template.FuncMap{
		"n": humanize.Comma, "int64": func(n int) int64 { return int64(n) }, "count": count, "size": size,
		"ago": humanize.Time, "utc": func(layout string, t time.Time) string { return t.UTC().Format(layout) },
		"visible": quarantine.Visible, "lines": quarantine.VisibleLines, "brief": brief, "value": value,
		"position": position, "join": strings.Join, "classes": failure.Classes,
		"states": func() []park.State { return []park.State{park.Quarantined, park.Delayed, park.Parked, park.Archived} },
	}
	pages := map[string]*template.Template{}
	for _, name := range []string{"login", "problem", "overview", "records", "record", "edit", "job", "audit"} {
		t, err := template.New("layout.html").Funcs(funcs).
			ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+name+".html")
		if err != nil {
			return nil, fmt.Errorf("console: %w", err)
		}
		pages[name] = t
	}
	return pages, nil
}

// frame is what the layout needs. Each page's data embeds it.
type frame struct {
	Title, Page string
	// Name is the consumer, if the page is about one.
	Name string
	Who  identity
	Now  time.Time
}

type framed interface{ isFramed() }

func (frame) isFramed() {}

func (v *visit) frame(title string) frame { return frame{title, v.page, v.name, v.who, time.Now()} }

func (v *visit) render(page string, data framed) error {
	return v.renderStatus(http.StatusOK, page, data)
}

func (v *visit) renderStatus(status int, page string, data framed) error {
	var out bytes.Buffer
	if err := v.pages[page].Execute(&out, data); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = out.WriteTo(v.w) // the browser has gone
	return nil
}

// refusal is an error that chooses the response's status.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return refusal{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	r, chosen := errors.AsType[refusal](err)
	switch {
	case chosen:
		return r.status
	case errors.Is(err, quarantine.ErrNotFound), errors.Is(err, park.ErrUnknownName):
		return http.StatusNotFound
	case errors.Is(err, quarantine.ErrRefused):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

type problemPage struct {
	frame
	Problem string
}

func (v *visit) fail(err error) {
	status := statusOf(err)
	if status == http.StatusInternalServerError && v.r.Context().Err() == nil {
		v.log.ErrorContext(v.r.Context(), "console: a page failed", "page", v.page, "error", err)
	}
	if status == http.StatusUnauthorized {
		err = v.askForToken(err)
	} else {
		err = v.renderStatus(status, "problem", problemPage{v.frame(http.StatusText(status)), err.Error()})
	}
	if err != nil {
		http.Error(v.w, http.StatusText(status), status)
	}
}

func size(n int) string { return humanize.IBytes(uint64(max(n, 0))) }

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// brief shows the start of some message data on one line.
func brief(most int, text string) string {
	for i := range text {
		if most--; most < 0 {
			return quarantine.Visible(text[:i]) + "…"
		}
	}
	return quarantine.Visible(text)
}

// value is brief for bytes, where nil and empty differ.
func value(most int, b []byte) string {
	switch {
	case b == nil:
		return "(none)"
	case len(b) == 0:
		return "(empty)"
	}
	return brief(most, string(b[:min(len(b), 4*most+1)]))
}

func position(m transport.Message) string {
	if !m.Positioned {
		return brief(80, m.Topic)
	}
	return fmt.Sprintf("%s/%d@%d", brief(80, m.Topic), m.Partition, m.Offset)
}
