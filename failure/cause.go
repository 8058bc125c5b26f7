package failure

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxText is the most bytes of an error's text that are kept.
const MaxText = 2048

// Cause describes one failure. Only Text can quote the message, so only Text
// is guarded like the payload.
type Cause struct {
	Class Class `json:"class" cbor:"1,keyasint"`
	// Fingerprint is the same for one bug, whichever message meets it.
	Fingerprint string `json:"fingerprint" cbor:"2,keyasint"`
	// Type is the Go type of the innermost telling error, or of a panic's value.
	Type string `json:"type" cbor:"3,keyasint"`
	// Frame is where a panic began.
	Frame string `json:"frame,omitempty" cbor:"4,keyasint,omitempty"`
	// Text is the error's text, cleaned and cut to MaxText.
	Text string `json:"text,omitempty" cbor:"5,keyasint,omitempty"`
}

// Summary is the type and the innermost frame. It is safe to log.
func (c Cause) Summary() string {
	if c.Frame == "" {
		return c.Type
	}
	return c.Type + " at " + c.Frame
}

// TypeOf names the innermost error in err's chain that is more than text or a
// wrapper.
func TypeOf(err error) string {
	name := "error"
	for e := range Chain(err) {
		switch t := fmt.Sprintf("%T", e); t {
		case "*failure.marked", "*fmt.wrapError", "*fmt.wrapErrors", "*errors.joinError", "*errors.errorString":
		default:
			name = t
		}
	}
	return name
}

// CleanText makes text fit to store: valid UTF-8 without NUL, and at most
// MaxText bytes, with a mark where it was cut.
func CleanText(text string) string {
	const cut = "… [cut]"
	long := len(text) > MaxText
	text = strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), MaxText)], "\x00", "\ufffd"), "\ufffd")
	if !long && len(text) <= MaxText {
		return strings.Clone(text)
	}
	end := min(len(text), MaxText-len(cut))
	for end < len(text) && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + cut
}
