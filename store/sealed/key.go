package sealed

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Key is a 256-bit secret. Printing one shows nothing of it.
type Key [32]byte

// NewKey returns a random key.
func NewKey() Key {
	var key Key
	rand.Read(key[:])
	return key
}

// Encode returns the key in base64, for [ParseKeys].
func (k Key) Encode() string { return base64.StdEncoding.EncodeToString(k[:]) }

// Format keeps the key out of formatted text.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[key]") }

// MarshalText keeps the key out of structured logs.
func (Key) MarshalText() ([]byte, error) { return []byte("[key]"), nil }

// ParseKeys reads keys in base64 or hex, one a line or separated by commas. It
// ignores quotes, blank lines and comments that start with #. Its errors never
// quote the text.
func ParseKeys(text string) ([]Key, error) {
	if strings.Contains(text, "\x00") {
		return nil, errors.New("the encryption keys are binary or UTF-16; save them as UTF-8 text, in base64 or hex")
	}
	var keys []Key
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for _, field := range strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(",\"' \t\r\n\ufeff", r) }) {
			key, ok := parseKey(field)
			if !ok {
				return nil, fmt.Errorf("encryption key %d has %d characters and is not 32 bytes in base64 or hex; make one with `openssl rand -base64 32`", len(keys)+1, len(field))
			}
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("no encryption key is given; make one with `openssl rand -base64 32`")
	}
	return keys, nil
}

// parseKey is never in doubt: 32 bytes are 64 characters of hex or 43 of base64.
func parseKey(text string) (Key, bool) {
	unpadded := strings.TrimRight(text, "=")
	for _, decode := range []func(string) ([]byte, error){
		func(s string) ([]byte, error) { return hex.DecodeString(strings.TrimPrefix(strings.ToLower(s), "0x")) },
		base64.RawStdEncoding.DecodeString,
		base64.RawURLEncoding.DecodeString,
	} {
		if raw, err := decode(unpadded); err == nil && len(raw) == len(Key{}) {
			return Key(raw), true
		}
	}
	return Key{}, false
}
