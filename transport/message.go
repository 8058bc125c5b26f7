// Package transport defines a message and the two seams that a broker driver
// implements: [Source] and [Sink]. Drivers are thin. Every rule about retries,
// order and quarantine lives above these seams and asks [Info] for
// capabilities, never for a broker's name.
package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"time"
)

// Message is one message, byte for byte. A nil slice and an empty one are
// different values everywhere in it.
type Message struct {
	// ID names the message. It is the same on every attempt and replay, and
	// across redeliveries where Info.StableIDs is set. A source that has no ID
	// leaves it empty and the consumer makes one. A Sink whose broker
	// deduplicates uses it as the deduplication ID.
	ID string
	// Topic is the topic or queue that the message was read from.
	Topic string
	// Key orders the message. Nil means that it has none.
	Key []byte
	// Body is nil for a tombstone.
	Body []byte
	// Headers keeps the broker's order and duplicates.
	Headers []Header
	// Properties holds the broker's own fields that are not headers, such as
	// "amqp.content_type" or "amqp.routing_key".
	Properties []Header
	// Timestamp is the broker's or producer's time, or zero. A Sink never sets
	// it on what it sends: an old time would make the copy expire early.
	Timestamp time.Time
	// Partition and Offset are the position in a log. They mean something only
	// when Positioned is set.
	Offset     int64
	Partition  int32
	Positioned bool
}

// Header is one header or property.
type Header struct {
	Key   string
	Value []byte
	// Type is empty for the broker's ordinary kind of value (bytes or a string).
	// Otherwise a driver names it, as in "amqp.int64" or "sqs.Number", and Value
	// is its text form where it has one. A driver sends a type that it does not
	// know as an ordinary value.
	Type string
}

// Header returns the value of the last header with the given key.
func (m *Message) Header(key string) ([]byte, bool) {
	for _, h := range slices.Backward(m.Headers) {
		if h.Key == key {
			return h.Value, true
		}
	}
	return nil, false
}

// Size is the number of bytes in the key, body, headers and properties.
func (m *Message) Size() int {
	n := len(m.Key) + len(m.Body)
	for i := range m.Headers {
		n += len(m.Headers[i].Key) + len(m.Headers[i].Value)
	}
	for i := range m.Properties {
		n += len(m.Properties[i].Key) + len(m.Properties[i].Value)
	}
	return n
}

// Clone returns a copy that shares no mutable bytes with m.
func (m *Message) Clone() Message {
	c := *m
	buf := arena(make([]byte, 0, m.Size()))
	c.Key, c.Body = buf.bytes(m.Key), buf.bytes(m.Body)
	c.Headers, c.Properties = buf.headers(m.Headers), buf.headers(m.Properties)
	return c
}

// arena lets a clone make one allocation for all of its bytes.
type arena []byte

func (a *arena) bytes(b []byte) []byte {
	if b == nil {
		return nil
	}
	start := len(*a)
	*a = append(*a, b...)
	return (*a)[start:len(*a):len(*a)]
}

func (a *arena) headers(hs []Header) []Header {
	hs = slices.Clone(hs)
	for i := range hs {
		hs[i].Value = a.bytes(hs[i].Value)
	}
	return hs
}

// Digest is a hash of the topic, key, body and headers, whatever the headers'
// order. It stands in for an ID when attempts are counted on a source that has
// none. Equal digests do not make two messages the same message.
func (m *Message) Digest() string {
	h := sha256.New()
	field := func(b []byte) {
		h.Write(binary.AppendUvarint(nil, uint64(len(b))))
		h.Write(b)
	}
	field([]byte(m.Topic))
	field(m.Key)
	field(m.Body)
	byKey := func(a, b Header) int { return strings.Compare(a.Key, b.Key) }
	for _, x := range slices.SortedStableFunc(slices.Values(m.Headers), byKey) {
		field([]byte(x.Key))
		field(x.Value)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}
