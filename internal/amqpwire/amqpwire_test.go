package amqpwire

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestValuesRoundTripAloneAndNested(t *testing.T) {
	for _, c := range []struct {
		value      any
		kind, text string
	}{
		{nil, "", ""},
		{"", "", ""},
		{"int64:1", "", "int64:1"},
		{"\xff\x00", "", "\xff\x00"},
		{[]byte{}, "amqp.bytes", ""},
		{[]byte{0xff}, "amqp.bytes", "\xff"},
		{true, "amqp.bool", "true"},
		{int8(-128), "amqp.int8", "-128"},
		{uint8(255), "amqp.uint8", "255"},
		{int16(-3), "amqp.int16", "-3"},
		{uint16(65535), "amqp.uint16", "65535"},
		{int32(-5), "amqp.int32", "-5"},
		{uint32(math.MaxUint32), "amqp.uint32", "4294967295"},
		{int64(math.MaxInt64), "amqp.int64", "9223372036854775807"},
		{float32(0.1), "amqp.float32", "0.1"},
		{math.Inf(-1), "amqp.float64", "-Inf"},
		{amqp.Decimal{Value: -1999, Scale: 2}, "amqp.decimal", "-1999e-2"},
		{time.Unix(1714557600, 0), "amqp.timestamp", "2024-05-01T10:00:00Z"},
		{time.Unix(1714557600000, 0), "amqp.timestamp", "1714557600000"},
		{[]any{}, "amqp.array", "[]"},
		{amqp.Table{"b": nil, "a": int8(1), "\xff": "x"}, "amqp.table", `{"a":"int8:1","b":null,"base64:/w==":"string:x"}`},
	} {
		h := header("k", c.value)
		equal(t, [2]string{h.Type, string(h.Value)}, [2]string{c.kind, c.text})
		for _, want := range []any{c.value, []any{c.value, amqp.Table{"base64:x": c.value}}} {
			got, err := Value(header("k", want))
			equal(t, err, nil)
			equal(t, got, want)
		}
	}
}

func TestBadTypedTextIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, kind := range []string{"bool", "int8", "float64", "decimal", "timestamp", "array", "table"} {
		_, err := Value(transport.Header{Type: prefix + kind, Value: []byte("secret")})
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

func TestCount(t *testing.T) {
	for name, c := range map[string]struct {
		again   bool
		headers amqp.Table
		want    int
	}{
		"first":               {false, nil, 1},
		"forged on the first": {false, amqp.Table{deliveryCount: int64(9), acquiredCount: int64(9)}, 1},
		"classic queue":       {true, nil, 2},
		"up to 4.2":           {true, amqp.Table{deliveryCount: int64(4)}, 5},
		"4.3 after nacks":     {true, amqp.Table{acquiredCount: int64(3)}, 4},
		"4.3 after both":      {true, amqp.Table{deliveryCount: int64(1), acquiredCount: int64(3)}, 4},
		"forged low":          {true, amqp.Table{deliveryCount: int64(7), acquiredCount: int64(-1)}, 8},
		"forged type":         {true, amqp.Table{deliveryCount: "9"}, 2},
		"forged huge":         {true, amqp.Table{deliveryCount: int64(math.MaxInt64)}, math.MaxInt32},
	} {
		t.Run(name, func(t *testing.T) {
			d := &amqp.Delivery{Redelivered: c.again, Headers: c.headers}
			equal(t, Count(d), c.want)
			equal(t, len(Message(d, "q", "").Headers), 0)
		})
	}
}

func TestPublishingKeepsLiveValuesAsData(t *testing.T) {
	at := time.Unix(1714557600, 0)
	m := Message(&amqp.Delivery{
		Body: []byte("b"), Headers: amqp.Table{"CC": []any{"other"}}, UserId: "u", Expiration: "1", DeliveryMode: amqp.Transient,
		ContentType: "ct", ContentEncoding: "ce", Priority: 3, CorrelationId: "c", ReplyTo: "r", MessageId: "m", Timestamp: at, Type: "t", AppId: "a",
	}, "q", "")
	m.Key = []byte("k")
	m.Headers = append(m.Headers, header("BCC", "x"), header(deliveryCount, int64(3)),
		header("dup", []any{"1"}), header("dup", nil), transport.Header{Key: "dup", Value: []byte("3"), Type: "sqs.Number"})
	got, err := Publishing(&m, "key")
	equal(t, err, nil)
	equal(t, got, amqp.Publishing{
		Body: []byte("b"), DeliveryMode: amqp.Persistent,
		ContentType: "ct", ContentEncoding: "ce", Priority: 3, CorrelationId: "c", ReplyTo: "r", MessageId: "m", Timestamp: at, Type: "t", AppId: "a",
		Headers: amqp.Table{
			"key": "k", "dup": []any{[]any{"1"}, nil, "3"}, "x-original-CC": []any{"other"}, "x-original-BCC": "x",
			"x-original-x-delivery-count": int64(3), "x-original-user-id": "u", "x-original-expiration": "1",
		},
	})
}

func TestFit(t *testing.T) {
	deep := any(nil)
	for range maxDepth {
		deep = []any{deep}
	}
	long := strings.Repeat("x", 256)
	for name, p := range map[string]amqp.Publishing{
		"frame":    {Headers: amqp.Table{"a": make([]byte, 131000)}},
		"name":     {Headers: amqp.Table{"a": amqp.Table{long: nil}}},
		"property": {MessageId: long},
		"depth":    {Headers: amqp.Table{"a": deep}},
		"entries":  {Headers: amqp.Table{"a": make([]any, 8193)}},
	} {
		if err := Fit(&p, 131072); !errors.Is(err, transport.ErrTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
	equal(t, Fit(&amqp.Publishing{Headers: amqp.Table{"a": make([]byte, 129000)}}, 131072), nil)
}
