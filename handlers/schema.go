package handlers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bezoar-go/bezoar/core"
)

const (
	schemaURL = "bezoar:///schema.json"
	// breachesShown bounds the text for a body that is wrong in many places.
	breachesShown = 10
)

// Schema returns a handler that checks each body against a JSON Schema, and
// passes those that conform to next. A body that is not JSON, or a tombstone,
// is malformed; one that breaks the schema is invalid.
//
// The draft is 2020-12 unless "$schema" names another. The schema must be whole:
// a "$ref" to a file or a URL is an error, and nothing is ever fetched.
func Schema(schema []byte, next core.Handler) (core.Handler, error) {
	if next == nil {
		return nil, errNoHandler
	}
	document, err := parseJSON(schema)
	if err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, fmt.Errorf("the schema is not valid: %w", err)
	}
	compiled, err := compiler.Compile(schemaURL)
	if err != nil {
		return nil, fmt.Errorf("the schema is not valid: %w", err)
	}
	decode := func(_ context.Context, body []byte) (any, error) { return parseJSON(body) }
	return core.Decode(decode, func(ctx context.Context, m *core.Message, value any) error {
		if err := compiled.Validate(value); err != nil {
			return core.Invalid(describeBreach(err))
		}
		return next(ctx, m)
	}), nil
}

func parseJSON(text []byte) (any, error) {
	return jsonschema.UnmarshalJSON(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("other documents are never loaded; copy it into $defs")
}

// breach is a validation error whose first line names the broken rule and no
// value. Failures are grouped by that line, so each rule gets its own group.
type breach struct {
	text  string
	cause error
}

func (b *breach) Error() string { return b.text }
func (b *breach) Unwrap() error { return b.cause }

func describeBreach(err error) error {
	root, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var leaves []*jsonschema.ValidationError
	for stack := []*jsonschema.ValidationError{root}; len(stack) > 0; {
		e := stack[len(stack)-1]
		stack = append(stack[:len(stack)-1], e.Causes...)
		if len(e.Causes) == 0 {
			leaves = append(leaves, e)
		}
	}
	// The library visits properties in random order.
	slices.SortFunc(leaves, func(a, b *jsonschema.ValidationError) int {
		if c := strings.Compare(a.SchemaURL, b.SchemaURL); c != 0 {
			return c
		}
		return slices.Compare(a.ErrorKind.KeywordPath(), b.ErrorKind.KeywordPath())
	})
	_, pointer, _ := strings.Cut(leaves[0].SchemaURL, "#")
	rule := append(strings.Split(pointer, "/")[1:], leaves[0].ErrorKind.KeywordPath()...)
	lines := []string{"the body breaks the schema: " + strings.Join(rule, " > ")}
	for _, leaf := range leaves[:min(len(leaves), breachesShown)] {
		lines = append(lines, leaf.Error())
	}
	return &breach{strings.Join(lines, "\n"), err}
}
