package relay

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/time/rate"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/handlers"
)

const (
	// drainLimit is the most of an answer that is read to save its connection.
	drainLimit = 256 << 10
	warnEvery  = 10 * time.Second
)

// HTTPConfig describes a service that takes messages by POST.
type HTTPConfig struct {
	URL string
	// Headers are "Name: value" lines for every request.
	Headers []string
	// Concurrency is how many connections are kept open.
	Concurrency int
	Logger      *slog.Logger
}

// HTTP posts messages to a service.
type HTTP struct {
	// request is copied for each message.
	request *http.Request
	// The transports are used without a client, so no redirect is followed and no
	// error quotes the URL. A fresh one's connections carry one request each.
	pooled, fresh *http.Transport
	// hasBroken is set once any connection has broken under a message.
	hasBroken atomic.Bool
	logger    *slog.Logger
	warnings  rate.Sometimes
}

// NewHTTP checks the config. It does not connect: the service may start later.
func NewHTTP(cfg HTTPConfig) (*HTTP, error) {
	target, err := url.Parse(strings.TrimSpace(cfg.URL))
	if err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" {
		// The URL can hold a password, and so is not quoted.
		return nil, errors.New("the service's URL is not like http://host:port/path or https://host/path")
	}
	request := &http.Request{Method: http.MethodPost, URL: target, Header: http.Header{}}
	for i, line := range cfg.Headers {
		name, value, ok := strings.Cut(line, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("HTTP header number %d is not like \"Name: value\"", i+1)
		}
		request.Header.Add(name, value)
	}
	if password, _ := target.User.Password(); target.User != nil {
		request.SetBasicAuth(target.User.Username(), password)
	}
	request.Host = request.Header.Get("Host")
	request.Header.Set("User-Agent", cmp.Or(request.Header.Get("User-Agent"), "bezoar"))

	// HTTP/1.1 and no proxy: a broken connection then speaks of one message.
	transport := func() *http.Transport {
		return &http.Transport{DialContext: new(net.Dialer).DialContext, TLSHandshakeTimeout: 10 * time.Second, DisableCompression: true}
	}
	h := &HTTP{request: request, pooled: transport(), fresh: transport(), logger: cfg.Logger, warnings: rate.Sometimes{Interval: warnEvery}}
	h.pooled.MaxIdleConnsPerHost, h.pooled.IdleConnTimeout = cfg.Concurrency, time.Minute
	h.fresh.DisableKeepAlives = true
	return h, nil
}

// Close drops the idle connections.
func (h *HTTP) Close() { h.pooled.CloseIdleConnections() }

// Handle is a [core.Handler].
func (h *HTTP) Handle(ctx context.Context, m *core.Message) error {
	return h.deliver(ctx, m, attemptNumber(ctx))
}

// deliver blames a message for a death only on a connection made for it. One
// that was kept alive also breaks when the service closes it as idle or
// restarts gracefully. Retries get a new connection, so a killer cannot hide.
func (h *HTTP) deliver(ctx context.Context, m *core.Message, attempt int) error {
	transport, wasUp := h.pooled, false
	if attempt > 1 {
		transport = h.fresh
		// Behind a port proxy a dead service and an outage look alike afterwards.
		wasUp = h.hasBroken.Load() && h.probe(ctx) == nil
	}
	var connected, kept atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) {
		connected.Store(true)
		kept.Store(c.Reused || c.WasIdle)
	}}
	resp, err := transport.RoundTrip(h.post(httptrace.WithClientTrace(ctx, trace), m, attempt))
	switch {
	case err == nil:
		defer resp.Body.Close()
		return h.answered(resp)
	case ctx.Err() != nil:
		return fmt.Errorf("the service has not answered: %w", ctx.Err())
	case !connected.Load():
		h.warn("cannot connect to the service; messages wait for it", "error", connectError(err))
		return core.Transient(fmt.Errorf("connect to the service: %w", err))
	}
	h.hasBroken.Store(true)
	if !kept.Load() && (wasUp || h.died(ctx)) {
		h.warn("the service died while it had a message")
		// The cause is a reset or an EOF by chance, and would split the group.
		return core.Crashed(errors.New("the service died while it had the message"))
	}
	h.warn("the service closed a connection without an HTTP answer; the message waits for it")
	return core.Transient(fmt.Errorf("the connection to the service broke: %w", err))
}

func (h *HTTP) post(ctx context.Context, m *core.Message, attempt int) *http.Request {
	req := h.request.WithContext(ctx)
	fields := describe(m, attempt)
	req.Header = make(http.Header, len(fields)+len(h.request.Header)+1)
	req.Header["Content-Type"] = []string{contentType(m)}
	for _, name := range [...]string{"traceparent", "tracestate"} {
		if value, ok := m.Header(name); ok && printable(value) {
			req.Header.Set(name, string(value))
		}
	}
	maps.Copy(req.Header, h.request.Header)
	for _, f := range fields {
		req.Header[f.header] = []string{f.value}
	}
	if len(m.Body) > 0 {
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(m.Body)), nil }
		req.Body, _ = req.GetBody()
		req.ContentLength = int64(len(m.Body))
	}
	return req
}

func contentType(m *core.Message) string {
	for _, list := range [...][]core.Header{m.Headers, m.Properties} {
		for _, h := range list {
			if (strings.EqualFold(h.Key, "content-type") || h.Key == "amqp.content_type") && printable(h.Value) {
				return string(h.Value)
			}
		}
	}
	return "application/json"
}

func printable(value []byte) bool {
	return len(value) > 0 && !bytes.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
}

func (h *HTTP) answered(resp *http.Response) error {
	err := handlers.CheckResponse(resp)
	_, _ = io.CopyN(io.Discard, resp.Body, drainLimit) // the status has decided
	if err != nil {
		if resp.StatusCode/100 == 3 {
			h.warn("the service redirects, which is never followed; give its final URL", "status", resp.StatusCode)
		} else {
			h.warn("the service refused a message", "status", resp.StatusCode)
		}
	}
	return err
}

func (h *HTTP) warn(message string, args ...any) {
	h.warnings.Do(func() { h.logger.Warn(message, append(args, "service", h.request.URL.Host)...) })
}

// connectError says why no connection was made. Nothing of the message has
// been sent by then, so the text cannot quote it.
func connectError(err error) string {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "it does not speak TLS; try http://"
	}
	return err.Error()
}
