package console

import (
	"net/http"
	"net/url"
	"strings"
	"time"
)

// loginByLink trades the token in a URL for a session, and takes it out of the
// address bar.
func (v *visit) loginByLink() error {
	token := v.form.Get("token")
	v.form.Del("token")
	// A wrong token leaves the URL too: it may be right for another console.
	_ = v.gate.signIn(v.w, v.r, token)
	return v.redirect(v.page, v.form)
}

func (v *visit) login() error {
	if err := v.gate.signIn(v.w, v.r, v.r.PostForm.Get("token")); err != nil {
		return err
	}
	page, query, _ := strings.Cut(strings.TrimPrefix(v.form.Get("next"), "./"), "?")
	values, err := url.ParseQuery(query)
	if _, ours := v.routes["GET "+page]; !ours || err != nil {
		return v.redirect("", nil)
	}
	return v.redirect(page, values)
}

func (v *visit) logout() error {
	http.SetCookie(v.w, sessionCookie(v.r, "", -time.Second))
	return v.redirect("", nil)
}

type loginPage struct {
	frame
	// Next is the page that was asked for.
	Next    string
	Problem string
}

func (v *visit) askForToken(why error) error {
	p := loginPage{frame: v.frame("Sign in")}
	switch {
	case v.page == "login":
		p.Next, p.Problem = v.form.Get("next"), why.Error()
	case v.r.Method == http.MethodGet:
		p.Next = link(v.page, v.form)
	}
	v.w.Header().Set("WWW-Authenticate", `Bearer realm="bezoar"`)
	return v.renderStatus(http.StatusUnauthorized, "login", p)
}
