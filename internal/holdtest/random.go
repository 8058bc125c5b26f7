package holdtest

import (
	"math/rand/v2"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

var awkward = []string{
	"null", `"quoted"`, `{"a": [1.0, "\u00e9"]}`, "{}\n", " {}", "[1] ", "42", "é😀\u202e\x1b[2J\u2028", "\xff\x00", "\r\n", `\"`, "\ufeff", "\ufffd",
}

// Random returns a message of the kinds that encodings get wrong: nil and empty
// values, binary, text that looks like JSON, and repeated and typed headers.
func Random(r *rand.Rand) transport.Message {
	value := func() []byte {
		switch r.IntN(5) {
		case 0:
			return nil
		case 1:
			return []byte{}
		case 2:
			b := make([]byte, r.IntN(100))
			for i := range b {
				b[i] = byte(r.Uint32())
			}
			return b
		}
		return []byte(awkward[r.IntN(len(awkward))])
	}
	headers := func() []transport.Header {
		if r.IntN(4) == 0 {
			return nil
		}
		hs := make([]transport.Header, r.IntN(5))
		for i := range hs {
			hs[i] = transport.Header{Key: string(value()), Value: value(), Type: []string{"", "amqp.int64"}[r.IntN(2)]}
		}
		return hs
	}
	m := transport.Message{ID: string(value()), Topic: string(value()), Key: value(), Body: value(), Headers: headers(), Properties: headers()}
	if r.IntN(2) == 0 {
		m.Positioned, m.Partition, m.Offset = true, r.Int32(), r.Int64()
		m.Timestamp = time.UnixMilli(r.Int64() >> r.IntN(40))
	}
	return m
}
