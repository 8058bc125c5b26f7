// Package msgfile reads and writes message files: JSON Lines that keep every
// byte of a message and are still pleasant to type, or plain bodies, one a line.
//
//	{"key":42,"headers":{"trace":"abc"},"body":{"amount":5}}
//
// Errors name the line and never quote its data.
package msgfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bezoar-go/bezoar/transport"
)

// MaxLine is the most bytes in one line.
const MaxLine = 64 << 20

// ErrTooLong means that a line is longer than MaxLine.
var ErrTooLong = errors.New("longer than the limit of 64 MiB")

// Format says what the lines of a file are.
type Format string

// The formats.
const (
	// Auto takes the file for Messages if its first line is a JSON object with a
	// body and no field that a message lacks, and otherwise for Bodies. A line
	// that leaves doubt, or disagrees with the first, is an error.
	Auto Format = ""
	// Messages: each line is a JSON object that describes a message.
	Messages Format = "messages"
	// Bodies: each line is a body, without key or headers.
	Bodies Format = "bodies"
)

// ParseFormat reads a format's name in any letter case.
func ParseFormat(name string) (Format, error) {
	switch f := Format(strings.ToLower(strings.TrimSpace(name))); f {
	case Auto, "auto":
		return Auto, nil
	case Messages, Bodies:
		return f, nil
	}
	return "", fmt.Errorf("unknown format %.40q; the formats are auto, messages and bodies", name)
}

// Read yields the messages of a file as it reads them, and ends after an error.
// It takes UTF-8, UTF-16 with a byte order mark and either line ending, and
// skips blank lines. The messages belong to the caller.
func Read(r io.Reader, format Format) iter.Seq2[*transport.Message, error] {
	return func(yield func(*transport.Message, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(make([]byte, 64<<10), MaxLine+len("\r\n"))
		lines.Split(splitLines())
		d, n := decider{stated: format}, 0
		for lines.Scan() {
			if n++; len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			// After a failed read, the scanner hands over the part of a line that it has.
			m, err := (*transport.Message)(nil), lines.Err()
			if err == nil {
				m, err = d.message(n, lines.Bytes())
			}
			if err != nil {
				yield(nil, fmt.Errorf("line %d: %w", n, err))
				return
			}
			if !yield(m, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("line %d: %w", n+1, ErrTooLong))
		} else if err != nil {
			yield(nil, fmt.Errorf("line %d: %w", n+1, err))
		}
	}
}

// splitLines is bufio.ScanLines, but searches a long line once and not again
// after every read.
func splitLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	}
}

// ReadAll returns all the messages of a file, or none and an error.
func ReadAll(r io.Reader, format Format) ([]*transport.Message, error) {
	var all []*transport.Message
	for m, err := range Read(r, format) {
		if err != nil {
			return nil, err
		}
		all = append(all, m)
	}
	return all, nil
}

// decider holds a whole file to one format.
type decider struct {
	stated, found Format
	foundAt       int
}

const sayBodies = `to take every line as a body, set the format to "bodies"`

func (d *decider) message(n int, line []byte) (*transport.Message, error) {
	switch {
	case len(line) > MaxLine:
		return nil, ErrTooLong
	case d.stated == Bodies:
		return &transport.Message{Body: bytes.Clone(line)}, nil
	case d.stated == Messages:
		return parse(line)
	case d.stated != Auto:
		return nil, fmt.Errorf("unknown format %.40q", d.stated)
	case bytes.IndexByte(line, 0) >= 0:
		return nil, errors.New("it has a NUL byte, so the file is binary, or UTF-16 without a byte order mark: save it as UTF-8, or, " + sayBodies)
	case bytes.IndexByte(bytes.TrimSpace(line), '\r') >= 0:
		return nil, errors.New("it has a carriage return inside, so it may be several lines: save the file with LF or CRLF line endings, or, " + sayBodies)
	}
	if d.found == Messages {
		m, err := parse(line)
		if err != nil {
			return nil, fmt.Errorf("%w; line %d is a message, so this must be one too, or, %s", err, d.foundAt, sayBodies)
		}
		return m, nil
	}
	if text := bytes.TrimSpace(line); d.found == Auto && len(text) == 1 && (text[0] == '{' || text[0] == '[') {
		return nil, errors.New("this JSON goes on over several lines: put each message on one (jq -c does), or, " + sayBodies)
	}
	if !hasBody(line) {
		if d.found == Auto {
			d.found, d.foundAt = Bodies, n
		}
		return &transport.Message{Body: bytes.Clone(line)}, nil
	}
	if d.found == Bodies {
		return nil, fmt.Errorf(`it has a "body" field like a message, but line %d is a plain body: write every line as {"body":...}, or, %s`, d.foundAt, sayBodies)
	}
	m, err := parse(line)
	if err != nil {
		return nil, fmt.Errorf(`it has a "body" field like a message, but %w: mend it, or, %s`, err, sayBodies)
	}
	d.found, d.foundAt = Messages, n
	return m, nil
}
