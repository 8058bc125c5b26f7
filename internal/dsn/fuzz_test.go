package dsn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/internal/dsn"
)

// parseAll uses no getter that opens a file.
func parseAll(raw string) (*dsn.URL, error) {
	u, err := dsn.Parse(raw, "amqp")
	if err != nil {
		return nil, err
	}
	u.String("queue", "")
	u.Bool("b", false)
	u.Int("i", 0, 0, 9)
	u.Duration("d", 0)
	u.Choice("c", "x", "y")
	return u, u.Finish()
}

func FuzzParse(f *testing.F) {
	f.Add("amqp://u:p@[::1]:1,h:2/v%2F?b=TRUE&i=3&d=1s&c=Y")
	f.Add("AMQP:path?a=1&A=2")
	f.Fuzz(func(t *testing.T, raw string) {
		if u, err := parseAll(raw); err == nil && u.Scheme != "amqp" {
			t.Errorf("%q has the scheme %q", raw, u.Scheme)
		}
	})
}

// A password is typed as it is, with nothing escaped. It must reach neither an
// error nor the parts that drivers quote in theirs.
func FuzzPasswordStaysSecret(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"/", "%"}, {"1?", ""}, {"1?i=", "&"}, {"@", "/"}, {"@", "?"}, {"@h?", "="}, {"1/?", ""}, {"@h/", ""}, {"1?queue=", "&"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		raw := "amqp://user:" + before + secret + after + "@host:5672/vhost?queue=q"
		u, err := parseAll(raw)
		shown := fmt.Sprint(err)
		if u != nil {
			shown += u.Host + u.Path + u.User
		}
		if strings.Contains(strings.ToLower(shown), secret) {
			t.Errorf("%q shows its password in %q", raw, shown)
		}
	})
}
