package quarantine

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// View is a way to show a payload.
type View string

// The views. The zero View picks the first of them that suits the payload.
const (
	ViewJSON View = "json"
	ViewText View = "text"
	ViewHex  View = "hex"
	// ViewNone is what Render reports for a nil payload, such as a tombstone's.
	ViewNone View = "none"
)

// ParseView reads a view's name in any letter case. "auto" is the zero View.
func ParseView(name string) (View, error) {
	switch v := View(strings.ToLower(strings.TrimSpace(name))); v {
	case "", "auto":
		return "", nil
	case ViewJSON, ViewText, ViewHex:
		return v, nil
	}
	return "", refusal{fmt.Errorf("unknown view %.40q; the views are auto, json, text and hex", name)}
}

// Rendered is a payload made fit to show.
type Rendered struct {
	// View is the one that was used: what is not JSON is never shown as JSON.
	View View `json:"view"`
	// Text has no control character but newline and tab, and no invisible one.
	Text string `json:"text"`
	// Size is the whole payload's, and Cut says that Text shows only its start.
	Size int  `json:"size"`
	Cut  bool `json:"cut,omitempty"`
}

// Render shows a payload as indented JSON, text or a hex dump. A positive limit
// is the most bytes of it to show. The result is safe in a terminal; a page
// must still escape it as HTML.
func Render(payload []byte, view View, limit int) Rendered {
	r := Rendered{View: view, Size: len(payload), Cut: limit > 0 && len(payload) > limit}
	if payload == nil {
		return Rendered{View: ViewNone}
	}
	shown := payload
	if r.Cut {
		shown = payload[:limit]
	}
	if view == "" || view == ViewJSON {
		if text, ok := indent(shown); ok && !r.Cut {
			r.View, r.Text = ViewJSON, text
			return r
		}
		if r.View = ViewText; !utf8.Valid(payload) || bytes.IndexByte(payload, 0) >= 0 {
			r.View = ViewHex
		}
	}
	if r.View == ViewHex {
		r.Text = hex.Dump(shown)
	} else {
		r.View, r.Text = ViewText, visible(string(shown), true)
	}
	return r
}

func indent(payload []byte) (string, bool) {
	// Indenting grows with the square of the depth.
	const deepest = 64
	depth := 0
	for _, b := range payload {
		switch b {
		case '[', '{':
			if depth++; depth > deepest {
				return "", false
			}
		case ']', '}':
			depth = max(0, depth-1)
		}
	}
	var out bytes.Buffer
	if !utf8.Valid(payload) || json.Indent(&out, bytes.TrimSpace(payload), "", "  ") != nil {
		return "", false
	}
	return escapeRunes(out.String(), "%04x", func(r rune) bool { return r != '\n' && hidden(r) }), true
}

// Visible makes text from a message, such as a key or an error, safe to show
// on one line. Control characters, escape sequences, bidirectional overrides,
// other invisible characters and bytes that are not UTF-8 become Go escapes.
func Visible(text string) string { return visible(text, false) }

// VisibleLines is Visible, but keeps newlines and tabs.
func VisibleLines(text string) string { return visible(text, true) }

func visible(text string, lines bool) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case lines && (r == '\n' || r == '\t'):
			out.WriteRune(r)
		case r == utf8.RuneError && size == 1 || hidden(r):
			quoted := fmt.Sprintf("%+q", text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		default:
			out.WriteRune(r)
		}
		text = text[size:]
	}
	return out.String()
}

func hidden(r rune) bool { return !unicode.IsPrint(r) }

// escapeRunes writes the chosen runes as JSON escapes, in that format of digits.
func escapeRunes(text, digits string, choose func(rune) bool) string {
	var out strings.Builder
	for _, r := range text {
		if !choose(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u`+digits, unit)
		}
	}
	return out.String()
}
