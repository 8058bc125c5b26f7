package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// textFlag is a flag whose text goes to a function.
type textFlag func(string) error

func (textFlag) String() string { return "" }
func (textFlag) Type() string   { return "string" }

// Set refuses nothing at all: in a script that is an unset variable, and it
// must not widen a selection.
func (set textFlag) Set(text string) error {
	if text == "" {
		return errors.New("the value is empty")
	}
	return set(text)
}

// once refuses a second value, which would silently replace the first.
func once(set func(string) error) textFlag {
	seen := false
	return func(text string) error {
		if seen {
			return errors.New("give this flag only once")
		}
		seen = true
		return set(text)
	}
}

// wordFlag is a flag that takes one of a few words, in any letter case.
type wordFlag[T ~string] struct {
	value *T
	words []T
}

func oneOf[T ~string](value *T, words ...T) wordFlag[T] { return wordFlag[T]{value, words} }

func (w wordFlag[T]) String() string { return string(*w.value) }

func (w wordFlag[T]) Type() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(w.words), "[]"), " ", "|")
}

func (w wordFlag[T]) Set(text string) error {
	word := T(strings.ToLower(text))
	if !slices.Contains(w.words, word) {
		return fmt.Errorf("want %s", w.Type())
	}
	*w.value = word
	return nil
}

// byteCount is a flag that takes a size such as 64MiB.
type byteCount int64

func (b *byteCount) String() string { return humanize.IBytes(uint64(*b)) }
func (b *byteCount) Type() string   { return "size" }

func (b *byteCount) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || int64(n) <= 0 {
		return errors.New("want a size such as 64MiB")
	}
	*b = byteCount(n)
	return nil
}
