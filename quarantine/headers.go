package quarantine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/bezoar-go/bezoar/transport"
)

// The headers of a DLQ copy. None holds message data or error text.
const (
	HeaderSourceTopic     = "dlq.source.topic"
	HeaderSourcePartition = "dlq.source.partition"
	HeaderSourceOffset    = "dlq.source.offset"
	HeaderSourceTimestamp = "dlq.source.timestamp.ms"
	HeaderConsumerGroup   = "dlq.consumer.group"
	HeaderExceptionClass  = "dlq.exception.class"
	HeaderStackSummary    = "dlq.stack.summary"
	HeaderAttempts        = "dlq.attempts"
	HeaderQuarantinedAt   = "dlq.quarantined.at.ms"
	HeaderFailureClass    = "dlq.failure.class"
	HeaderFingerprint     = "dlq.fingerprint"
	HeaderID              = "dlq.id"
	// HeaderReference marks a copy that carries the record's ID as its body, in
	// place of the message.
	HeaderReference = "dlq.reference"
)

// originHeaders say where a message first came from.
var originHeaders = []string{HeaderSourceTopic, HeaderSourcePartition, HeaderSourceOffset, HeaderSourceTimestamp}

// IsDLQHeader reports whether key is one of the headers of a DLQ copy.
func IsDLQHeader(key string) bool {
	switch key {
	case HeaderConsumerGroup, HeaderExceptionClass, HeaderStackSummary, HeaderAttempts, HeaderQuarantinedAt,
		HeaderFailureClass, HeaderFingerprint, HeaderID, HeaderReference:
		return true
	}
	return slices.Contains(originHeaders, key)
}

// Copy is the failed record as it goes to a DLQ: the original bytes and one of
// each dlq.* header. A message that has been through a DLQ before keeps its
// first origin, so that its size stays bounded however often it goes round.
func (r *Record) Copy() *transport.Message {
	m := &r.Message
	c := &transport.Message{ID: r.copyID(), Key: m.Key, Body: m.Body, Properties: m.Properties}
	_, returning := m.Header(HeaderSourceTopic)
	for _, h := range m.Headers {
		if !IsDLQHeader(h.Key) || returning && slices.Contains(originHeaders, h.Key) {
			c.Headers = append(c.Headers, h)
		}
	}
	c.Headers = append(c.Headers, r.headers(!returning)...)
	return c
}

// Reference is a copy that carries the record's ID and nothing of the message.
func (r *Record) Reference() *transport.Message {
	return &transport.Message{
		ID: r.copyID(), Body: []byte(r.ID),
		Headers: append(r.headers(true), transport.Header{Key: HeaderReference, Value: []byte("true")}),
	}
}

// copyID is the same for every send of one quarantine and differs for the
// next, which is what a deduplicating queue needs.
func (r *Record) copyID() string { return r.ID + "-" + strconv.Itoa(r.Failure.Replays) }

func (r *Record) headers(origin bool) []transport.Header {
	var hs []transport.Header
	text := func(key, value string) {
		if value != "" {
			hs = append(hs, transport.Header{Key: key, Value: []byte(value)})
		}
	}
	number := func(key string, n int64) { text(key, strconv.FormatInt(n, 10)) }

	if m := &r.Message; origin {
		text(HeaderSourceTopic, m.Topic)
		if m.Positioned {
			number(HeaderSourcePartition, int64(m.Partition))
			number(HeaderSourceOffset, m.Offset)
		}
		if !m.Timestamp.IsZero() {
			number(HeaderSourceTimestamp, m.Timestamp.UnixMilli())
		}
	}
	f := r.Failure
	text(HeaderConsumerGroup, cmp.Or(r.Group, r.Consumer))
	text(HeaderExceptionClass, f.Type)
	text(HeaderStackSummary, f.Summary())
	number(HeaderAttempts, int64(f.Attempts))
	number(HeaderQuarantinedAt, f.QuarantinedAt.UnixMilli())
	text(HeaderFailureClass, string(f.Class))
	text(HeaderFingerprint, f.Fingerprint)
	text(HeaderID, r.ID)
	return hs
}

// SendCopies sends each record's copy to a DLQ, and returns each one's
// outcome. With references set, or where the copy cannot fit, it sends the
// record's Reference.
func SendCopies(ctx context.Context, dlq transport.Sink, records []*Record, references bool) []error {
	copies := make([]*transport.Message, len(records))
	for i, r := range records {
		if references {
			copies[i] = r.Reference()
		} else {
			copies[i] = r.Copy()
		}
	}
	err := dlq.Send(ctx, copies...)
	errs := make([]error, len(records))
	for i, r := range records {
		if errs[i] = transport.ErrorAt(err, i); errors.Is(errs[i], transport.ErrTooLarge) && !references {
			errs[i] = dlq.Send(ctx, r.Reference())
		}
	}
	return errs
}
