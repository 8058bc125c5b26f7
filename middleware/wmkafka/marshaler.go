package wmkafka

import (
	"context"
	"errors"
	"strconv"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/middleware/internal/feed"
	"github.com/bezoar-go/bezoar/transport"
)

// Marshaler lets a publisher behind a middleware.Sink send the exact key, value
// and headers of a message, with their order, duplicates and nulls.
type Marshaler struct {
	// Other marshals what does not come from a Sink. Default [kafka.DefaultMarshaler].
	Other kafka.Marshaler
}

// Marshal implements [kafka.Marshaler].
func (w Marshaler) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	m := feed.Original(msg)
	if m == nil {
		if w.Other == nil {
			w.Other = kafka.DefaultMarshaler{}
		}
		return w.Other.Marshal(topic, msg)
	}
	out := &sarama.ProducerMessage{Topic: topic, Key: encoder(m.Key), Value: encoder(m.Body)}
	for _, h := range m.Headers {
		out.Headers = append(out.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
	}
	return out, nil
}

func encoder(b []byte) sarama.Encoder {
	if b == nil {
		return nil
	}
	return sarama.ByteEncoder(b)
}

// TooLarge is a middleware.SinkConfig.TooLarge for a Kafka publisher.
func TooLarge(err error) bool {
	// A producer with a valid config gives that error only for its own size limit.
	_, overLimit := errors.AsType[sarama.ConfigurationError](err)
	return overLimit || errors.Is(err, sarama.ErrMessageSizeTooLarge) || errors.Is(err, sarama.ErrMessageSetSizeTooLarge)
}

// fromRecord shares the record's bytes. Sarama does not know a topic's ID, so
// the timestamp tells a message from one of an earlier topic of the same name.
func fromRecord(r *sarama.ConsumerMessage) transport.Message {
	id := append(make([]byte, 0, 96), r.Topic...)
	for _, n := range [...]int64{int64(r.Partition), r.Offset, max(r.Timestamp.UnixMilli(), 0)} {
		id = strconv.AppendInt(append(id, '-'), n, 10)
	}
	m := transport.Message{
		ID: string(id), Topic: r.Topic, Key: r.Key, Body: r.Value, Timestamp: r.Timestamp,
		Partition: r.Partition, Offset: r.Offset, Positioned: true,
	}
	if len(r.Headers) > 0 {
		m.Headers = make([]transport.Header, len(r.Headers))
		for i, h := range r.Headers {
			m.Headers[i] = transport.Header{Key: string(h.Key), Value: h.Value}
		}
	}
	return m
}

// Decode gives the user's unmarshaler the record as it was, live or replayed.
func (a *adapter) Decode(ctx context.Context, m *transport.Message) (*message.Message, error) {
	ctx = &position{ctx, &a.keys, m}
	if _, stock := a.config.Unmarshaler.(kafka.DefaultMarshaler); stock {
		return feed.Plain(ctx, m), nil
	}
	r := &sarama.ConsumerMessage{
		Topic: m.Topic, Key: m.Key, Value: m.Body, Timestamp: m.Timestamp,
		Partition: m.Partition, Offset: m.Offset,
	}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, &sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
	}
	msg, err := a.config.Unmarshaler.Unmarshal(r)
	if msg != nil {
		msg.SetContext(ctx)
	}
	return msg, err
}

// position answers kafka.MessageKeyFromCtx and its like.
type position struct {
	context.Context
	keys *keys
	m    *transport.Message
}

func (p *position) Value(key any) any {
	switch {
	case key == p.keys.key:
		return p.m.Key
	case key == p.keys.timestamp:
		return p.m.Timestamp
	case key == p.keys.partition && p.m.Positioned:
		return p.m.Partition
	case key == p.keys.offset && p.m.Positioned:
		return p.m.Offset
	}
	return p.Context.Value(key)
}

type keys struct{ key, timestamp, partition, offset any }

// contextKeys learns the subscriber's context keys from its getters, since it
// exports no setters.
func contextKeys() (k keys) {
	kafka.MessageKeyFromCtx(asked{context.Background(), &k.key})
	kafka.MessageTimestampFromCtx(asked{context.Background(), &k.timestamp})
	kafka.MessagePartitionFromCtx(asked{context.Background(), &k.partition})
	kafka.MessagePartitionOffsetFromCtx(asked{context.Background(), &k.offset})
	return k
}

// asked notes the key that it is asked for.
type asked struct {
	context.Context
	key *any
}

func (a asked) Value(key any) any {
	*a.key = key
	return nil
}
