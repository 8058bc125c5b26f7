package handlers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
)

// StatusError is an HTTP answer other than 2xx.
type StatusError struct {
	StatusCode int
	// Body is the start of the answer. It can quote the message: do not log it.
	Body string
}

// Error puts the reason from a JSON answer on the first line, by which
// failures are grouped.
func (e *StatusError) Error() string {
	text := fmt.Sprintf("HTTP status %d", e.StatusCode)
	var answer struct{ Error, Title, Message, Detail string }
	_ = json.Unmarshal([]byte(e.Body), &answer) // any other answer leaves the fields empty
	switch reason := strings.Fields(answer.Error + " " + answer.Title + " " + answer.Message + " " + answer.Detail); {
	case len(reason) > 0:
		return text + ": " + strings.Join(reason, " ") + "\n" + e.Body
	case e.Body != "":
		return text + ": " + e.Body
	}
	return text
}

// CheckResponse returns nil for a 2xx status, and leaves the body unread.
// For any other it reads the start of the body into a [*StatusError] of the
// right class: 400 and 422 are invalid; 408, 429, 502, 503 and 504 are
// transient, and wait for their Retry-After; the rest are unknown.
// The caller closes the body.
//
// An http.Client follows some redirects of a POST with a GET, whose 200 says
// nothing about the message. Set its CheckRedirect to return
// http.ErrUseLastResponse.
func CheckResponse(resp *http.Response) error {
	status := resp.StatusCode
	if status >= 200 && status < 300 {
		return nil
	}
	err := &StatusError{StatusCode: status}
	if resp.Body != nil {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, failure.MaxText)) // the status decides, however much arrives
		err.Body = strings.TrimSpace(string(body))
	}
	switch {
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		return core.Invalid(err)
	case failure.TransientStatus(status):
		return core.RetryAfter(retryAfter(resp.Header), err)
	}
	return err
}

// retryAfter is zero for a header that is absent, past or unreadable.
func retryAfter(h http.Header) time.Duration {
	value := strings.TrimSpace(h.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The server's own date cancels any difference between its clock and ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
