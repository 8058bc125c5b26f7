package alert

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/bezoar-go/bezoar/failure"
)

// maxRetryAfter is the longest wait, in seconds, that a receiver can ask for.
const maxRetryAfter = 300

// poster posts alerts as JSON. Its URL is a secret, and a reply can echo
// secrets, so its errors quote neither.
type poster[Body any] struct {
	name   string
	url    string
	client *http.Client
	body   func(Alert) Body
}

func newPoster[Body any](name, address string, body func(Alert) Body) (Output, error) {
	address = strings.TrimSpace(address)
	if u, err := url.Parse(address); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%s: want a URL that starts with https:// or http:// and a host", name)
	}
	// A followed redirect turns the POST into a GET, which succeeds and tells nobody.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &poster[Body]{name, address, client, body}, nil
}

// String keeps the URL out of a printed Config.
func (p *poster[Body]) String() string { return p.name }

func (p *poster[Body]) Send(ctx context.Context, a Alert) error {
	body, err := json.Marshal(p.body(a))
	if err != nil {
		return fmt.Errorf("%s: %w: %w", p.name, ErrRejected, err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("%s: %w: the URL is not usable", p.name, ErrRejected)
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := p.client.Do(req)
	if err != nil {
		return fmt.Errorf("%s: %s", p.name, describe(err))
	}
	defer resp.Body.Close()

	code := resp.StatusCode
	switch {
	case code/100 == 2:
		return nil
	case code < 500 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests:
		return fmt.Errorf("%s: %w with HTTP %d %s; check its URL and key", p.name, ErrRejected, code, http.StatusText(code))
	}
	err = fmt.Errorf("%s: HTTP %d %s", p.name, code, http.StatusText(code))
	if seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")); seconds > 0 {
		return backoff.RetryAfter(time.Duration(min(seconds, maxRetryAfter))*time.Second, err)
	}
	return err
}

func describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the host's name does not resolve"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the host's certificate is not trusted"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no reply in time"
	}
	return "the request failed with " + failure.TypeOf(err)
}
