package core

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	"github.com/bezoar-go/bezoar/failure"
)

var (
	errTombstone = errors.New("the message is a tombstone, and the handler wants a value")
	errNull      = errors.New("the body is JSON null, and the handler wants a value")
	errEnvelope  = errors.New("the body is an SNS envelope; add unwrap=sns to the source's URL, or turn on raw message delivery")
)

// Decode makes a Handler from a decoder and a handler of decoded values.
//
// The decoder's error is malformed, unless it is marked or shows that a
// dependency such as a schema registry failed. A tombstone is malformed too;
// wrap the result to handle those. If the value has a method Validate() error
// and that fails, the message is invalid.
func Decode[T any](unmarshal func(ctx context.Context, body []byte) (T, error), handle func(ctx context.Context, m *Message, v T) error) Handler {
	return func(ctx context.Context, m *Message) error {
		if m.Body == nil {
			return Malformed(errTombstone)
		}
		v, err := unmarshal(ctx, m.Body)
		if err != nil {
			return failure.FromDecoder(err)
		}
		if err := validate(&v); err != nil {
			return err
		}
		return handle(ctx, m, v)
	}
}

func validate[T any](v *T) error {
	type validator interface{ Validate() error }
	check, ok := any(v).(validator)
	if !ok {
		if check, ok = any(*v).(validator); !ok {
			return nil
		}
	}
	err := check.Validate()
	if failure.Classify(err) == ClassUnknown {
		return Invalid(err)
	}
	return err
}

// JSON makes a Handler that decodes each body with encoding/json; see Decode.
// A body that would leave a struct at its zero value without an error, which
// null and an SNS envelope do, is malformed.
func JSON[T any](handle func(ctx context.Context, m *Message, v T) error) Handler {
	refuseEnvelopes := !readsEnvelopes(reflect.TypeFor[T]())
	return Decode(func(_ context.Context, body []byte) (v T, err error) {
		body = bytes.TrimPrefix(body, []byte("\ufeff"))
		switch {
		case string(bytes.TrimSpace(body)) == "null":
			return v, errNull
		case refuseEnvelopes && isEnvelope(body):
			return v, errEnvelope
		}
		err = json.Unmarshal(body, &v)
		return v, err
	}, handle)
}

// readsEnvelopes reports whether a handler of this type can see that it was
// given an envelope.
func readsEnvelopes(t reflect.Type) bool {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return true
	}
	for _, f := range reflect.VisibleFields(t) {
		tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if strings.EqualFold(f.Name, "TopicArn") || strings.EqualFold(tag, "TopicArn") {
			return true
		}
	}
	return false
}

func isEnvelope(body []byte) bool {
	var e struct{ Type, TopicArn, MessageID string }
	return bytes.Contains(body, []byte(`"TopicArn"`)) && json.Unmarshal(body, &e) == nil &&
		e.Type != "" && e.TopicArn != "" && e.MessageID != ""
}
