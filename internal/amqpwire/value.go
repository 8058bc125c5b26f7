// Package amqpwire converts between amqp091 deliveries and publishings and
// [transport.Message], keeping the type of every header.
//
// A string is an ordinary header, and void is an ordinary header whose Value
// is nil. Every other Header.Type is "amqp." and one of these:
//
//	bool                                    true
//	int8 uint8 int16 uint16 int32 uint32    -7
//	int64 float32 float64                   1.5
//	decimal                                 1999e-2
//	timestamp                               2024-05-01T10:00:00Z (Unix seconds outside the years 0 to 9999)
//	bytes                                   the bytes themselves
//	array table                             JSON
//
// In that JSON an array is an array, a table is an object with sorted names,
// void is null, and a scalar is the string "type:text". Bytes are in base64,
// as is a string that is not UTF-8, whose type is "string64". A name that is
// not UTF-8, or that starts with "base64:", is "base64:" and its base64. So
// x-death reads
//
//	[{"count":"int64:1","queue":"string:orders","reason":"string:rejected",
//	  "routing-keys":["string:orders"],"time":"timestamp:2024-05-01T10:00:00Z"}]
//
// [Value] turns any of these back into its amqp091 value, and [Deaths] reads x-death.
package amqpwire

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	prefix     = "amqp."
	binaryName = "base64:"
)

var errUnknownType = errors.New("unknown type")

// header is the inverse of Value.
func header(key string, v any) transport.Header {
	switch v := v.(type) {
	case nil:
		return transport.Header{Key: key}
	case string:
		return transport.Header{Key: key, Value: []byte(v)}
	case []byte:
		return transport.Header{Key: key, Value: append([]byte{}, v...), Type: prefix + "bytes"}
	case []any:
		return nested(key, "array", v)
	case amqp.Table:
		return nested(key, "table", v)
	}
	kind, text := formatScalar(v)
	return transport.Header{Key: key, Value: []byte(text), Type: prefix + kind}
}

func nested(key, kind string, v any) transport.Header {
	text, _ := json.Marshal(toJSON(v)) // Strings, slices and maps always marshal.
	return transport.Header{Key: key, Value: text, Type: prefix + kind}
}

// Value returns the amqp091 value of a header. Another broker's type gives a string.
func Value(h transport.Header) (any, error) {
	var v any
	err := errUnknownType
	kind, ours := strings.CutPrefix(h.Type, prefix)
	switch {
	case !ours:
	case kind == "bytes":
		return append([]byte{}, h.Value...), nil
	case kind == "array" || kind == "table":
		if err = json.Unmarshal(h.Value, &v); err == nil {
			v, err = fromJSON(v)
		}
		if err != nil {
			err = strconv.ErrSyntax
		}
	default:
		v, err = parseScalar(kind, string(h.Value))
	}
	switch {
	case err == nil:
		return v, nil
	case !errors.Is(err, errUnknownType):
		// The parser's own error would quote the value.
		return nil, fmt.Errorf("a header or property of type %s does not hold a value of that type", h.Type)
	case h.Value == nil:
		return nil, nil
	}
	return string(h.Value), nil
}

func formatScalar(v any) (kind, text string) {
	switch v := v.(type) {
	case string:
		if utf8.ValidString(v) {
			return "string", v
		}
		return "string64", base64.StdEncoding.EncodeToString([]byte(v))
	case []byte:
		return "bytes", base64.StdEncoding.EncodeToString(v)
	case int64:
		return "int64", strconv.FormatInt(v, 10)
	case int32:
		return "int32", strconv.Itoa(int(v))
	case int: // Never received, but found in tables that a program has built.
		return "int64", strconv.Itoa(v)
	case bool, int8, uint8, int16, uint16, uint32, float32, float64:
		return fmt.Sprintf("%T", v), fmt.Sprint(v)
	case amqp.Decimal:
		return "decimal", fmt.Sprintf("%de-%d", v.Value, v.Scale)
	case time.Time:
		if year := v.UTC().Year(); year < 0 || year > 9999 {
			return "timestamp", strconv.FormatInt(v.Unix(), 10)
		}
		return "timestamp", v.UTC().Format(time.RFC3339)
	}
	return formatScalar(fmt.Sprint(v))
}

func parseScalar(kind, text string) (any, error) {
	switch kind {
	case "string":
		return text, nil
	case "string64":
		b, err := base64.StdEncoding.DecodeString(text)
		return string(b), err
	case "bytes":
		return base64.StdEncoding.DecodeString(text)
	case "bool":
		return strconv.ParseBool(text)
	case "int8":
		return parseInt[int8](text)
	case "uint8":
		return parseInt[uint8](text)
	case "int16":
		return parseInt[int16](text)
	case "uint16":
		return parseInt[uint16](text)
	case "int32":
		return parseInt[int32](text)
	case "uint32":
		return parseInt[uint32](text)
	case "int64":
		return parseInt[int64](text)
	case "float32":
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	case "float64":
		return strconv.ParseFloat(text, 64)
	case "decimal":
		digits, exponent, _ := strings.Cut(text, "e-")
		value, errValue := parseInt[int32](digits)
		scale, errScale := parseInt[uint8](exponent)
		return amqp.Decimal{Value: value, Scale: scale}, errors.Join(errValue, errScale)
	case "timestamp":
		if seconds, err := parseInt[int64](text); err == nil {
			return time.Unix(seconds, 0), nil
		}
		t, err := time.Parse(time.RFC3339, text)
		return time.Unix(t.Unix(), 0), err
	}
	return nil, errUnknownType
}

func parseInt[T int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](text string) (T, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err == nil && int64(T(n)) != n {
		err = strconv.ErrRange
	}
	return T(n), err
}

func toJSON(v any) any {
	switch v := v.(type) {
	case nil:
		return nil
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = toJSON(v[i])
		}
		return out
	case amqp.Table:
		out := make(map[string]any, len(v))
		for name, field := range v {
			if !utf8.ValidString(name) || strings.HasPrefix(name, binaryName) {
				name = binaryName + base64.StdEncoding.EncodeToString([]byte(name))
			}
			out[name] = toJSON(field)
		}
		return out
	}
	kind, text := formatScalar(v)
	return kind + ":" + text
}

func fromJSON(v any) (_ any, err error) {
	switch v := v.(type) {
	case nil:
		return nil, nil
	case string:
		kind, text, _ := strings.Cut(v, ":")
		return parseScalar(kind, text)
	case []any:
		for i := range v {
			if v[i], err = fromJSON(v[i]); err != nil {
				return nil, err
			}
		}
		return v, nil
	case map[string]any:
		out := make(amqp.Table, len(v))
		for name, field := range v {
			if encoded, ok := strings.CutPrefix(name, binaryName); ok {
				raw, err := base64.StdEncoding.DecodeString(encoded)
				if err != nil {
					return nil, err
				}
				name = string(raw)
			}
			if out[name], err = fromJSON(field); err != nil {
				return nil, err
			}
		}
		return out, nil
	}
	return nil, errUnknownType
}
