package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bezoar-go/bezoar/internal/msgfile"
	"github.com/bezoar-go/bezoar/transport"
)

// replacementFormat says what the file of `replay --replace` is.
type replacementFormat string

const (
	replaceAuto    replacementFormat = "auto"
	replaceBody    replacementFormat = "body"
	replaceMessage replacementFormat = "message"
)

func (a *app) readReplacement(path string, format replacementFormat) (*transport.Message, error) {
	in, err := a.openInput(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, msgfile.MaxLine+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > msgfile.MaxLine:
		return nil, fmt.Errorf("%s is %w", path, msgfile.ErrTooLong)
	case format == replaceBody:
		return &transport.Message{Body: data}, nil
	case len(bytes.TrimSpace(data)) == 0:
		return nil, fmt.Errorf("%s is empty; for an empty body, add --replace-format body", path)
	}
	// Around JSON, an editor's byte order mark and last line break are not data.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if text = bytes.TrimSpace(text); err == nil && json.Valid(text) {
		data = text
	}
	m, err := oneMessage(text)
	switch {
	case err == nil:
		return m, nil
	case format == replaceMessage || bytes.Contains(text, []byte(`"record_id"`)) && bytes.Contains(text, []byte(`"body`)):
		return nil, fmt.Errorf("%s is not one exported message: %w; to take it as the body, add --replace-format body", path, err)
	}
	return &transport.Message{Body: data}, nil
}

// oneMessage reads a line of a message file, which an editor may have indented.
func oneMessage(text []byte) (*transport.Message, error) {
	var line bytes.Buffer
	if bytes.ContainsRune(text, '\n') && json.Compact(&line, text) == nil {
		text = line.Bytes()
	}
	ms, err := msgfile.ReadAll(bytes.NewReader(text), msgfile.Messages)
	if err != nil {
		return nil, err
	}
	if len(ms) != 1 {
		return nil, errors.New("it has " + counted(len(ms), "message"))
	}
	return ms[0], nil
}
