package msgfile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/bezoar-go/bezoar/transport"
)

// binary ends the name of a field whose value is in base64.
const binary = "_base64"

var errNotObject = errors.New("it is not one whole JSON object")

type member struct {
	name  string
	value json.RawMessage
}

// members returns an object's members in order, with duplicates. After an error
// it returns those that it had come to.
func members(object []byte) ([]member, error) {
	dec := json.NewDecoder(bytes.NewReader(object))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, errNotObject
	}
	var all []member
	for dec.More() {
		token, err := dec.Token()
		name, ok := token.(string)
		if err != nil || !ok {
			return all, errNotObject
		}
		all = append(all, member{name: name})
		if dec.Decode(&all[len(all)-1].value) != nil {
			return all, errNotObject
		}
	}
	if _, err := dec.Token(); err != nil {
		return all, errNotObject
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return all, errNotObject
	}
	return all, nil
}

// hasBody reports whether a line is, or was meant to be, an object with a body field.
func hasBody(line []byte) bool {
	line = bytes.TrimSpace(line)
	if line[0] != '{' {
		return false
	}
	lower := bytes.ToLower(line)
	if !bytes.Contains(lower, []byte(`"body"`)) && !bytes.Contains(lower, []byte(`"body`+binary+`"`)) {
		return false
	}
	all, err := members(line)
	return err != nil || slices.ContainsFunc(all, func(m member) bool {
		return strings.TrimSuffix(strings.ToLower(m.name), binary) == "body"
	})
}

// fields are the members of an object by their lower-case names. A value in
// base64 has been decoded, and is under the plain name.
type fields map[string]field

type field struct {
	raw   json.RawMessage
	bytes []byte
}

func readFields(object []byte, known ...string) (fields, error) {
	all, err := members(object)
	if err != nil {
		return nil, err
	}
	out := make(fields, len(all))
	for _, m := range all {
		name, encoded := strings.CutSuffix(strings.ToLower(m.name), binary)
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("the field %.40q is none of %s", m.name, strings.Join(known, ", "))
		}
		if _, twice := out[name]; twice {
			return nil, fmt.Errorf("%q is given twice", name)
		}
		f := field{m.value, value(m.value)}
		if encoded && f.bytes != nil {
			if f.bytes, err = base64.StdEncoding.AppendDecode([]byte{}, f.bytes); err != nil {
				return nil, fmt.Errorf("%q is not base64", name+binary)
			}
		}
		out[name] = f
	}
	return out, nil
}

// value is a string's text, nil for null, and any other JSON as it was written.
func value(raw json.RawMessage) []byte {
	var text string
	switch {
	case string(raw) == "null":
		return nil
	case raw[0] == '"' && json.Unmarshal(raw, &text) == nil:
		return append([]byte{}, text...)
	}
	return raw
}

func parse(line []byte) (*transport.Message, error) {
	if !utf8.Valid(line) {
		return nil, errors.New(`it is not UTF-8 (binary data goes in "body_base64")`)
	}
	f, err := readFields(line, "key", "body", "headers", "properties", "topic", "partition", "offset", "timestamp", "message_id", "record_id")
	if err != nil {
		return nil, err
	}
	if _, ok := f["body"]; !ok {
		return nil, errors.New(`it has no "body" (a tombstone's is null)`)
	}
	m := &transport.Message{ID: string(f["message_id"].bytes), Topic: string(f["topic"].bytes), Key: f["key"].bytes, Body: f["body"].bytes}
	if m.Headers, err = headers(f["headers"].raw); err != nil {
		return nil, fmt.Errorf(`in "headers", %w`, err)
	}
	if m.Properties, err = headers(f["properties"].raw); err != nil {
		return nil, fmt.Errorf(`in "properties", %w`, err)
	}
	if m.Timestamp, err = timestamp(f["timestamp"].bytes); err != nil {
		return nil, err
	}
	if m.Positioned = f["partition"].bytes != nil || f["offset"].bytes != nil; m.Positioned {
		partition, err1 := strconv.ParseInt(string(f["partition"].bytes), 10, 32)
		offset, err2 := strconv.ParseInt(string(f["offset"].bytes), 10, 64)
		if err1 != nil || err2 != nil {
			return nil, errors.New(`"partition" and "offset" must both be whole numbers, or both be left out`)
		}
		m.Partition, m.Offset = int32(partition), offset
	}
	return m, nil
}

func timestamp(text []byte) (time.Time, error) {
	if text == nil {
		return time.Time{}, nil
	}
	if ms, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		return time.UnixMilli(ms).UTC(), nil
	}
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(string(text)), " ", "T", 1))
	if err != nil {
		return t, errors.New(`"timestamp" is neither like 2024-05-01T10:00:00Z, with its time zone, nor Unix milliseconds`)
	}
	return t.UTC(), nil
}

func headers(raw json.RawMessage) ([]transport.Header, error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	out := []transport.Header{}
	if all, err := members(raw); err == nil {
		for _, m := range all {
			out = append(out, transport.Header{Key: m.name, Value: value(m.value)})
		}
		return out, nil
	}
	var list []json.RawMessage
	if json.Unmarshal(raw, &list) != nil {
		return nil, errors.New(`want {"name":"value"} or [{"key":"name","value":"value"}]`)
	}
	for i, item := range list {
		f, err := readFields(item, "key", "value", "type")
		if err == nil && f["key"].bytes == nil {
			err = errors.New(`it has no "key"`)
		}
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
		out = append(out, transport.Header{Key: string(f["key"].bytes), Value: f["value"].bytes, Type: string(f["type"].bytes)})
	}
	return out, nil
}
