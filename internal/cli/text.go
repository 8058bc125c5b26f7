package cli

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// plain makes text safe for one line of a terminal. Control characters,
// direction overrides and bytes that are not UTF-8 are written as Go escapes.
func plain(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case strconv.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
		text = text[size:]
	}
	return b.String()
}
