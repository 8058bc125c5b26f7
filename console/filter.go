package console

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
)

// maxKey keeps the URL of a search within what proxies accept.
const maxKey = 2048

// keySealer encrypts a key that is searched for. The key is message data, and
// URLs end up in access logs and the browser's history.
type keySealer struct{ aead cipher.AEAD }

func newKeySealer(token string) (keySealer, error) {
	secret, err := hkdf.Key(sha256.New, []byte(strings.TrimSpace(token)), nil, "bezoar console search", 32)
	if err != nil {
		return keySealer{}, err
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return keySealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return keySealer{aead}, err
}

func (s keySealer) seal(key string) string {
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nil, nil, []byte(key), nil))
}

func (s keySealer) open(text string) ([]byte, error) {
	key, err := base64.RawURLEncoding.DecodeString(text)
	if err == nil {
		key, err = s.aead.Open([]byte{}, nil, key, nil)
	}
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "The key in this link was encrypted under another token. Search for it again.")
	}
	return key, nil
}

// search is the request's consumer and filter, as URLs and forms carry them.
func (v *visit) search() url.Values {
	q := url.Values{}
	for _, field := range []string{"name", "group", "class", "state", "sealed_key", "topic", "since", "until"} {
		if text := strings.TrimSpace(v.form.Get(field)); text != "" {
			q.Set(field, text)
		}
	}
	return q
}

// find turns the filter's form into a URL.
func (v *visit) find() error {
	q, key := v.search(), v.form.Get("key")
	if len(key) > maxKey {
		return refuse(http.StatusBadRequest, "The key is longer than the limit of %s. Use `bezoar ls --key`.", size(maxKey))
	}
	if key != "" {
		q.Set("sealed_key", v.keys.seal(key))
	}
	return v.redirect("records", q)
}

func (v *visit) filter() (f quarantine.Filter, err error) {
	q := v.search()
	f = quarantine.Filter{Group: q.Get("group"), Class: failure.Class(q.Get("class")), Topic: q.Get("topic")}
	if q.Has("state") {
		f.States = []park.State{park.State(q.Get("state"))}
	}
	if q.Has("sealed_key") {
		if f.Key, err = v.keys.open(q.Get("sealed_key")); err != nil {
			return f, err
		}
	}
	if f.Since, err = formTime(q, "since"); err != nil {
		return f, err
	}
	f.Until, err = formTime(q, "until")
	return f, err
}

// formTime reads what a datetime-local input sends, as UTC, or RFC 3339.
func formTime(q url.Values, field string) (time.Time, error) {
	if !q.Has(field) {
		return time.Time{}, nil
	}
	for _, layout := range []string{"2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		if t, err := time.Parse(layout, q.Get(field)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, refuse(http.StatusBadRequest, "%s is %.40q; want a time in UTC such as 2006-01-02T15:04.", field, q.Get(field))
}

// selection is the ticked records, or all that the filter selects. A form says
// which it means, so that ticking nothing never selects everything.
func (v *visit) selection() (quarantine.Selection, error) {
	if v.form.Get("scope") == "filter" {
		f, err := v.filter()
		return quarantine.Selection{Filter: f}, err
	}
	if len(v.form["id"]) == 0 {
		return quarantine.Selection{}, refuse(http.StatusBadRequest, "No record is ticked. Go back, and tick at least one.")
	}
	return quarantine.Selection{IDs: v.form["id"]}, nil
}
