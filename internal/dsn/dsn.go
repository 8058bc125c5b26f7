// Package dsn reads the drivers' URLs strictly, and keeps secrets out of the
// errors that it gives.
package dsn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// URL is a parsed URL. Its getters consume query keys and collect errors;
// Finish reports those, and any key that nobody asked for.
type URL struct {
	// Scheme is in lower case.
	Scheme string
	// Host may be a comma-separated list. It is empty for "scheme:path".
	Host string
	// Path is unescaped, and has no leading slash if the URL has a host part.
	Path string
	// User is the user name before the host, if any.
	User string

	password string
	query    map[string]string
	known    []string
	errs     []error
}

// Scheme returns the scheme of raw in lower case, or "" if it has none.
func Scheme(raw string) string {
	scheme, _, ok := strings.Cut(strings.TrimSpace(raw), ":")
	if !ok || strings.ContainsAny(scheme, "/@?") {
		return ""
	}
	return strings.ToLower(scheme)
}

// Parse reads raw, whose scheme must be one of schemes. It splits the URL
// itself because net/url refuses a list of hosts and quotes passwords in its
// errors.
func Parse(raw string, schemes ...string) (*URL, error) {
	u := &URL{Scheme: Scheme(raw), query: map[string]string{}}
	if !slices.Contains(schemes, u.Scheme) {
		return nil, fmt.Errorf("the URL must start with %s:", strings.Join(schemes, ": or ")) //nolint:staticcheck // the colon belongs to the scheme
	}
	bad := func(what string) (*URL, error) { return nil, fmt.Errorf("%s URL: %s", u.Scheme, what) }
	const escapeHint = "write @ / ? and % in a user name or password as %40 %2F %3F and %25"

	_, rest, _ := strings.Cut(strings.TrimSpace(raw), ":")
	path, query, _ := strings.Cut(rest, "?")
	if after, ok := strings.CutPrefix(path, "//"); ok {
		u.Host, path, _ = strings.Cut(after, "/")
		if strings.Contains(path, "@") || strings.Contains(u.Host, ":") && strings.Contains(query, "@") {
			// All that comes before that @ may be a password, which errors must not quote.
			return bad(escapeHint + ", and any @ after the host as %40")
		}
		if at := strings.LastIndex(u.Host, "@"); at >= 0 {
			user, password, _ := strings.Cut(u.Host[:at], ":")
			var errUser, errPassword error
			u.User, errUser = url.PathUnescape(user)
			u.password, errPassword = url.PathUnescape(password)
			if errUser != nil || errPassword != nil {
				return bad(escapeHint)
			}
			u.Host = u.Host[at+1:]
		}
		if !validPorts(u.Host) {
			return bad("a port must be a number from 1 to 65535")
		}
	}
	var err error
	if u.Path, err = url.PathUnescape(path); err != nil {
		return bad("the path has a % that starts no escape; write it as %25")
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return bad("the query has a stray % or ; (write them as %25 and %3B)")
	}
	for key, vs := range values {
		key = strings.ToLower(key)
		if _, seen := u.query[key]; seen || len(vs) > 1 {
			return bad(fmt.Sprintf("%q is given twice", key))
		}
		u.query[key] = vs[0]
	}
	return u, nil
}

func validPorts(hosts string) bool {
	for host := range strings.SplitSeq(hosts, ",") {
		if _, port, ok := strings.Cut(host[strings.LastIndex(host, "]")+1:], ":"); ok {
			if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
				return false
			}
		}
	}
	return true
}

// Errorf records a fault for Finish to report.
func (u *URL) Errorf(format string, args ...any) {
	u.errs = append(u.errs, fmt.Errorf(format, args...))
}

// String consumes a key, and returns def if it is absent or empty.
func (u *URL) String(key, def string) string {
	u.known = append(u.known, key)
	value := u.query[key]
	delete(u.query, key)
	if value == "" {
		return def
	}
	return value
}

func parsed[T any](u *URL, key string, def T, want string, parse func(string) (T, bool)) T {
	text := u.String(key, "")
	if text == "" {
		return def
	}
	value, ok := parse(text)
	if !ok {
		u.Errorf("%s=%q: want %s", key, text, want)
		return def
	}
	return value
}

// Bool consumes a key that is true or false.
func (u *URL) Bool(key string, def bool) bool {
	return parsed(u, key, def, "true or false", func(s string) (bool, bool) {
		b, err := strconv.ParseBool(strings.ToLower(s))
		return b, err == nil
	})
}

// Int consumes a key that is a whole number from lo to hi.
func (u *URL) Int(key string, def, lo, hi int) int {
	return parsed(u, key, def, fmt.Sprintf("a whole number from %d to %d", lo, hi), func(s string) (int, bool) {
		n, err := strconv.Atoi(s)
		return n, err == nil && lo <= n && n <= hi
	})
}

// Duration consumes a key that is a positive duration.
func (u *URL) Duration(key string, def time.Duration) time.Duration {
	return parsed(u, key, def, "a duration such as 30s", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(strings.ToLower(s))
		return d, err == nil && d > 0
	})
}

// Choice consumes a key that is one of choices, in any letter case. The first
// is the default.
func (u *URL) Choice(key string, choices ...string) string {
	named := slices.DeleteFunc(slices.Clone(choices), func(c string) bool { return c == "" })
	return parsed(u, key, choices[0], "one of "+strings.Join(named, ", "), func(s string) (string, bool) {
		i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, s) })
		return choices[max(i, 0)], i >= 0
	})
}

// Secret consumes name_file and name_env, and returns the contents of that
// file, less its final line break, or of that variable.
func (u *URL) Secret(name string) string {
	file, variable := u.String(name+"_file", ""), u.String(name+"_env", "")
	switch {
	case file != "" && variable != "":
		u.Errorf("give %[1]s_file or %[1]s_env, not both", name)
	case file != "":
		data, err := os.ReadFile(file)
		if err != nil {
			u.Errorf("%s_file: %w", name, err)
		}
		return strings.TrimRight(strings.TrimPrefix(string(data), "\ufeff"), "\r\n")
	case variable != "":
		value := os.Getenv(variable)
		if value == "" {
			u.Errorf("%s_env: the variable that it names is not set", name)
		}
		return value
	}
	return ""
}

// Password is the one from password_file or password_env, or else the one
// before the host.
func (u *URL) Password() string {
	if secret := u.Secret("password"); secret != "" {
		return secret
	}
	return u.password
}

// TLS consumes tls_ca, tls_cert, tls_key and tls_server_name. It returns nil
// unless on is set or one of them is given.
func (u *URL) TLS(on bool) *tls.Config {
	ca, cert, key := u.String("tls_ca", ""), u.String("tls_cert", ""), u.String("tls_key", "")
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: u.String("tls_server_name", "")}
	if !on && ca+cert+key+config.ServerName == "" {
		return nil
	}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(ca); err != nil {
			u.Errorf("tls_ca: %w", err)
		} else if !config.RootCAs.AppendCertsFromPEM(pem) {
			u.Errorf("tls_ca: %s holds no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			u.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

// Finish returns the faults that the getters found, and refuses unknown keys.
func (u *URL) Finish() error {
	for _, key := range slices.Sorted(maps.Keys(u.query)) {
		u.Errorf("unknown key %q; the keys are %s", key, strings.Join(slices.Compact(slices.Sorted(slices.Values(u.known))), ", "))
	}
	if len(u.errs) == 0 {
		return nil
	}
	return fmt.Errorf("%s URL: %w", u.Scheme, errors.Join(u.errs...))
}
