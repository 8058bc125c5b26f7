package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

const (
	exitOK           = 0
	exitFailure      = 1
	exitUsage        = 2
	exitNotFound     = 3
	exitNotConfirmed = 4
	exitAttention    = 5
	exitInterrupted  = 130
)

// exitError is an error that chooses the exit code.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func exitf(code int, format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), code}
}

// usagef is an error in how the command was typed.
func usagef(format string, args ...any) error { return exitf(exitUsage, format, args...) }

func exitCode(ctx context.Context, err error) int {
	if chosen, ok := errors.AsType[exitError](err); ok {
		return chosen.code
	}
	switch {
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		return exitInterrupted
	case errors.Is(err, quarantine.ErrNotFound), errors.Is(err, park.ErrUnknownName):
		return exitNotFound
	case errors.Is(err, quarantine.ErrRefused):
		return exitUsage
	}
	return exitFailure
}

// The drivers never quote a URL's password, but a URL typed in the wrong place
// comes back in errors about flags, arguments and files.
var (
	urlPassword   = regexp.MustCompile(`(://[^\s:/@]*:)\S*@`)
	queryPassword = regexp.MustCompile(`(?i)((?:password|secret|token)=)[^\s&"]+`)
)

// errorLine is err on one line, safe to show.
func errorLine(err error) string {
	text := strings.NewReplacer("\n\nDid you mean this?\n\t", "; did you mean ", "\n\t", ", ", "\n", "; ", "context canceled", "interrupted").
		Replace(strings.TrimSpace(err.Error()))
	text = urlPassword.ReplaceAllString(text, "${1}***@")
	return quarantine.Visible(queryPassword.ReplaceAllString(text, "${1}***"))
}
