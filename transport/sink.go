package transport

import (
	"context"
	"errors"
	"fmt"
)

// ErrTooLarge means that the destination can never take the message, however
// often it is sent. Test for it with errors.Is.
var ErrTooLarge = errors.New("message does not fit the destination")

// Sink publishes messages to one topic or queue.
type Sink interface {
	// Send returns nil once the broker has confirmed that it routed and stored
	// every message. Messages of one key keep their order. If only some failed,
	// the error is a *SendError. Send returns when ctx ends, does not change or
	// keep the messages, and may be called concurrently. Errors never quote a
	// message or a secret.
	Send(ctx context.Context, ms ...*Message) error

	// Close frees the sink. It may be called more than once.
	Close(ctx context.Context) error
}

// SendError gives the outcome of each message of one Send.
type SendError struct {
	// Errs has one element for each message: nil if it was confirmed.
	Errs []error
}

// NewSendError returns a *SendError, or nil if every element of errs is nil.
func NewSendError(errs []error) error {
	e := &SendError{Errs: errs}
	if len(e.Unwrap()) == 0 {
		return nil
	}
	return e
}

func (e *SendError) Error() string {
	failed := e.Unwrap()
	switch {
	case len(failed) == 0:
		return "no message failed"
	case len(e.Errs) == 1:
		return failed[0].Error()
	}
	return fmt.Sprintf("%d of %d messages were not sent: %v", len(failed), len(e.Errs), failed[0])
}

// Unwrap returns the failures.
func (e *SendError) Unwrap() []error {
	var failed []error
	for _, err := range e.Errs {
		if err != nil {
			failed = append(failed, err)
		}
	}
	return failed
}

// ErrorAt returns the outcome of the i'th message of a Send that returned err.
func ErrorAt(err error, i int) error {
	if each, ok := errors.AsType[*SendError](err); ok && i < len(each.Errs) {
		return each.Errs[i]
	}
	return err
}
