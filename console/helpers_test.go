package console_test

import (
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/console"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	operatorToken = "operator-token-for-tests"
	viewerToken   = "viewer-token-for-tests"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a console over a store in which "billing" holds messages.
type rig struct {
	t       *testing.T
	handler *console.Handler
	book    *park.Book
	billing *quarantine.Consumer
}

func newRig(t *testing.T, spec holdtest.Spec, cfg console.Config) *rig {
	if cfg.Store == nil {
		cfg.Store = memstore.New()
	}
	cfg.Token, cfg.ViewerToken, cfg.Logger = operatorToken, viewerToken, slog.New(slog.DiscardHandler)
	r := &rig{t: t, handler: must(console.New(cfg)), book: must(holdtest.Fill(t.Context(), cfg.Store, "billing", spec))}
	r.billing = must(quarantine.NewAdmin(cfg.Store, "test").Open(t.Context(), "billing"))
	t.Cleanup(r.handler.Close)
	return r
}

// hold adds messages to a key's line, and returns the ID of its head.
func (r *rig) hold(key, errorText string, ms ...transport.Message) (id string) {
	cause := holdtest.Cause(0)
	cause.Text = errorText
	if err := r.book.Update(r.t.Context(), func(tx *park.Tx) error {
		id = holdtest.Hold(tx, park.Key{Value: key}, cause, ms...).HeadID()
		return nil
	}); err != nil {
		r.t.Fatal(err)
	}
	return id
}

func (r *rig) head(line int) string {
	return must(r.book.Lines(r.t.Context(), r.book.LineID(park.Key{Value: holdtest.Key(line)})))[0].HeadID()
}

func (r *rig) totals() park.Totals { return must(r.book.Totals(r.t.Context())) }

func (r *rig) log() []quarantine.AuditEntry {
	return must(r.billing.Audit(r.t.Context(), "", 1000)).Entries
}

// request makes "GET page?query" or "POST page?form", with pairs of headers.
func request(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(method, "/"+strings.TrimPrefix(target, "./"), nil)
	if method == http.MethodPost {
		page, form, _ := strings.Cut(target, "?")
		req = httptest.NewRequest(method, "/"+page, strings.NewReader(form))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	req.RemoteAddr = "127.0.0.1:40000"
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	return req
}

func (r *rig) serve(req *http.Request, status int) *httptest.ResponseRecorder {
	r.t.Helper()
	w := httptest.NewRecorder()
	if r.handler.ServeHTTP(w, req); w.Code != status {
		r.t.Fatalf("%s %s: status %d, want %d: %s", req.Method, req.URL, w.Code, status, text(w.Body.String()))
	}
	return w
}

func (r *rig) as(token, line string, status int, headers ...string) *httptest.ResponseRecorder {
	r.t.Helper()
	return r.serve(request(line, append(headers, "Authorization", "Bearer "+token)...), status)
}

func (r *rig) get(target string) string {
	r.t.Helper()
	return r.as(operatorToken, "GET "+target, http.StatusOK).Body.String()
}

// post returns where the form leads.
func (r *rig) post(target string) string {
	r.t.Helper()
	return r.as(operatorToken, "POST "+target, http.StatusSeeOther).Header().Get("Location")
}

// await returns the text of a job's page once that is in the phase.
func (r *rig) await(job, phase string) (page string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the job to be "+phase, func() bool {
		page = r.get("job?job=" + job)
		return strings.Contains(page, `data-phase="`+phase+`"`)
	})
	return text(page)
}

// preview posts a form that starts a job, and returns its ID and its preview.
func (r *rig) preview(target string) (job, page string) {
	r.t.Helper()
	job = must(url.Parse(r.post(target))).Query().Get("job")
	return job, r.await(job, "previewed")
}

func (r *rig) confirm(job string) string {
	r.t.Helper()
	r.post("confirm?job=" + job)
	return r.await(job, "finished")
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is what a page says, on one line.
func text(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(page, " "))), " ")
}

func says(t *testing.T, page string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(page, want) {
			t.Fatalf("the page lacks %q:\n%s", want, page)
		}
	}
}
