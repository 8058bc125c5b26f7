package msgfile

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/bezoar-go/bezoar/internal/holdtest"
	"github.com/bezoar-go/bezoar/transport"
)

func roundTrip(t *testing.T, m *transport.Message) {
	t.Helper()
	var file bytes.Buffer
	if err := Write(&file, m, "id"); err != nil {
		t.Fatal(err)
	}
	line := file.String()
	if strings.ContainsFunc(strings.TrimSuffix(line, "\n"), hidden) {
		t.Fatalf("%q is not safe in a terminal", line)
	}
	got, err := ReadAll(&file, Auto)
	if err != nil || len(got) != 1 || !reflect.DeepEqual(got[0], m) {
		t.Fatalf("%s read as %#v, %v; want %#v", line, got, err, m)
	}
}

func TestRoundTripIsExact(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		m := holdtest.Random(r)
		m.Timestamp = m.Timestamp.UTC()
		roundTrip(t, &m)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = `{"key":42,"headers":{"b":"é","a":1,"b":null},"body":{"n": 1.0}}` + "\n" + `{"body":""}` + "\n"
	want := []*transport.Message{
		{Key: []byte("42"), Body: []byte(`{"n": 1.0}`), Headers: []transport.Header{{Key: "b", Value: []byte("é")}, {Key: "a", Value: []byte("1")}, {Key: "b"}}},
		{Body: []byte{}},
	}
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		return text
	}
	for name, file := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "no last newline": strings.TrimSpace(clean),
		"CRLF and blanks": "\r\n" + strings.ReplaceAll(clean, "\n", "\r\n \t\r\n"),
		"UTF-16LE":        utf16(unicode.LittleEndian), "UTF-16BE": utf16(unicode.BigEndian),
		"letter case": strings.NewReplacer(`"key"`, `"Key"`, `"body"`, `"BODY"`, `"headers"`, `"Headers"`).Replace(clean),
	} {
		got, err := ReadAll(iotest.OneByteReader(strings.NewReader(file)), Auto)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBodies(t *testing.T) {
	bodies := []string{`{"id":1,"key":"x"}`, `{broken`, " \xff text ", `{"request":{"body":1}}`}
	for format, lines := range map[Format][]string{Auto: bodies, Bodies: append(bodies, `{"body":1}`)} {
		got, err := ReadAll(strings.NewReader("\ufeff"+strings.Join(lines, "\r\n")), format)
		if err != nil || len(got) != len(lines) {
			t.Fatalf("%q: %d messages, %v", format, len(got), err)
		}
		for i, m := range got {
			if string(m.Body) != lines[i] || m.Key != nil {
				t.Errorf("%q read as %+v", lines[i], m)
			}
		}
	}
}

func TestDoubtIsAnError(t *testing.T) {
	for file, want := range map[string]string{
		`{"id":1,"body":"SECRET"}`:                   `line 1: it has a "body" field like a message, but the field "id"`,
		`{"key":"a","body":"SECRET"`:                 "not one whole JSON object",
		`{"body":1}{"body":2}`:                       "not one whole JSON object",
		"SECRET\n\n{\"body\":1}":                     "line 3: it has a \"body\" field like a message, but line 1 is a plain body",
		"{\"body\":1}\n{\"key\":\"SECRET\"}":         `line 2: it has no "body"`,
		"{\n\"body\":1\n}":                           "several lines",
		"{\x00\"\x00":                                "UTF-16 without",
		`{"body":1,"Body_base64":"AA=="}`:            "given twice",
		`{"body_base64":"SECRET!"}`:                  "not base64",
		"{\"body\":\"\xff\"}":                        "not UTF-8",
		`{"body":1,"headers":"SECRET"}`:              `in "headers"`,
		`{"body":1,"offset":3}`:                      `"partition" and "offset"`,
		`{"body":1,"timestamp":"01/02/2024 SECRET"}`: `"timestamp"`,
	} {
		_, err := ReadAll(strings.NewReader(file), Auto)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

func TestFailedReadGivesNoHalfLine(t *testing.T) {
	var got []string
	var last error
	for m, err := range Read(io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(io.ErrClosedPipe)), Bodies) {
		if last = err; err == nil {
			got = append(got, string(m.Body))
		}
	}
	if !errors.Is(last, io.ErrClosedPipe) || len(got) > 1 {
		t.Fatalf("got %q, then %v", got, last)
	}
}

func TestLineLimit(t *testing.T) {
	_, err := ReadAll(io.MultiReader(strings.NewReader("a\n"), bytes.NewReader(make([]byte, MaxLine+10))), Bodies)
	if !errors.Is(err, ErrTooLong) || !strings.HasPrefix(err.Error(), "line 2:") {
		t.Fatal(err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(`{"key":1,"headers":[{"key":"a","value_base64":"/w==","type":"t"}],"body":[1, 2],"timestamp":-99999999999999}`))
	f.Add([]byte("\xff\xfea\x00\n\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		for m, err := range Read(bytes.NewReader(file), Auto) {
			if err == nil && m.Timestamp.Year() > 0 && m.Timestamp.Year() < 9999 {
				roundTrip(t, m)
			}
		}
	})
}
