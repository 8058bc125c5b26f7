package console

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	minTokenLen = 16
	maxUserLen  = 200
	sessionLife = 12 * time.Hour
)

// Proxy describes a reverse proxy that has authenticated the user. It must
// replace, not add to, the headers named here.
type Proxy struct {
	// Addresses are where the proxy connects from. Anybody else's headers are
	// ignored.
	Addresses []netip.Prefix
	// UserHeader names the user in the audit log. Default: X-Forwarded-User.
	UserHeader string
	// RoleHeader lists the user's roles or groups, with commas between them.
	// Default: X-Forwarded-Groups.
	RoleHeader string
	// OperatorRole is the entry of RoleHeader that makes an operator; everybody
	// else is a viewer. Default: operator.
	OperatorRole string
}

// identity is who a request acts as.
type identity struct {
	Name     string
	Operator bool
	// Session: the browser signed in, and so it can sign out.
	Session bool
}

// credential is a token, of which only the hash is kept.
type credential struct {
	hash [sha256.Size]byte
	who  identity
}

// gate decides who a request comes from. It keeps no state, so every replica
// that has the same tokens accepts the same sessions.
type gate struct {
	credentials []credential
	proxy       Proxy
}

func newGate(cfg Config) (*gate, error) {
	g := &gate{proxy: cfg.Proxy}
	if err := g.add("Token", cfg.Token, identity{Name: "operator token", Operator: true}); err != nil {
		return nil, err
	}
	if cfg.ViewerToken != "" {
		if err := g.add("ViewerToken", cfg.ViewerToken, identity{Name: "viewer token"}); err != nil {
			return nil, err
		}
	}
	return g, g.proxy.complete()
}

func (g *gate) add(field, token string, who identity) error {
	if n := len(strings.TrimSpace(token)); n < minTokenLen {
		return fmt.Errorf("console: %s has %d characters; want at least %d, such as crypto/rand.Text returns", field, n, minTokenLen)
	}
	if _, taken := g.byToken(token); taken {
		return fmt.Errorf("console: %s must differ from Token", field)
	}
	g.credentials = append(g.credentials, credential{hashToken(token), who})
	return nil
}

func (p *Proxy) complete() error {
	if len(p.Addresses) == 0 && p.UserHeader+p.RoleHeader+p.OperatorRole != "" {
		return fmt.Errorf("console: Proxy names headers or a role, but no Addresses to take them from")
	}
	for _, a := range p.Addresses {
		if !a.IsValid() || a.Bits() == 0 {
			return fmt.Errorf("console: proxy address %v: want the proxy's own address or network, or anybody could claim any name", a)
		}
	}
	p.UserHeader = cmp.Or(p.UserHeader, "X-Forwarded-User")
	p.RoleHeader = cmp.Or(p.RoleHeader, "X-Forwarded-Groups")
	p.OperatorRole = cmp.Or(p.OperatorRole, "operator")
	return nil
}

// hashToken makes comparisons take the same time whatever the length. The
// spaces that a file or a paste adds do not count.
func hashToken(token string) [sha256.Size]byte {
	return sha256.Sum256([]byte(strings.TrimSpace(token)))
}

func (g *gate) byToken(token string) (found credential, ok bool) {
	hash := hashToken(token)
	for _, c := range g.credentials {
		if subtle.ConstantTimeCompare(hash[:], c.hash[:]) == 1 {
			found, ok = c, true
		}
	}
	return found, ok
}

// session is a cookie's value: its expiry, signed with the token. The token
// cannot be had from it, and changing the token ends every session.
func (c credential) session(expiry int64) string {
	stamp := strconv.FormatInt(expiry, 10)
	mac := hmac.New(sha256.New, c.hash[:])
	mac.Write([]byte("bezoar console session " + stamp))
	return stamp + "." + hex.EncodeToString(mac.Sum(nil))
}

func (g *gate) bySession(value string) (credential, bool) {
	stamp, _, _ := strings.Cut(value, ".")
	expiry, err := strconv.ParseInt(stamp, 10, 64)
	if err != nil || time.Now().Unix() >= expiry {
		return credential{}, false
	}
	for _, c := range g.credentials {
		if hmac.Equal([]byte(value), []byte(c.session(expiry))) {
			return c, true
		}
	}
	return credential{}, false
}

// sessionCookie has no Path, so that the browser confines it to the prefix
// under which it sees the console. Browsers share cookies between a host's
// ports, so the port is in the name.
func sessionCookie(r *http.Request, value string, life time.Duration) *http.Cookie {
	_, port, _ := net.SplitHostPort(r.Host)
	return &http.Cookie{
		Name: "bezoar_session" + port, Value: value, MaxAge: int(life / time.Second),
		HttpOnly: true, SameSite: http.SameSiteLaxMode,
		// A false claim of HTTPS only locks out the one who makes it.
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	}
}

var errSignIn = refuse(http.StatusUnauthorized, "Sign in with the console's token.")

// signIn trades a token for a session.
func (g *gate) signIn(w http.ResponseWriter, r *http.Request, token string) error {
	c, ok := g.byToken(token)
	if !ok {
		return refuse(http.StatusUnauthorized, "That is not this console's token.")
	}
	http.SetCookie(w, sessionCookie(r, c.session(time.Now().Add(sessionLife).Unix()), sessionLife))
	return nil
}

// identify needs a token or its session even from the proxy, whose address
// other programs on its host share. The proxy can narrow the token's role, but
// not widen it.
func (g *gate) identify(r *http.Request) (identity, error) {
	who, ok := g.holder(r)
	if !ok {
		return identity{}, errSignIn
	}
	if !g.proxy.sent(r) {
		return who, nil
	}
	users := r.Header.Values(g.proxy.UserHeader)
	if len(users) != 1 || !isUserName(users[0]) {
		return identity{}, refuse(http.StatusForbidden, "The proxy must name exactly one user in %s, in at most %d bytes of text.", g.proxy.UserHeader, maxUserLen)
	}
	who.Name = users[0]
	who.Operator = who.Operator && g.proxy.namesOperator(r)
	return who, nil
}

func (g *gate) holder(r *http.Request) (identity, bool) {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		if c, ok := g.byToken(token); ok {
			return c.who, true
		}
	}
	for _, cookie := range r.CookiesNamed(sessionCookie(r, "", 0).Name) {
		if c, ok := g.bySession(cookie.Value); ok {
			c.who.Session = true
			return c.who, true
		}
	}
	return identity{}, false
}

func (p *Proxy) sent(r *http.Request) bool {
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && slices.ContainsFunc(p.Addresses, func(a netip.Prefix) bool {
		return a.Contains(peer.Addr().Unmap().WithZone(""))
	})
}

func (p *Proxy) namesOperator(r *http.Request) bool {
	roles := strings.Split(strings.Join(r.Header.Values(p.RoleHeader), ","), ",")
	return slices.ContainsFunc(roles, func(role string) bool { return strings.TrimSpace(role) == p.OperatorRole })
}

func isUserName(s string) bool {
	return strings.TrimSpace(s) != "" && len(s) <= maxUserLen && utf8.ValidString(s) &&
		!strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}
