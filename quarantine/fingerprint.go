package quarantine

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// fingerprintText and fingerprintBody bound the work of one fingerprint.
	fingerprintText = 512
	fingerprintBody = 16 << 10
	blank           = "\x00"
)

var (
	quoted = regexp.MustCompile("\"(?:[^\"\\\\]|\\\\.)*(?:\"|$)|\\B'(?:[^'\\\\]|\\\\.)*'\\B|`[^`]*`|\\{.*(?:\\}|$)")
	// A status is kept: "status 404" and "status 500" are two bugs.
	status = regexp.MustCompile(`(?i)\b(?:status|http|sqlstate|code)[ :=]+([0-9][0-9A-Z]{2,4})\b`)
)

// Fingerprint names the bug behind a failure of m. It covers the class, the
// type, the function of the frame, and the words of the first line of text
// that are not data: what is quoted, holds a digit, looks like an address, or
// is a value of the message itself is left out.
func Fingerprint(c failure.Cause, m *transport.Message) string {
	text, _, _ := strings.Cut(strings.TrimSpace(c.Text[:min(len(c.Text), fingerprintText)]), "\n")
	text = quoted.ReplaceAllString(text, blank)
	for _, value := range values(m, text) {
		text = replaceWord(text, value)
	}
	var words []string
	for _, match := range status.FindAllStringSubmatch(text, 2) {
		words = append(words, match[1])
	}
	for word := range strings.FieldsSeq(text) {
		// Whatever was cut off the end of a long text must not matter.
		if word = strings.TrimFunc(word, isEdge); word != "" && !isData(word) && len(words) < 24 {
			words = append(words, word)
		}
	}
	function, _, _ := strings.Cut(c.Frame, " ")
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s\n%s\n%s", c.Class, c.Type, function, strings.Join(words, " ")))
	return hex.EncodeToString(sum[:6])
}

func isEdge(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) }

func isData(word string) bool {
	if len(word) > 40 || strings.ContainsAny(word, blank+"@\ufffd") || strings.ContainsFunc(word, unicode.IsDigit) {
		return true
	}
	// An ID can lack digits by chance: all of it hex, or its letter case at random.
	if len(word) >= 8 && strings.Trim(strings.ToLower(word), "abcdef-") == "" {
		return true
	}
	upper := 0
	for _, r := range word {
		if unicode.IsUpper(r) {
			upper++
		}
	}
	return len(word) >= 10 && upper*10 >= len(word)*3 && upper*10 <= len(word)*8
}

// values returns the message's key, header values and JSON string values that
// occur in text, longest first.
func values(m *transport.Message, text string) []string {
	var found []string
	add := func(value string) {
		if value != "" && len(value) <= len(text) && strings.Contains(text, value) {
			found = append(found, value)
		}
	}
	add(string(m.Key[:min(len(m.Key), fingerprintText+1)]))
	for _, h := range m.Headers[:min(len(m.Headers), 100)] {
		add(string(h.Value[:min(len(h.Value), fingerprintText+1)]))
	}
	parts := strings.Split(strings.ReplaceAll(string(m.Body[:min(len(m.Body), fingerprintBody)]), `\"`, ""), `"`)
	for i := 1; i+1 < len(parts); i += 2 {
		if name := strings.HasPrefix(strings.TrimSpace(parts[i+1]), ":"); !name {
			add(parts[i])
		}
	}
	slices.SortStableFunc(found, func(a, b string) int { return len(b) - len(a) })
	return found
}

// replaceWord blanks value wherever it is not part of a longer word.
func replaceWord(text, value string) string {
	var out strings.Builder
	for {
		before, after, ok := strings.Cut(text, value)
		out.WriteString(before)
		if !ok {
			return out.String()
		}
		if strings.TrimRightFunc(before, unicode.IsLetter) == before && strings.TrimLeftFunc(after, unicode.IsLetter) == after {
			out.WriteString(blank)
		} else {
			out.WriteString(value)
		}
		text = after
	}
}
