package console_test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bezoar-go/bezoar/console"
	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/store/memstore"
)

var small = holdtest.Spec{Lines: 6, PerLine: 3}

func (r *rig) viewerRequests() []string {
	return []string{"GET ", "GET groups?name=billing", "GET records?name=billing", "GET audit?name=billing", "GET record?name=billing&id=" + r.head(0)}
}

func (r *rig) operatorRequests() []string {
	one := "?name=billing&id=" + r.head(0)
	return []string{
		"POST pause?name=billing", "POST resume?name=billing", "POST export" + one, "GET edit" + one, "POST edit" + one + "&body=x",
		"POST preview" + one + "&do=discard", "POST revise?job=x", "GET job?job=x", "POST confirm?job=x", "POST cancel?job=x",
	}
}

func TestNewRefusesUnsafeConfigs(t *testing.T) {
	st := memstore.New()
	for want, cfg := range map[string]console.Config{
		"Store is nil":                 {Token: operatorToken},
		"Token has 0 characters":       {Store: st},
		"Token has 6 characters":       {Store: st, Token: "secret" + strings.Repeat(" ", 20)},
		"ViewerToken has 5 characters": {Store: st, Token: operatorToken, ViewerToken: "short"},
		"must differ":                  {Store: st, Token: operatorToken, ViewerToken: operatorToken},
		"no Addresses":                 {Store: st, Token: operatorToken, Proxy: console.Proxy{UserHeader: "X-User"}},
		"anybody could claim":          {Store: st, Token: operatorToken, Proxy: console.Proxy{Addresses: []netip.Prefix{netip.MustParsePrefix("::/0")}}},
	} {
		if _, err := console.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestEveryPageNeedsAToken(t *testing.T) {
	r := newRig(t, small, console.Config{})
	for _, line := range append(r.viewerRequests(), r.operatorRequests()...) {
		w := r.serve(request(line), http.StatusUnauthorized)
		says(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
		says(t, w.Header().Get("Cache-Control"), "no-store")
		r.as("", line, http.StatusUnauthorized)
		r.as(operatorToken+"x", line, http.StatusUnauthorized)
		r.serve(request(line, "Cookie", "bezoar_session="+operatorToken), http.StatusUnauthorized)
	}
	if log := r.log(); len(log) != 0 {
		t.Errorf("something was done: %+v", log)
	}
}

func TestViewerLooksButChangesNothing(t *testing.T) {
	r := newRig(t, small, console.Config{})
	for _, line := range r.operatorRequests() {
		r.as(viewerToken, line, http.StatusForbidden)
	}
	for _, line := range r.viewerRequests() {
		if page := text(r.as(viewerToken, line, http.StatusOK).Body.String()); regexp.MustCompile("Replay|Discard|Export|Pause").MatchString(page) {
			t.Errorf("%s offers a viewer an action: %s", line, page)
		}
	}
	if log := r.log(); len(log) != 1 || log[0].Action != "inspect" || log[0].Actor != "viewer token" || log[0].Records[0] != r.head(0) {
		t.Errorf("audit log %+v, want the viewer's one inspection", log)
	}
}

func TestSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, small, console.Config{})
		w := r.serve(request("GET groups?name=billing&token="+viewerToken, "X-Forwarded-Proto", "https"), http.StatusSeeOther)
		if to := w.Header().Get("Location"); to != "./groups?name=billing" {
			t.Errorf("the link leads to %q", to)
		}
		c := must(http.ParseSetCookie(w.Header().Get("Set-Cookie")))
		if !c.HttpOnly || !c.Secure || c.SameSite != http.SameSiteLaxMode || strings.Contains(c.Value, viewerToken) {
			t.Errorf("cookie %v", c)
		}
		cookie := c.Name + "=" + c.Value
		r.serve(request("GET ", "Cookie", cookie), http.StatusOK)
		r.serve(request("POST pause?name=billing", "Cookie", cookie), http.StatusForbidden)
		r.serve(request("GET ", "Cookie", c.Name+"=9"+c.Value), http.StatusUnauthorized)
		if out := must(http.ParseSetCookie(r.serve(request("POST logout"), http.StatusSeeOther).Header().Get("Set-Cookie"))); out.Name != c.Name || out.MaxAge >= 0 {
			t.Errorf("signing out sets %v", out)
		}
		time.Sleep(12 * time.Hour)
		r.serve(request("GET ", "Cookie", cookie), http.StatusUnauthorized)

		if h := r.serve(request("GET ?token=wrong"), http.StatusSeeOther).Header(); h.Get("Set-Cookie") != "" || h.Get("Location") != "./" {
			t.Errorf("a wrong token gave %v", h)
		}
	})
}

func TestSignInFormLeadsOnlyToOurPages(t *testing.T) {
	r := newRig(t, small, console.Config{})
	says(t, r.serve(request("GET audit?name=billing"), http.StatusUnauthorized).Body.String(), `value="./audit?name=billing"`)
	says(t, text(r.serve(request("POST login?token=wrong"), http.StatusUnauthorized).Body.String()), "not this console's token")
	for next, want := range map[string]string{"./audit?name=billing": "./audit?name=billing", "//other.invalid/": "./", "https://other.invalid": "./", "../x": "./"} {
		w := r.serve(request("POST login?"+url.Values{"token": {operatorToken + "\r\n"}, "next": {next}}.Encode()), http.StatusSeeOther)
		if got := w.Header().Get("Location"); got != want {
			t.Errorf("next %q leads to %q, want %q", next, got, want)
		}
	}
}

func TestCrossOriginWritesAreRefused(t *testing.T) {
	r := newRig(t, small, console.Config{})
	for _, line := range append(r.operatorRequests(), "POST login?token="+operatorToken) {
		if strings.HasPrefix(line, "POST") {
			r.as(operatorToken, line, http.StatusForbidden, "Sec-Fetch-Site", "cross-site")
			r.as(operatorToken, line, http.StatusForbidden, "Sec-Fetch-Site", "same-site")
			r.as(operatorToken, line, http.StatusForbidden, "Origin", "http://other.invalid")
		}
	}
	r.as(operatorToken, "GET pause?name=billing", http.StatusNotFound)
	if log := r.log(); len(log) != 0 {
		t.Errorf("something was done: %+v", log)
	}
	r.as(operatorToken, "POST pause?name=billing", http.StatusSeeOther, "Sec-Fetch-Site", "same-origin")
}

func TestProxyIdentity(t *testing.T) {
	const proxy, other, user, groups = "127.0.0.1:1", "127.0.0.2:1", "X-Forwarded-User", "X-Forwarded-Groups"
	for name, c := range map[string]struct {
		from, token string
		headers     []string
		status      int
		actor       string
	}{
		"operator":              {proxy, operatorToken, []string{user, "u1", groups, "dev, on-call"}, 303, "u1"},
		"mapped address":        {"[::ffff:127.0.0.1]:1", operatorToken, []string{user, "u1", groups, "on-call"}, 303, "u1"},
		"another role":          {proxy, operatorToken, []string{user, "u1", groups, "not-on-call"}, 403, ""},
		"no role":               {proxy, operatorToken, []string{user, "u1"}, 403, ""},
		"no user":               {proxy, operatorToken, []string{groups, "on-call"}, 403, ""},
		"two users":             {proxy, operatorToken, []string{user, "u1", user, "u2", groups, "on-call"}, 403, ""},
		"no token":              {proxy, "", []string{user, "u1", groups, "on-call"}, 401, ""},
		"viewer's token":        {proxy, viewerToken, []string{user, "u1", groups, "on-call"}, 403, ""},
		"elsewhere, as viewer":  {other, viewerToken, []string{user, "u1", groups, "on-call", "X-Forwarded-For", "127.0.0.1"}, 403, ""},
		"elsewhere, with token": {other, operatorToken, []string{user, "u1", "X-Forwarded-For", "127.0.0.1"}, 303, "operator token"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, small, console.Config{Proxy: console.Proxy{Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}, OperatorRole: "on-call"}})
			req := request("POST pause?name=billing", append(c.headers, "Authorization", "Bearer "+c.token)...)
			req.RemoteAddr = c.from
			r.serve(req, c.status)
			var actor string
			for _, e := range r.log() {
				actor += e.Actor
			}
			if actor != c.actor {
				t.Errorf("audited as %q, want %q", actor, c.actor)
			}
		})
	}
}

func TestProxyUserOwnsInspectionsAndPreviews(t *testing.T) {
	r := newRig(t, small, console.Config{Proxy: console.Proxy{Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}, UserHeader: "U", RoleHeader: "R"}})
	r.as(operatorToken, "GET record?name=billing&id="+r.head(0), http.StatusOK, "U", "u1")
	to := r.as(operatorToken, "POST preview?name=billing&do=discard&scope=filter", http.StatusSeeOther, "U", "u1", "R", "operator").Header().Get("Location")
	r.as(operatorToken, "POST confirm?"+must(url.Parse(to)).RawQuery, http.StatusNotFound, "U", "u2", "R", "operator")
	if log := r.log(); len(log) != 1 || log[0].Actor != "u1" || log[0].Action != "inspect" {
		t.Errorf("audit log %+v, want one inspection by u1", log)
	}
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	r := newRig(t, small, console.Config{})
	mux := http.NewServeMux()
	mux.Handle("/ops/plain/", r.handler)
	mux.Handle("/ops/stripped/", http.StripPrefix("/ops/stripped", r.handler))
	mux.Handle("/ops/stripped", http.StripPrefix("/ops/stripped", r.handler))
	mux.Handle("/ops/slash/", http.StripPrefix("/ops/slash/", r.handler))
	server := httptest.NewServer(mux)
	defer server.Close()
	links := regexp.MustCompile(`(?:href|src)="([^"]*)"`)
	for _, prefix := range []string{"/ops/plain", "/ops/stripped", "/ops/slash"} {
		client := &http.Client{Jar: must(cookiejar.New(nil))}
		fetch := func(address string) (*url.URL, string) {
			reply, err := client.Get(address)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			if at := reply.Request.URL; reply.StatusCode != http.StatusOK || !strings.HasPrefix(at.Path, prefix+"/") || at.Query().Has("token") {
				t.Fatalf("%s: status %d at %s", address, reply.StatusCode, at)
			}
			return reply.Request.URL, string(must(io.ReadAll(reply.Body)))
		}
		at, page := fetch(server.URL + prefix + "?token=" + operatorToken)
		found := links.FindAllStringSubmatch(page, -1)
		if len(found) < 10 {
			t.Fatalf("only %d links in %s", len(found), page)
		}
		for _, m := range found {
			fetch(must(at.Parse(text(m[1]))).String())
		}
		if leaked := client.Jar.Cookies(must(url.Parse(server.URL + "/ops/other/"))); len(leaked) > 0 {
			t.Errorf("the session of %s is sent outside it", prefix)
		}
	}
}
