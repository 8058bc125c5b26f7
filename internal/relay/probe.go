package relay

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/bezoar-go/bezoar/internal/wait"
)

const (
	probes       = 3
	probeGap     = 50 * time.Millisecond
	probeTimeout = time.Second
)

// probe returns nil if the service gives any HTTP answer to a request that
// delivers nothing.
func (h *HTTP) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req := h.request.WithContext(ctx)
	req.Method = http.MethodOptions
	resp, err := h.fresh.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// died judges a new connection that broke under a message. If the port now
// refuses, the service has died; if it answers, it or one of its workers has
// been restarted. If every probe is accepted and broken too, something in
// front of the service is up and the service is not: that is an outage.
func (h *HTTP) died(ctx context.Context) bool {
	for i := range probes {
		if !wait.Sleep(ctx, time.Duration(i)*probeGap) {
			return false
		}
		err := h.probe(ctx)
		if op, ok := errors.AsType[*net.OpError](err); err == nil || ok && op.Op == "dial" && !op.Timeout() && ctx.Err() == nil {
			return true
		}
	}
	return false
}
