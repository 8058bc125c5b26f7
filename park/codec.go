package park

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// Values are CBOR, which keeps nil apart from empty. Text that is not UTF-8 is
// let through, because keys and header names are any bytes. The options are
// constants, so neither call can fail.
var (
	encoder, _ = cbor.EncOptions{Time: cbor.TimeRFC3339NanoUTC}.EncMode()
	decoder, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32}.DecMode()
)

const sealedMagic = "\x00bzs"

func decode[T any](key string, value []byte) (*T, error) {
	if bytes.HasPrefix(value, []byte(sealedMagic)) {
		return nil, fmt.Errorf("%w: this store is encrypted, and no key was given", store.ErrUnreadable)
	}
	v := new(T)
	if err := decoder.Unmarshal(value, v); err != nil {
		return nil, fmt.Errorf("%w: item %s is damaged", store.ErrUnreadable, key)
	}
	return v, nil
}

func decodeLine(key string, value []byte) (*Line, error) {
	l, err := decode[Line](key, value)
	if err != nil {
		return nil, err
	}
	l.ID = key[len(linePrefix):]
	l.stored = l.footprint()
	return l, nil
}

type wireEntry struct {
	Message    wireMessage  `cbor:"1,keyasint"`
	Original   *wireMessage `cbor:"2,keyasint,omitempty"`
	HeldAt     int64        `cbor:"3,keyasint"`
	Group      string       `cbor:"4,keyasint,omitempty"`
	Identity   string       `cbor:"5,keyasint,omitempty"`
	Suspect    bool         `cbor:"6,keyasint,omitempty"`
	Unreadable bool         `cbor:"7,keyasint,omitempty"`
	Unkeyed    bool         `cbor:"8,keyasint,omitempty"`
}

type wireMessage struct {
	_                   struct{} `cbor:",toarray"`
	ID, Topic           string
	Key, Body           []byte
	Headers, Properties []wireHeader
	// A producer's timestamp can be any number, so it is not kept as a date.
	Seconds    int64
	Nanos      int
	Offset     int64
	Partition  int32
	Positioned bool
}

type wireHeader struct {
	_     struct{} `cbor:",toarray"`
	Key   string
	Value []byte
	Type  string
}

func convert[A, B any](list []A, f func(A) B) []B {
	if list == nil {
		return nil
	}
	out := make([]B, len(list))
	for i, v := range list {
		out[i] = f(v)
	}
	return out
}

func toWire(m *transport.Message) wireMessage {
	header := func(h transport.Header) wireHeader { return wireHeader{Key: h.Key, Value: h.Value, Type: h.Type} }
	return wireMessage{
		ID: m.ID, Topic: m.Topic, Key: m.Key, Body: m.Body,
		Headers: convert(m.Headers, header), Properties: convert(m.Properties, header),
		Seconds: m.Timestamp.Unix(), Nanos: m.Timestamp.Nanosecond(),
		Offset: m.Offset, Partition: m.Partition, Positioned: m.Positioned,
	}
}

func (w *wireMessage) message() transport.Message {
	header := func(h wireHeader) transport.Header { return transport.Header{Key: h.Key, Value: h.Value, Type: h.Type} }
	m := transport.Message{
		ID: w.ID, Topic: w.Topic, Key: w.Key, Body: w.Body,
		Headers: convert(w.Headers, header), Properties: convert(w.Properties, header),
		Offset: w.Offset, Partition: w.Partition, Positioned: w.Positioned,
	}
	if t := time.Unix(w.Seconds, int64(w.Nanos)); !t.IsZero() {
		m.Timestamp = t
	}
	return m
}

func encodeEntry(e *Entry) ([]byte, error) {
	w := wireEntry{
		Message: toWire(&e.Message), HeldAt: e.HeldAt.UnixMilli(), Group: e.Group,
		Identity: e.Identity, Suspect: e.Suspect, Unreadable: e.Unreadable, Unkeyed: e.Unkeyed,
	}
	if e.Original != nil {
		w.Original = new(toWire(e.Original))
	}
	return encoder.Marshal(&w)
}

func decodeEntry(key string, value []byte) (*Entry, error) {
	w, err := decode[wireEntry](key, value)
	if err != nil {
		return nil, err
	}
	e := &Entry{
		Message: w.Message.message(), HeldAt: time.UnixMilli(w.HeldAt), Group: w.Group,
		Identity: w.Identity, Suspect: w.Suspect, Unreadable: w.Unreadable, Unkeyed: w.Unkeyed, size: int64(len(value)),
	}
	if w.Original != nil {
		e.Original = new(w.Original.message())
	}
	_, e.Seq, err = ParseRecordID(key[len(entryPrefix):])
	return e, err
}
