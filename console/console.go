// Package console is the web console for every consumer name in a store: an
// http.Handler that works under any path prefix.
//
//	h, err := console.New(console.Config{Store: st, Token: token})
//	defer h.Close()
//	mux.Handle("/ops/bezoar/", h)
//
// It reads requests and draws pages. The operations are those of
// [quarantine.Admin], which the bezoar command uses too.
package console

import (
	"cmp"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store"
)

// maxForm leaves room for the largest payload that can be edited, URL-encoded.
const maxForm = 8 * maxEdit

// Config describes a console. Store and Token are needed.
type Config struct {
	// Store is read and changed, but not closed.
	Store store.Store
	// Token admits an operator, who can do everything. It has at least 16
	// characters, and should be random. The link "?token=TOKEN" signs in.
	Token string
	// ViewerToken, if set, admits a viewer, who can look at everything, payloads
	// included, but can change and export nothing.
	ViewerToken string
	// Proxy, if it has Addresses, names the user and can narrow the token's role.
	Proxy Proxy
	// Logger hears of failures of the store. Default slog.Default().
	Logger *slog.Logger
}

// Handler serves the console.
type Handler struct {
	store   store.Store
	log     *slog.Logger
	gate    *gate
	origins *http.CrossOriginProtection
	keys    keySealer
	pages   map[string]*template.Template
	routes  map[string]route
	jobs    *jobs
}

type access int

const (
	anybody access = iota
	viewers
	operators
)

type route struct {
	access access
	serve  func(*visit) error
}

// New checks cfg and returns a console. It does no I/O.
func New(cfg Config) (*Handler, error) {
	if cfg.Store == nil {
		return nil, errors.New("console: Store is nil")
	}
	h := &Handler{store: cfg.Store, log: cmp.Or(cfg.Logger, slog.Default()), origins: http.NewCrossOriginProtection()}
	var err error
	if h.gate, err = newGate(cfg); err != nil {
		return nil, err
	}
	if h.keys, err = newKeySealer(cfg.Token); err != nil {
		return nil, err
	}
	if h.pages, err = parsePages(); err != nil {
		return nil, err
	}
	h.jobs = new(jobs)
	// Every page is one path segment and every link is relative, so the console
	// need not know its prefix, or whether a proxy has rewritten it.
	h.routes = map[string]route{
		"GET console.css": {anybody, (*visit).asset},
		"GET console.js":  {anybody, (*visit).asset},
		"GET icon.svg":    {anybody, (*visit).asset},
		"POST login":      {anybody, (*visit).login},
		"POST logout":     {anybody, (*visit).logout},

		"GET ":        {viewers, (*visit).overview},
		"GET groups":  {viewers, (*visit).groups},
		"GET records": {viewers, (*visit).records},
		"POST find":   {viewers, (*visit).find},
		"GET record":  {viewers, (*visit).record},
		"GET audit":   {viewers, (*visit).audit},

		"POST pause":   {operators, (*visit).pause},
		"POST resume":  {operators, (*visit).resume},
		"POST export":  {operators, (*visit).export},
		"GET edit":     {operators, (*visit).editForm},
		"POST edit":    {operators, (*visit).previewEdit},
		"POST preview": {operators, (*visit).preview},
		"POST revise":  {operators, (*visit).revise},
		"GET job":      {operators, (*visit).showJob},
		"POST confirm": {operators, (*visit).confirm},
		"POST cancel":  {operators, (*visit).cancel},
	}
	return h, nil
}

// Close cancels the replays and discards that are in progress, and waits for
// them. What they have not reached stays as it was.
func (h *Handler) Close() { h.jobs.close() }

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "+
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	// Under no-referrer a browser would send our own forms with "Origin: null".
	header.Set("Referrer-Policy", "same-origin")

	// ParseForm writes to the request, which is not ours to change.
	v := &visit{Handler: h, w: w, r: r.WithContext(r.Context())}
	_, v.page = path.Split(r.URL.Path)
	if err := v.dispatch(); err != nil {
		v.fail(err)
	}
}

// visit is one request.
type visit struct {
	*Handler
	w    http.ResponseWriter
	r    *http.Request
	page string
	form url.Values
	who  identity
	// name is the consumer that the page is about, once that is known to exist.
	name string
}

func (v *visit) dispatch() error {
	if v.origins.Check(v.r) != nil {
		return refuse(http.StatusForbidden, "The request came from another site's page, so nothing was done.")
	}
	// The prefix without its slash: relative links would miss the console.
	if outer, _, _ := strings.Cut(v.r.RequestURI, "?"); v.r.URL.Path == "" && outer != "" && !strings.HasSuffix(outer, "/") {
		return v.redirect(path.Base(outer)+"/", v.r.URL.Query())
	}
	method := v.r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	route, known := v.routes[method+" "+v.page]
	if !known {
		return refuse(http.StatusNotFound, "The console has no such page.")
	}
	if err := v.readForm(); err != nil {
		return err
	}
	if route.access == anybody {
		return route.serve(v)
	}
	if method == http.MethodGet && v.form.Has("token") {
		return v.loginByLink()
	}
	var err error
	if v.who, err = v.gate.identify(v.r); err != nil {
		return err
	}
	if route.access == operators && !v.who.Operator {
		return refuse(http.StatusForbidden, "You are a viewer, and this needs an operator.")
	}
	return route.serve(v)
}

func (v *visit) readForm() error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxForm)
	err := v.r.ParseForm()
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return refuse(http.StatusRequestEntityTooLarge, "The form is larger than the limit of %s.", size(maxForm))
	}
	if err != nil {
		return refuse(http.StatusBadRequest, "The request's fields are not URL-encoded properly.")
	}
	v.form = v.r.Form
	return nil
}

// redirect keeps the location relative, which http.Redirect would not.
func (v *visit) redirect(page string, query url.Values) error {
	v.w.Header().Set("Location", link(page, query))
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

func link(page string, query url.Values) string {
	return strings.TrimSuffix("./"+page+"?"+query.Encode(), "?")
}

func (v *visit) admin() *quarantine.Admin { return quarantine.NewAdmin(v.store, v.who.Name) }
