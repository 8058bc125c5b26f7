package rabbitmq

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/bezoar-go/bezoar/internal/testenv"
)

func TestBadURLs(t *testing.T) {
	base := fmt.Sprintf("amqp://user:s3cret@127.0.0.1:%d/", testenv.FreePort(t))
	for query, want := range map[string]string{
		"":                           "no queue is named",
		"?queue=q":                   "connect to 127.0.0.1",
		"?queue=q&prefech=1":         "unknown key",
		"?queue=q&prefetch=2001":     "1 to 2000",
		"?queue=q&delivery_limit=0":  "raise its limit",
		"?queue=q&lease=1ms":         "at least",
		"?queue=q&tls_server_name=x": "amqps://",
	} {
		_, err := OpenSource(patient(t), base+query)
		mentions(t, err, want)
	}
	for _, query := range []string{"", "?queue=q&exchange=e", "?queue=q&routing_key=r"} {
		_, err := OpenSink(patient(t), base+query)
		mentions(t, err, "either a queue")
	}
}

func TestOpenNamesWhatTheBrokerRefused(t *testing.T) {
	t.Parallel()
	u, err := url.Parse(testenv.RabbitMQ(t))
	must(t, err)
	u.RawQuery = "queue=" + testenv.Name(t)
	_, err = OpenSource(patient(t), u.String())
	mentions(t, err, "no queue")
	u.Path = "/" + testenv.Name(t)
	_, err = OpenSource(patient(t), u.String())
	mentions(t, err, "vhost")
	u.User = url.UserPassword(u.User.Username(), "s3cret")
	_, err = OpenSink(patient(t), u.String())
	mentions(t, err, "password")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // For its loopback certificate.
	issuer.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	q := newQueue(t)
	q.fill(0, 1)
	secure := q.via(newProxy(t, issuer.TLS))
	_, err := OpenSource(patient(t), secure.url(""))
	mentions(t, err, "certificate")
	expect(t, secure.source("&tls_ca="+url.QueryEscape(ca)), 0, 1, 1)
}
