package feed

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/bezoar-go/bezoar/transport"
)

// UUIDHeader carries a message's UUID, as it does in Watermill's marshalers.
const UUIDHeader = "_watermill_message_uuid"

// Plain converts m as far as a Watermill message can hold it: the last header
// of a name wins. The payload is shared.
func Plain(ctx context.Context, m *transport.Message) *message.Message {
	msg := message.NewMessageWithContext(ctx, "", m.Body)
	for _, h := range m.Headers {
		if h.Key == UUIDHeader {
			msg.UUID = string(h.Value)
		} else {
			msg.Metadata[h.Key] = string(h.Value)
		}
	}
	return msg
}

type originalKey struct{}

// WithOriginal lets a marshaler publish m itself, of which a Watermill message
// holds only a part.
func WithOriginal(ctx context.Context, m *transport.Message) context.Context {
	return context.WithValue(ctx, originalKey{}, m)
}

// Original returns the message that msg was made from by a Sink, or nil.
func Original(msg *message.Message) *transport.Message {
	m, _ := msg.Context().Value(originalKey{}).(*transport.Message)
	return m
}
