package amqpwire

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	deliveryCount = "x-delivery-count"
	acquiredCount = "x-acquired-count"
	// tombstone marks a nil body, which AMQP cannot tell from an empty one.
	tombstone = "x-bezoar-tombstone"

	propExchange        = "amqp.exchange"
	propRoutingKey      = "amqp.routing_key"
	propContentType     = "amqp.content_type"
	propContentEncoding = "amqp.content_encoding"
	propDeliveryMode    = "amqp.delivery_mode"
	propPriority        = "amqp.priority"
	propCorrelationID   = "amqp.correlation_id"
	propReplyTo         = "amqp.reply_to"
	propExpiration      = "amqp.expiration"
	propMessageID       = "amqp.message_id"
	propTimestamp       = "amqp.timestamp"
	propType            = "amqp.type"
	propUserID          = "amqp.user_id"
	propAppID           = "amqp.app_id"
)

// Message converts a delivery from queue, sharing its body. Headers are sorted
// by name and leave out the broker's counters. The key is the text of the
// header keyHeader, if that is not empty. The ID stays empty, because nothing
// makes a publisher's message-id unique.
func Message(d *amqp.Delivery, queue, keyHeader string) transport.Message {
	m := transport.Message{Topic: queue, Body: d.Body, Timestamp: d.Timestamp, Properties: properties(d)}
	if m.Body == nil {
		m.Body = []byte{}
	}
	for name, v := range d.Headers {
		switch {
		case name == deliveryCount || name == acquiredCount:
		case name == tombstone && v == true && len(d.Body) == 0:
			m.Body = nil
		default:
			if m.Headers == nil {
				m.Headers = make([]transport.Header, 0, len(d.Headers))
			}
			m.Headers = append(m.Headers, header(name, v))
		}
	}
	slices.SortFunc(m.Headers, func(a, b transport.Header) int { return strings.Compare(a.Key, b.Key) })
	if keyHeader != "" {
		m.Key, _ = m.Header(keyHeader)
	}
	return m
}

// properties lists those that are set, in two allocations.
func properties(d *amqp.Delivery) []transport.Header {
	all := [...]struct{ key, text string }{
		{propExchange, d.Exchange},
		{propRoutingKey, d.RoutingKey},
		{propContentType, d.ContentType},
		{propContentEncoding, d.ContentEncoding},
		{propDeliveryMode, octet(d.DeliveryMode)},
		{propPriority, octet(d.Priority)},
		{propCorrelationID, d.CorrelationId},
		{propReplyTo, d.ReplyTo},
		{propExpiration, d.Expiration},
		{propMessageID, d.MessageId},
		{propTimestamp, instant(d.Timestamp)},
		{propType, d.Type},
		{propUserID, d.UserId},
		{propAppID, d.AppId},
	}
	var count, size int
	for i := range all {
		count += min(len(all[i].text), 1)
		size += len(all[i].text)
	}
	set, buf := make([]transport.Header, 0, count), make([]byte, 0, size)
	for i := range all {
		if p := &all[i]; p.text != "" {
			buf = append(buf, p.text...)
			set = append(set, transport.Header{Key: p.key, Value: slices.Clip(buf[len(buf)-len(p.text):])})
		}
	}
	return set
}

func octet(n uint8) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(int(n))
}

func instant(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	_, text := formatScalar(t)
	return text
}

// Count returns 1 for a first delivery, 2 for the second and so on.
//
// The broker passes a publisher's own counter headers through, so they mean
// nothing on a first delivery. RabbitMQ 4.3 counts some returns only in
// x-acquired-count, and older versions never write it. Taking the higher of
// the two means that a forged one cannot hide the approach of the limit.
func Count(d *amqp.Delivery) int {
	if !d.Redelivered {
		return 1
	}
	failed, _ := d.Headers[deliveryCount].(int64)
	acquired, _ := d.Headers[acquiredCount].(int64)
	return int(min(max(failed, acquired, 1), math.MaxInt32-1)) + 1
}

// Death is one entry of x-death: the broker dead-lettered the message from
// Queue, Count times for this Reason, first at Time.
type Death struct {
	Queue, Reason string
	Count         int64
	Time          time.Time
}

// Deaths returns the entries of m's x-death header, newest first. It leaves
// out whatever is not in the broker's form.
func Deaths(m *transport.Message) []Death {
	var deaths []Death
	for _, h := range m.Headers {
		if h.Key != "x-death" {
			continue
		}
		v, _ := Value(h)
		entries, _ := v.([]any)
		for _, entry := range entries {
			if table, ok := entry.(amqp.Table); ok {
				var d Death
				d.Queue, _ = table["queue"].(string)
				d.Reason, _ = table["reason"].(string)
				d.Count, _ = table["count"].(int64)
				d.Time, _ = table["time"].(time.Time)
				deaths = append(deaths, d)
			}
		}
	}
	return deaths
}
