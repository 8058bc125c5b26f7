package dsn_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bezoar-go/bezoar/internal/dsn"
)

// read consumes one key of each kind.
func read(raw string) (string, error) {
	u, err := dsn.Parse(raw, "x")
	if err != nil {
		return "", err
	}
	got := fmt.Sprintf("%s|%s|%s|%s|%v %v %v %v %v", u.User, u.Password(), u.Host, u.Path,
		u.Bool("b", false), u.Int("n", 1, 1, 9), u.Duration("d", 0), u.Choice("c", "one", "two"), u.TLS(false) != nil)
	return got, u.Finish()
}

func TestGoodURLs(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SECRET", "from env")
	if err := os.WriteFile("secret", []byte("\ufefffrom file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for raw, want := range map[string]string{
		" X://u:p%40@a:1,[::1]:2/d%20b?B=TRUE&n=9&d=2S&c=Two\r\n": "u|p@|a:1,[::1]:2|d b|true 9 2s two false",
		"x:/a/b?password_file=secret":                             "|from file||/a/b|false 1 0s one false",
		"x://:p@h?password_env=SECRET&tls_server_name=h":          "|from env|h||false 1 0s one true",
	} {
		if got, err := read(raw); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", raw, got, err, want)
		}
	}
}

func TestBadURLsNameTheCauseAndNoSecret(t *testing.T) {
	for raw, want := range map[string]string{
		"y://u:hunter2@h":                      "must start with x:",
		"x://u:hunter2/a@h":                    "%2F",
		"x://u:hunter2?a@h":                    "%3F",
		"x://u:hunter2%@h":                     "%25",
		"x://u:hunter2":                        "port",
		"x://h?pasword=hunter2":                `unknown key "pasword"`,
		"x://h?password_env=hunter2":           "not set",
		"x://h?password_env=a&password_file=b": "not both",
		"x://h?n=1&N=2":                        "twice",
		"x://h?n=10":                           "from 1 to 9",
		"x://h?b=maybe":                        "true or false",
		"x://h?d=5":                            "such as 30s",
		"x://h?c=three":                        "one of one, two",
		"x://h?tls_ca=dsn.go":                  "no PEM certificate",
	} {
		if _, err := read(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q and no secret", raw, err, want)
		}
	}
}
