package sealed

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/bezoar-go/bezoar/store"
)

// magic starts every encrypted value, and package park recognises it. No plain
// value starts with a zero byte.
const magic = "\x00bzs"

// A value is header, salt, nonce, ciphertext and tag. GCM allows a key only
// 2^32 random nonces, which a busy store would use up, so each commit derives
// its own AES key from a new salt.
const (
	header   = magic + "\x01"
	saltSize = 16
)

type salt [saltSize]byte

func derive(key Key, s salt) (cipher.AEAD, error) {
	secret, err := hkdf.Key(sha256.New, key[:], s[:], header, len(key))
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// place binds a value to where it is stored. Keys hold no zero byte, so no two
// places read alike.
func place(space, key string) []byte { return []byte(key + "\x00" + space) }

// seal returns an encrypted copy of puts.
func seal(key Key, space string, puts []store.Put) ([]store.Put, error) {
	var s salt
	rand.Read(s[:])
	aead, err := derive(key, s)
	if err != nil {
		return nil, fmt.Errorf("encrypt: %w", err)
	}
	sealed := make([]store.Put, len(puts))
	for i, put := range puts {
		if len(put.Value) > 0 {
			out := make([]byte, 0, len(header)+saltSize+len(put.Value)+aead.Overhead())
			put.Value = aead.Seal(append(append(out, header...), s[:]...), nil, put.Value, place(space, put.Key))
		}
		sealed[i] = put
	}
	return sealed, nil
}

// opener decrypts the items of one call, which mostly share a few salts.
type opener struct {
	keys    []Key
	space   string
	derived map[derivation]cipher.AEAD
}

type derivation struct {
	key  int
	salt salt
}

// open returns the plaintext, and the index of the key that gave it.
func (o *opener) open(it store.Item) ([]byte, int, error) {
	unreadable := func(why string) ([]byte, int, error) {
		return nil, 0, fmt.Errorf("%w: item %s of %q: %s", store.ErrUnreadable, it.Key, o.space, why)
	}
	rest, ok := bytes.CutPrefix(it.Value, []byte(header))
	switch {
	case isPlain(it.Value):
		return unreadable("it is not encrypted; encrypt the store with Rotate, or open it without a key")
	case !ok || len(rest) < saltSize:
		return unreadable("it is damaged, or was encrypted by a later version")
	}
	for i, key := range o.keys {
		d := derivation{i, salt(rest)}
		if o.derived[d] == nil {
			aead, err := derive(key, d.salt)
			if err != nil {
				return nil, 0, fmt.Errorf("decrypt: %w", err)
			}
			o.derived[d] = aead
		}
		if plain, err := o.derived[d].Open(nil, nil, rest[saltSize:], place(o.space, it.Key)); err == nil {
			return plain, i, nil
		}
	}
	return unreadable("wrong key, or the value was altered; give the key that wrote it too")
}

func isPlain(value []byte) bool { return len(value) > 0 && value[0] != 0 }
