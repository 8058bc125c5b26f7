package failure

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"syscall"
)

// chainLimit ends the walk of an error that wraps itself.
const chainLimit = 1000

// Chain yields err and all that it wraps, outermost first.
func Chain(err error) iter.Seq[error] {
	return func(yield func(error) bool) {
		stack := []error{err}
		for n := 0; len(stack) > 0 && n < chainLimit; n++ {
			e := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			if e == nil {
				continue
			}
			if !yield(e) {
				return
			}
			for _, inner := range slices.Backward(wrapped(e)) {
				stack = append(stack, inner)
			}
		}
	}
}

func wrapped(err error) []error {
	switch e := err.(type) { //nolint:errorlint // one step of the walk
	case interface{ Unwrap() error }:
		return []error{e.Unwrap()}
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return nil
}

// Classify gives err's class by the types in its wrap chain, never by its
// text. A marker overrides what it wraps. Among joined errors a permanent
// class wins, because waiting mends only the others.
func Classify(err error) Class {
	if err == nil {
		return ""
	}
	if class := Marked(err); class != "" {
		return class
	}
	for e := range Chain(err) {
		if transient(e) {
			return ClassTransient
		}
	}
	return ClassUnknown
}

// Marked returns the class that markers give err, or "" if it has none.
func Marked(err error) Class {
	budget := chainLimit
	var walk func(error) Class
	walk = func(e error) Class {
		if m, ok := e.(*marked); ok { //nolint:errorlint // one step of the walk
			return m.class
		}
		var found Class
		for _, inner := range wrapped(e) {
			if budget--; budget < 0 {
				break
			}
			if class := walk(inner); class != "" && (found == "" || found == ClassTransient) {
				found = class
			}
		}
		return found
	}
	return walk(err)
}

// FromDecoder marks an error that a decoder returned. It is the message's
// fault, unless it shows that the decoder's own dependency, such as a schema
// registry, could not answer. A registry that answers "no such schema" has
// answered.
func FromDecoder(err error) error {
	if err == nil || Marked(err) != "" {
		return err
	}
	for e := range Chain(err) {
		_, request := e.(*url.Error) //nolint:errorlint // Chain unwraps
		status := HTTPStatus(e)
		if request || transient(e) || status >= 500 || status == http.StatusUnauthorized || status == http.StatusForbidden {
			return Transient(err)
		}
	}
	return Malformed(err)
}

// TransientStatus reports whether an HTTP status asks the caller to come back.
func TransientStatus(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// transient judges one link of a chain. It knows other libraries' errors by
// their shape, so that classifying imports none of them.
//
//nolint:errorlint // the caller unwraps
func transient(err error) bool {
	switch e := err.(type) {
	case *net.OpError, *net.DNSError:
		return true
	case *url.Error:
		// A bare EOF may come from a decoder; in a request it is a lost connection.
		for inner := range Chain(e.Err) {
			if inner == io.EOF || inner == io.ErrUnexpectedEOF {
				return true
			}
		}
	case syscall.Errno:
		return e.Timeout() || slices.Contains(networkErrnos, e)
	case interface{ SQLState() string }:
		return transientSQLState(e.SQLState())
	}
	if err == context.DeadlineExceeded || err == driver.ErrBadConn || err == sql.ErrConnDone || err == net.ErrClosed {
		return true
	}
	if e, ok := err.(interface{ Timeout() bool }); ok && e.Timeout() {
		return true
	}
	// pgx says this of a connection that failed before anything was sent.
	if e, ok := err.(interface{ SafeToRetry() bool }); ok && e.SafeToRetry() {
		return true
	}
	if e, ok := err.(interface{ ErrorCode() string }); ok && slices.Contains(awsThrottles, e.ErrorCode()) {
		return true
	}
	return TransientStatus(HTTPStatus(err)) || transientGRPC(err) || transientMySQL(err)
}

var networkErrnos = []syscall.Errno{
	syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE,
	syscall.EHOSTUNREACH, syscall.EHOSTDOWN, syscall.ENETUNREACH, syscall.ENETDOWN, syscall.ENETRESET,
}

var awsThrottles = []string{
	"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "RequestThrottledException",
	"TooManyRequestsException", "ProvisionedThroughputExceededException", "TransactionInProgressException",
	"RequestLimitExceeded", "BandwidthLimitExceeded", "LimitExceededException", "SlowDown",
	"PriorRequestNotComplete", "EC2ThrottledException", "KmsThrottled", "RequestTimeout", "RequestTimeoutException",
}

func transientSQLState(state string) bool {
	switch state {
	case "57P01", "57P02", "57P03", // shutdown, crash, starting up
		"57014", "55P03", // statement or lock timeout
		"25006",          // read-only, as after a failover
		"40001", "40P01": // serialization failure, deadlock
		return true
	case "08P01": // a protocol violation, which bad parameters cause
		return false
	}
	return strings.HasPrefix(state, "08") || strings.HasPrefix(state, "53") // connection, resources
}

// transientMySQL reads the driver's SQLState and Number fields. MySQL reports
// lock timeouts and read-only servers under a catch-all SQLSTATE.
func transientMySQL(err error) bool {
	f := field(err, "SQLState")
	if !f.IsValid() {
		return false
	}
	state, ok := reflect.TypeAssert[[5]byte](f)
	number := field(err, "Number")
	return ok && (transientSQLState(string(state[:])) ||
		number.CanUint() && slices.Contains([]uint64{1205, 1290, 1836}, number.Uint()))
}

func transientGRPC(err error) bool {
	status := reflect.ValueOf(err).MethodByName("GRPCStatus")
	if !getter(status) {
		return false
	}
	code := status.Call(nil)[0].MethodByName("Code")
	if !getter(code) {
		return false
	}
	const deadlineExceeded, resourceExhausted, aborted, unavailable = 4, 8, 10, 14
	n := code.Call(nil)[0]
	return n.CanUint() && slices.Contains([]uint64{deadlineExceeded, resourceExhausted, aborted, unavailable}, n.Uint())
}

func getter(method reflect.Value) bool {
	return method.IsValid() && method.Type().NumIn() == 0 && method.Type().NumOut() == 1
}

// HTTPStatus returns the status that err itself carries, or 0. It reads a
// StatusCode or HTTPStatusCode method, or a StatusCode field.
func HTTPStatus(err error) int {
	switch e := err.(type) { //nolint:errorlint // the caller unwraps
	case interface{ StatusCode() int }:
		return e.StatusCode()
	case interface{ HTTPStatusCode() int }:
		return e.HTTPStatusCode()
	}
	if f := field(err, "StatusCode"); f.CanInt() {
		return int(f.Int())
	}
	return 0
}

func field(err error, name string) reflect.Value {
	v := reflect.Indirect(reflect.ValueOf(err))
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	f, ok := v.Type().FieldByName(name)
	if !ok {
		return reflect.Value{}
	}
	value, _ := v.FieldByIndexErr(f.Index) // invalid behind a nil embedded pointer
	return value
}
