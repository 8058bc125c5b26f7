package quarantine

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// recordJSON is a record without its body and headers.
type recordJSON struct {
	ID       string     `json:"id"`
	Consumer string     `json:"consumer"`
	State    park.State `json:"state"`
	keyJSON
	MessageID string    `json:"message_id,omitempty"`
	Topic     string    `json:"topic,omitempty"`
	Partition *int32    `json:"partition,omitempty"`
	Offset    *int64    `json:"offset,omitempty"`
	Timestamp time.Time `json:"timestamp,omitzero"`
	Group     string    `json:"consumer_group,omitempty"`
	HeldAt    time.Time `json:"held_at,omitzero"`
	Size      int       `json:"size"`

	Edited     bool `json:"edited,omitempty"`
	Unreadable bool `json:"unreadable,omitempty"`

	Line string `json:"line,omitempty"`
	// Head is set for a parked record; Followers and Due for a head.
	Head      string    `json:"head,omitempty"`
	Followers int64     `json:"followers,omitempty"`
	Due       time.Time `json:"due,omitzero"`
	*park.Failure
}

type keyJSON struct {
	Key       *string `json:"key,omitempty"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`
}

type contentJSON struct {
	Body       *string      `json:"body,omitempty"`
	BodyBase64 []byte       `json:"body_base64,omitempty"`
	Headers    []headerJSON `json:"headers,omitempty"`
	Properties []headerJSON `json:"properties,omitempty"`
}

type headerJSON struct {
	Key         string  `json:"key"`
	Value       *string `json:"value,omitempty"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
	Type        string  `json:"type,omitempty"`
}

func textOrBinary(b []byte) (*string, []byte) {
	if b == nil || !utf8.Valid(b) {
		return nil, b
	}
	return new(string(b)), nil
}

func (r *Record) summary() recordJSON {
	m := &r.Message
	j := recordJSON{
		ID: r.ID, Consumer: r.Consumer, State: r.State, MessageID: m.ID, Topic: m.Topic, Group: r.Group,
		HeldAt: r.HeldAt.UTC(), Size: len(m.Body), Edited: r.Original != nil, Unreadable: r.Unreadable, Failure: r.Failure,
	}
	j.Key, j.KeyBase64 = textOrBinary(r.OrderKey())
	if m.Positioned {
		j.Partition, j.Offset = &m.Partition, &m.Offset
	}
	// A producer's timestamp can lie outside the years that JSON's form has.
	if t := m.Timestamp.UTC(); t.Year() >= 0 && t.Year() <= 9999 {
		j.Timestamp = t
	}
	if l := r.Line; l != nil {
		if j.Line = l.ID; r.Seq == l.Head {
			j.Followers, j.Due = l.Len-1, l.Due
		} else {
			j.Head = l.HeadID()
		}
	}
	return j
}

// MarshalJSON gives the record's ID, state, key, origin and failure, but not
// its body or headers. A key that is not UTF-8 comes as "key_base64".
func (r *Record) MarshalJSON() ([]byte, error) { return json.Marshal(r.summary()) }

// MarshalJSON adds "body" (or "body_base64"; neither for a tombstone),
// "headers", "properties" and "original" to the record's form.
func (d Detail) MarshalJSON() ([]byte, error) {
	if d.Record == nil {
		return []byte("null"), nil
	}
	return json.Marshal(struct {
		recordJSON
		*contentJSON
		Original *contentJSON `json:"original,omitempty"`
	}{d.summary(), content(&d.Message), content(d.Original)})
}

func content(m *transport.Message) *contentJSON {
	if m == nil {
		return nil
	}
	headers := func(hs []transport.Header) []headerJSON {
		out := make([]headerJSON, len(hs))
		for i, h := range hs {
			out[i].Key, out[i].Type = h.Key, h.Type
			out[i].Value, out[i].ValueBase64 = textOrBinary(h.Value)
		}
		return out
	}
	c := &contentJSON{Headers: headers(m.Headers), Properties: headers(m.Properties)}
	c.Body, c.BodyBase64 = textOrBinary(m.Body)
	return c
}
