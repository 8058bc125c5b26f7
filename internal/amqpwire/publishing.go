package amqpwire

import (
	"bytes"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// inert is put before the name of a value that the broker would act on.
	inert = "x-original-"

	// MaxName is the length limit of a name or a text property.
	MaxName = 255
	// amqp091 drops the connection of a consumer that receives more than these.
	maxDepth, maxEntries = 32, 8192
	// The broker adds counters and x-death without checking that the frame still
	// fits, and a frame that does not ends the connection of every consumer.
	spareBytes, spareEntries = 1024, 16
)

// Publishing converts m to a persistent publishing that shares no bytes with
// it. The key goes in the header keyHeader, unless that is empty or m has it.
//
// Headers that share a name become one array. What the broker would act on
// again (CC, BCC, its counters, user-id, expiration) becomes a header named
// "x-original-" and that name.
func Publishing(m *transport.Message, keyHeader string) (amqp.Publishing, error) {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: bytes.Clone(m.Body)}
	var t table
	for _, h := range m.Headers {
		v, err := Value(h)
		if err != nil {
			return p, err
		}
		switch h.Key {
		case "CC", "BCC", deliveryCount, acquiredCount:
			t.add(inert+h.Key, v)
		default:
			t.add(h.Key, v)
		}
	}
	for _, h := range m.Properties {
		if err := restore(&p, &t, h.Key, string(h.Value)); err != nil {
			return p, err
		}
	}
	if _, has := t.fields[keyHeader]; !has && keyHeader != "" && m.Key != nil {
		t.add(keyHeader, string(m.Key))
	}
	if m.Body == nil {
		t.add(tombstone, true)
	}
	p.Headers = t.fields
	return p, nil
}

func restore(p *amqp.Publishing, t *table, key, text string) (err error) {
	switch key {
	case propContentType:
		p.ContentType = text
	case propContentEncoding:
		p.ContentEncoding = text
	case propCorrelationID:
		p.CorrelationId = text
	case propReplyTo:
		p.ReplyTo = text
	case propMessageID:
		p.MessageId = text
	case propType:
		p.Type = text
	case propAppID:
		p.AppId = text
	case propUserID:
		t.add(inert+"user-id", text)
	case propExpiration:
		t.add(inert+"expiration", text)
	case propPriority:
		p.Priority, err = parseInt[uint8](text)
	case propTimestamp:
		var v any
		v, err = parseScalar("timestamp", text)
		p.Timestamp, _ = v.(time.Time)
	}
	if err != nil {
		return fmt.Errorf("the property %s does not hold a value of its type", key)
	}
	return nil
}

// table gathers the values of a repeated name into an array.
type table struct {
	fields   amqp.Table
	repeated map[string][]any
}

func (t *table) add(name string, v any) {
	if t.fields == nil {
		t.fields = amqp.Table{}
	}
	if first, seen := t.fields[name]; seen {
		if t.repeated == nil {
			t.repeated = map[string][]any{}
		}
		if t.repeated[name] == nil {
			t.repeated[name] = []any{first}
		}
		t.repeated[name] = append(t.repeated[name], v)
		v = t.repeated[name]
	}
	t.fields[name] = v
}

// Fit returns an error that wraps [transport.ErrTooLarge] unless p's headers
// and properties can be sent, and received again, in a frame of frameSize
// bytes. Zero means no limit. The client does not check this, and the broker
// answers by closing the connection.
func Fit(p *amqp.Publishing, frameSize int) error {
	size, err := fieldSize(p.Headers, 0)
	if err != nil {
		return err
	}
	// Frame envelope, content header, delivery mode, priority and timestamp.
	size += 8 + 14 + 1 + 1 + 8
	for _, text := range [...]string{p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.MessageId, p.Type, p.AppId} {
		if len(text) > MaxName {
			return tooLarge("a property has %d bytes, and AMQP allows %d", len(text), MaxName)
		}
		size += 1 + len(text)
	}
	if room := frameSize - spareBytes; frameSize > 0 && size > room {
		return tooLarge("headers and properties have %d bytes, and a frame has room for %d", size, room)
	}
	return nil
}

func fieldSize(v any, depth int) (int, error) {
	const tag, length = 1, 4
	size := tag + length
	var children []any
	switch v := v.(type) {
	case nil:
		return tag, nil
	case bool, int8, uint8:
		return tag + 1, nil
	case int16, uint16:
		return tag + 2, nil
	case int32, uint32, float32:
		return tag + 4, nil
	case string:
		return size + len(v), nil
	case []byte:
		return size + len(v), nil
	case []any:
		children = v
	case amqp.Table:
		for name, field := range v {
			if len(name) > MaxName {
				return 0, tooLarge("a header's name has %d bytes, and AMQP allows %d", len(name), MaxName)
			}
			size += 1 + len(name)
			children = append(children, field)
		}
	default:
		return tag + 8, nil
	}
	if depth >= maxDepth || len(children) > maxEntries-spareEntries {
		return 0, tooLarge("headers may nest %d deep, with %d entries in a table or array", maxDepth, maxEntries-spareEntries)
	}
	for _, child := range children {
		n, err := fieldSize(child, depth+1)
		if err != nil {
			return 0, err
		}
		size += n
	}
	return size, nil
}

func tooLarge(format string, args ...any) error {
	return fmt.Errorf("%w: %s", transport.ErrTooLarge, fmt.Sprintf(format, args...))
}
