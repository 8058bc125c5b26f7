package console

import (
	"mime"
	"net/http"
	"net/url"

	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	pageSize = 50
	linePage = 20
	// mostShown is the most bytes of a payload on a page, and mostHeaders the
	// most headers. An export has the rest.
	mostShown   = 256 << 10
	mostHeaders = 200
)

type recordsPage struct {
	frame
	Search  url.Values
	Filter  quarantine.Filter
	Key     string
	Records []*quarantine.Record
	// Next is the next page's link.
	Next string
}

func (v *visit) records() error {
	c, err := v.open()
	if err != nil {
		return err
	}
	f, err := v.filter()
	if err != nil {
		return err
	}
	page, err := c.List(v.r.Context(), f, v.form.Get("cursor"), pageSize)
	if err != nil {
		return err
	}
	p := recordsPage{frame: v.frame("Records"), Search: v.search(), Filter: f, Key: string(f.Key), Records: page.Records}
	if page.Next != "" {
		next := v.search()
		next.Set("cursor", page.Next)
		p.Next = link("records", next)
	}
	return v.render("records", p)
}

type recordPage struct {
	frame
	Record    *quarantine.Record
	Views     []quarantine.View
	Body      quarantine.Rendered
	Original  *quarantine.Rendered
	Headers   []transport.Header
	Omitted   int64
	Followers *quarantine.Page
}

// IsHead reports whether the record can be replayed or discarded by itself.
func (p recordPage) IsHead() bool { return p.Record.Seq == p.Record.Line.Head }

// Behind is the number of messages behind the line's head.
func (p recordPage) Behind() int64 { return p.Record.Line.Len - 1 }

// inspect reads the record that the request names, which is audited.
func (v *visit) inspect() (*quarantine.Consumer, *quarantine.Record, error) {
	c, err := v.open()
	if err != nil {
		return nil, nil, err
	}
	detail, err := c.Show(v.r.Context(), v.form.Get("id"))
	return c, detail.Record, err
}

func (v *visit) record() error {
	view, err := quarantine.ParseView(v.form.Get("view"))
	if err != nil {
		return err
	}
	c, r, err := v.inspect()
	if err != nil {
		return err
	}
	p := recordPage{
		frame: v.frame("Record " + r.ID), Record: r, Body: quarantine.Render(r.Message.Body, view, mostShown),
		Views: []quarantine.View{quarantine.ViewJSON, quarantine.ViewText, quarantine.ViewHex},
	}
	if r.Original != nil {
		p.Original = new(quarantine.Render(r.Original.Body, view, mostShown))
	}
	for _, list := range [][]transport.Header{r.Message.Headers, r.Message.Properties} {
		shown := min(len(list), mostHeaders)
		p.Headers, p.Omitted = append(p.Headers, list[:shown]...), p.Omitted+int64(len(list)-shown)
	}
	if p.Followers, err = c.Followers(v.r.Context(), r.ID, v.form.Get("cursor"), linePage); err != nil {
		return err
	}
	return v.render("record", p)
}

func (v *visit) export() error {
	c, err := v.open()
	if err != nil {
		return err
	}
	sel, err := v.selection()
	if err != nil {
		return err
	}
	started := false
	_, err = c.Export(v.r.Context(), sel, func(r *quarantine.Record) error {
		if !started {
			started = true
			v.w.Header().Set("Content-Type", "application/x-ndjson")
			v.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": c.Name() + ".jsonl"}))
		}
		return msgfile.Write(v.w, &r.Message, r.ID)
	})
	switch {
	case started && err != nil:
		v.log.ErrorContext(v.r.Context(), "console: an export broke off", "consumer", c.Name(), "error", err)
		// This breaks the connection, so that half a file does not pass for all of it.
		panic(http.ErrAbortHandler)
	case !started && err == nil:
		return refuse(http.StatusNotFound, "No record matches, so there is nothing to export.")
	}
	return err
}
