package msgfile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/bezoar-go/bezoar/transport"
)

// Write writes m as one line in the Messages format, with one call to w. The
// line has no control or invisible character, so it is safe in a terminal.
// recordID, unless empty, notes where m was held; Read ignores it.
func Write(w io.Writer, m *transport.Message, recordID string) error {
	o := object{'{'}
	o.text("record_id", recordID)
	if m.Key != nil {
		o.bytes("key", m.Key)
	}
	o.headers("headers", m.Headers)
	if inline(m.Body) {
		o.raw("body", m.Body)
	} else {
		o.bytes("body", m.Body)
	}
	o.headers("properties", m.Properties)
	o.text("topic", m.Topic)
	if m.Positioned {
		o.raw("partition", fmt.Append(nil, m.Partition))
		o.raw("offset", fmt.Append(nil, m.Offset))
	}
	if t := m.Timestamp.UTC(); t.Year() < 0 || t.Year() > 9999 {
		o.raw("timestamp", fmt.Append(nil, t.UnixMilli()))
	} else if !t.IsZero() {
		o.text("timestamp", t.Format(time.RFC3339Nano))
	}
	o.text("message_id", m.ID)
	if o = append(o, '}'); len(o) > MaxLine {
		return fmt.Errorf("the message's line would be %w", ErrTooLong)
	}
	_, err := w.Write(append(o, '\n'))
	return err
}

// inline reports whether a body reads back the same when written as it is.
func inline(body []byte) bool {
	const nestingLimit = 5000 // well inside that of encoding/json
	return len(body) > 1 && (body[0] == '{' || body[0] == '[') && body[len(body)-1] != ' ' &&
		utf8.Valid(body) && !bytes.ContainsFunc(body, hidden) &&
		bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) < nestingLimit && json.Valid(body)
}

func hidden(r rune) bool { return !unicode.IsPrint(r) }

// object is a JSON object that has not been closed yet.
type object []byte

func (o *object) raw(name string, value []byte) {
	if len(*o) > 1 {
		*o = append(*o, ',')
	}
	*o = append(append(append(append(*o, '"'), name...), '"', ':'), value...)
}

func (o *object) text(name, value string) {
	if value != "" {
		o.bytes(name, []byte(value))
	}
}

// bytes writes a string, or base64 for what is binary or mostly escapes.
func (o *object) bytes(name string, value []byte) {
	if value == nil {
		o.raw(name, []byte("null"))
		return
	}
	if utf8.Valid(value) {
		if quoted := quote(value); len(quoted) <= base64.StdEncoding.EncodedLen(len(value))+4096 {
			o.raw(name, quoted)
			return
		}
	}
	o.raw(name+binary, append(base64.StdEncoding.AppendEncode([]byte{'"'}, value), '"'))
}

func quote(text []byte) []byte {
	out := append(make([]byte, 0, len(text)+2), '"')
	for _, r := range string(text) {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r == '\n':
			out = append(out, `\n`...)
		case hidden(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

// headers writes a list, because other JSON tools reorder and merge an object's members.
func (o *object) headers(name string, hs []transport.Header) {
	if hs == nil {
		return
	}
	list := []byte{'['}
	for i, h := range hs {
		item := object{'{'}
		item.bytes("key", append([]byte{}, h.Key...))
		item.bytes("value", h.Value)
		item.text("type", h.Type)
		if i > 0 {
			list = append(list, ',')
		}
		list = append(append(list, item...), '}')
	}
	o.raw(name, append(list, ']'))
}
