package park

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

const someLine = "0123456789abcdef"

func FuzzEntryRoundTrip(f *testing.F) {
	f.Add("\xff", []byte{}, []byte("body"), int64(-1<<63), true)
	f.Add("name", []byte("k"), []byte{}, int64(1714557600000), false)
	f.Fuzz(func(t *testing.T, text string, key, body []byte, n int64, tombstone bool) {
		m := transport.Message{
			ID: text, Topic: text, Key: key, Body: body, Offset: n, Partition: int32(n), Positioned: tombstone,
			Headers: []transport.Header{{Key: text, Value: key, Type: text}, {Key: text}}, Timestamp: time.UnixMilli(n),
		}
		if tombstone {
			m.Body = nil
		}
		if m.Timestamp.IsZero() {
			m.Timestamp = time.Time{}
		}
		value, err := encodeEntry(&Entry{Message: m, Original: &m, Group: text})
		if err != nil {
			t.Fatal(err)
		}
		got, err := decodeEntry(EntryKey(RecordID(someLine, 7)), value)
		if err != nil || !reflect.DeepEqual(got.Message, m) || !reflect.DeepEqual(got.Original, &m) || got.Group != text || got.Seq != 7 {
			t.Errorf("got %+v and %v, want %+v", got, err, m)
		}
	})
}

func FuzzDamagedItem(f *testing.F) {
	entry, err := encodeEntry(&Entry{Message: transport.Message{Body: []byte("b"), Headers: []transport.Header{{Key: "h"}}}})
	line, err2 := encoder.Marshal(&Line{State: Quarantined, Len: 1, Next: 1, Failure: &Failure{Attempts: 1}})
	if err := errors.Join(err, err2); err != nil {
		f.Fatal(err)
	}
	for _, seed := range [][]byte{entry, line, []byte(sealedMagic), {0xf6}, {0x9b, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		_, entryErr := decodeEntry(EntryKey(RecordID(someLine, 0)), value)
		_, lineErr := decodeLine(LineKey(someLine), value)
		for _, err := range []error{entryErr, lineErr} {
			if err != nil && !errors.Is(err, store.ErrUnreadable) {
				t.Errorf("got %v, want store.ErrUnreadable", err)
			}
		}
	})
}
