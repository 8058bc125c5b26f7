// Package failure holds what every layer shares about a failed attempt: its
// class, the errors that mark one, and the default classifier. Handlers use
// these through their aliases in package core.
package failure

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Class is a kind of failure. It decides the message's route.
type Class string

// The classes. The zero Class means no failure, or no opinion.
const (
	// ClassMalformed: a decoder failed on this message's bytes.
	ClassMalformed Class = "malformed"
	// ClassInvalid: the message decodes but breaks the contract.
	ClassInvalid Class = "invalid"
	// ClassUnknown: a business error, any other error, a panic or Goexit.
	ClassUnknown Class = "unknown"
	// ClassTransient: a dependency is down, slow or busy.
	ClassTransient Class = "transient"
	// ClassCrash: a process died while it handled the message.
	ClassCrash Class = "crash"
	// ClassHang: the handler ignored its deadline.
	ClassHang Class = "hang"
)

// Classes lists every class.
func Classes() []Class {
	return []Class{ClassMalformed, ClassInvalid, ClassUnknown, ClassTransient, ClassCrash, ClassHang}
}

// ParseClass reads a class's name in any letter case.
func ParseClass(name string) (Class, error) {
	if c := Class(strings.ToLower(strings.TrimSpace(name))); slices.Contains(Classes(), c) {
		return c, nil
	}
	return "", fmt.Errorf("unknown class %q; the classes are %v", name, Classes())
}

// marked is an error whose author has stated its class.
type marked struct {
	class Class
	after time.Duration
	err   error
}

func (m *marked) Error() string { return m.err.Error() }
func (m *marked) Unwrap() error { return m.err }

func mark(class Class, after time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &marked{class, after, err}
}

// Malformed marks err as a failure to decode the message. Like the other
// markers it returns nil for nil.
func Malformed(err error) error { return mark(ClassMalformed, 0, err) }

// Invalid marks err as a breach of the message's contract.
func Invalid(err error) error { return mark(ClassInvalid, 0, err) }

// Transient marks err as one that waiting will mend.
func Transient(err error) error { return mark(ClassTransient, 0, err) }

// RetryAfter marks err as transient, and asks for no attempt sooner than d.
func RetryAfter(d time.Duration, err error) error { return mark(ClassTransient, d, err) }

// Crashed says that another process died while it handled the message on the
// handler's behalf.
func Crashed(err error) error { return mark(ClassCrash, 0, err) }

// Wait returns the longest wait that RetryAfter has attached to err.
func Wait(err error) time.Duration {
	var wait time.Duration
	for e := range Chain(err) {
		if m, ok := e.(*marked); ok { //nolint:errorlint // Chain unwraps
			wait = max(wait, m.after)
		}
	}
	return wait
}
