package amqpwire

import (
	"reflect"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

// Whatever Value accepts can be published, and has one form that reads back as itself.
func FuzzHeader(f *testing.F) {
	for kind, text := range map[string]string{
		"bool": "true", "int8": "-7", "uint32": "7", "float32": "NaN", "float64": "1e300", "decimal": "1999e-2", "bytes": "\xff",
		"timestamp": "2024-05-01T10:00:00Z", "table": `{"base64:/w==":null,"t":{"b":"bytes:/w=="}}`, "string64": "/w==",
		"array": `[{"count":"int64:1","queue":"string:q","time":"timestamp:-99999999999999"}]`,
	} {
		f.Add(kind, []byte(text))
	}
	f.Fuzz(func(t *testing.T, kind string, text []byte) {
		m := &transport.Message{Body: []byte("b"), Headers: []transport.Header{{Key: "x-death", Type: prefix + kind, Value: text}}}
		Deaths(m)
		p, err := Publishing(m, "")
		if err != nil || Fit(&p, 0) != nil {
			return
		}
		if err := p.Headers.Validate(); err != nil {
			t.Fatal(err)
		}
		first := Message(&amqp.Delivery{Headers: p.Headers, Body: p.Body}, "q", "")
		if p, err = Publishing(&first, ""); err != nil {
			t.Fatalf("%q: %v", first.Headers, err)
		}
		if second := Message(&amqp.Delivery{Headers: p.Headers, Body: p.Body}, "q", ""); !reflect.DeepEqual(first, second) {
			t.Errorf("%q came back as %q", first.Headers, second.Headers)
		}
	})
}
