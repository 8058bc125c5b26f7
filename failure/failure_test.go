package failure

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"
)

// These have the shapes of pgx's, MySQL's, gRPC's and the AWS SDK's errors.
// Importing those here would put them into every user's go.sum.
type (
	text    struct{}
	pgError struct {
		text
		code string
	}
	mysqlError struct {
		text
		Number   uint16
		SQLState [5]byte
	}
	grpcCode   uint32
	grpcStatus struct{ code grpcCode }
	grpcError  struct {
		text
		s *grpcStatus
	}
	awsError struct {
		text
		code string
	}
	httpError struct {
		text
		StatusCode int
	}
	loop struct{ text }
)

func (text) Error() string                   { return "connection refused: timeout" }
func (e *pgError) SQLState() string          { return e.code }
func (s *grpcStatus) Code() grpcCode         { return s.code }
func (e *grpcError) GRPCStatus() *grpcStatus { return e.s }
func (e *awsError) ErrorCode() string        { return e.code }
func (e *loop) Unwrap() error                { return e }

func TestClassify(t *testing.T) {
	plain := errors.New("timeout")
	cases := map[Class][]error{
		ClassMalformed: {Malformed(plain), Malformed(context.DeadlineExceeded), FromDecoder(io.ErrUnexpectedEOF), FromDecoder(&httpError{StatusCode: 404})},
		ClassInvalid:   {Invalid(plain), errors.Join(Transient(plain), Invalid(plain))},
		ClassCrash:     {Crashed(plain)},
		ClassUnknown: {
			plain, io.EOF, context.Canceled, syscall.ENOENT, json.Unmarshal([]byte("{"), new(int)), &loop{},
			&pgError{code: "23505"}, &pgError{code: "08P01"}, &mysqlError{Number: 1062, SQLState: [5]byte([]byte("23000"))},
			&grpcError{s: &grpcStatus{3}}, &awsError{code: "ValidationException"}, &httpError{StatusCode: 500}, &httpError{StatusCode: 400},
		},
		ClassTransient: {
			Transient(Invalid(plain)), RetryAfter(time.Second, plain), context.DeadlineExceeded, os.ErrDeadlineExceeded, driver.ErrBadConn,
			syscall.ECONNREFUSED, os.NewSyscallError("read", syscall.ECONNRESET), &net.OpError{Op: "dial", Err: plain}, &net.DNSError{},
			&url.Error{Err: io.EOF}, &awsError{code: "ThrottlingException"}, FromDecoder(&httpError{StatusCode: 500}),
			&mysqlError{Number: 1213, SQLState: [5]byte([]byte("40001"))}, &mysqlError{Number: 1290, SQLState: [5]byte([]byte("HY000"))},
		},
	}
	for _, code := range []string{"08006", "57P01", "25006", "40P01", "40001", "53300"} {
		cases[ClassTransient] = append(cases[ClassTransient], &pgError{code: code})
	}
	for _, code := range []int{408, 429, 502, 503, 504} {
		cases[ClassTransient] = append(cases[ClassTransient], &httpError{StatusCode: code})
	}
	for _, code := range []grpcCode{4, 8, 14} {
		cases[ClassTransient] = append(cases[ClassTransient], &grpcError{s: &grpcStatus{code}})
	}
	for want, errs := range cases {
		for _, err := range errs {
			for _, e := range []error{err, fmt.Errorf("a: %w", fmt.Errorf("b: %w", err)), errors.Join(plain, err)} {
				if got := Classify(e); got != want {
					t.Errorf("%#v in %T is %s, want %s", err, e, got, want)
				}
			}
		}
	}
	if Classify(nil) != "" || Transient(nil) != nil {
		t.Error("nil is no failure")
	}
}

func TestWaitAndType(t *testing.T) {
	err := errors.Join(RetryAfter(time.Second, io.EOF), fmt.Errorf("x: %w", RetryAfter(time.Minute, &pgError{})))
	if Wait(err) != time.Minute || TypeOf(err) != "*failure.pgError" {
		t.Fatal(Wait(err), TypeOf(err))
	}
}

func TestCleanText(t *testing.T) {
	for _, unit := range []string{"é", "a😀", "\x00", "a\xff"} {
		got := CleanText(strings.Repeat(unit, 10_000))
		if len(got) > MaxText || !utf8.ValidString(got) || strings.Contains(got, "\x00") || !strings.HasSuffix(got, "[cut]") {
			t.Errorf("%q: %d bytes ending %q", unit, len(got), got[len(got)-10:])
		}
	}
}
