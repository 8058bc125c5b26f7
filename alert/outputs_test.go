package alert_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v7"

	"github.com/bezoar-go/bezoar/alert"
)

const secret = "0123456789secret0123456789secret"

var outputs = map[string]func(url string) (alert.Output, error){
	"webhook":   alert.Webhook,
	"slack":     alert.Slack,
	"pagerduty": func(url string) (alert.Output, error) { return alert.PagerDuty(secret+"\r\n", url) },
}

func sample() alert.Alert {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	return alert.Alert{
		Key: "bezoar/billing/held_cap", Kind: alert.HeldCap, Severity: alert.Critical, Consumer: "billing", Owner: "payments",
		Topic: "orders", Summary: "<!channel> *a* & b", Command: "bezoar groups --name billing", Since: at, At: at,
	}
}

// posted sends an alert to a mock, and returns the JSON that arrived.
func posted(t *testing.T, output string, a alert.Alert) string {
	t.Helper()
	bodies := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || r.Header.Get("Content-Type") != "application/json" {
			t.Errorf("%s with %v", r.Method, r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		w.WriteHeader(http.StatusAccepted)
	}))
	defer server.Close()
	out, err := outputs[output](server.URL + "\n")
	must(t, err)
	must(t, out.Send(t.Context(), a))
	var all string
	for len(bodies) > 0 {
		all += <-bodies
	}
	return strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(all)
}

func TestFormats(t *testing.T) {
	resolved := sample()
	resolved.Resolved = true
	for _, c := range []struct {
		output string
		alert  alert.Alert
		want   string
	}{
		{"webhook", sample(), `{"key":"bezoar/billing/held_cap","kind":"held_cap","severity":"critical","resolved":false,"consumer":"billing","owner":"payments","topic":"orders",` +
			`"summary":"<!channel> *a* & b","command":"bezoar groups --name billing","since":"2030-01-02T03:04:05Z","at":"2030-01-02T03:04:05Z"}`},
		{"slack", sample(), `{"text":"[CRITICAL] billing: held cap","mrkdwn":false,"unfurl_links":false,"blocks":[` +
			`{"type":"section","text":{"type":"plain_text","text":"[CRITICAL] billing: held cap\n&lt;!channel&gt; *a* &amp; b","emoji":false}},` +
			`{"type":"section","text":{"type":"plain_text","text":"Owner: payments\nNext: bezoar groups --name billing","emoji":false}}]}`},
		{"pagerduty", sample(), `{"routing_key":"` + secret + `","event_action":"trigger","dedup_key":"bezoar/billing/held_cap","payload":{"summary":"billing: <!channel> *a* & b",` +
			`"source":"billing","severity":"critical","timestamp":"2030-01-02T03:04:05Z","component":"orders","group":"payments","class":"held_cap",` +
			`"custom_details":{"next":"bezoar groups --name billing","owner":"payments"}}}`},
		{"pagerduty", resolved, `{"routing_key":"` + secret + `","event_action":"resolve","dedup_key":"bezoar/billing/held_cap"}` +
			`{"routing_key":"` + secret + `","event_action":"resolve","dedup_key":"bezoar/billing/held_cap#warning"}`},
	} {
		if got := posted(t, c.output, c.alert); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.output, got, c.want)
		}
	}
}

func TestLongTextFitsTheLimits(t *testing.T) {
	a := sample()
	a.Summary = strings.Repeat("&€", 2000)
	var got struct {
		Payload struct{ Summary string }
		Blocks  []struct{ Text struct{ Text string } }
	}
	must(t, json.Unmarshal([]byte(posted(t, "pagerduty", a)), &got))
	must(t, json.Unmarshal([]byte(posted(t, "slack", a)), &got))
	for text, limit := range map[string]int{got.Payload.Summary: 1024, got.Blocks[0].Text.Text: 3000} {
		if len(text) > limit || len(text) < limit-10 || strings.ContainsRune(text, utf8.RuneError) {
			t.Errorf("%d bytes for a limit of %d: %q", len(text), limit, text)
		}
	}
}

func TestFailuresKeepSecrets(t *testing.T) {
	for name, open := range outputs {
		for code, rejected := range map[int]bool{302: true, 400: true, 404: true, 408: false, 429: false, 503: false, 0: false} {
			t.Run(fmt.Sprint(name, code), func(t *testing.T) {
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if code == 0 {
						panic(http.ErrAbortHandler)
					}
					w.Header().Set("Location", "/"+secret)
					if code == http.StatusTooManyRequests {
						w.Header().Set("Retry-After", "30")
					}
					http.Error(w, secret, code)
				}))
				defer server.Close()
				out, err := open(server.URL + "/" + secret)
				must(t, err)
				err = out.Send(t.Context(), sample())
				if err == nil || errors.Is(err, alert.ErrRejected) != rejected || strings.Contains(fmt.Sprint(err, out), "secret") {
					t.Fatalf("got %v from %v", err, out)
				}
				if wait, ok := errors.AsType[*backoff.RetryAfterError](err); ok != (code == 429) || ok && wait.Duration != 30*time.Second {
					t.Errorf("Retry-After gave %v", wait)
				}
			})
		}
		for _, url := range []string{secret, "ftp://127.0.0.1/" + secret, "http://127.0.0.1/%zz" + secret, "http:///" + secret} {
			if _, err := open(url); err == nil || strings.Contains(err.Error(), "secret") {
				t.Errorf("%s(%s): got %v", name, url, err)
			}
		}
	}
	if _, err := alert.PagerDuty("secret", "http://127.0.0.1/"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("a short key: got %v", err)
	}
}
