package kafka

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/transport"
)

// topicID tells a topic from an earlier one of the same name. It is zero
// before Kafka 2.8.
type topicID [16]byte

func (id topicID) short() string {
	sum := sha256.Sum256(id[:])
	return hex.EncodeToString(sum[:4])
}

// partitionID cannot be ambiguous, because only the group may hold a slash.
func partitionID(group string, tp topicPartition, id topicID) string {
	return fmt.Sprintf("%s/%s.%s/%d", group, tp.topic, id.short(), tp.partition)
}

// idPrefix followed by an offset is a message's ID.
func idPrefix(tp topicPartition, id topicID) string {
	return fmt.Sprintf("%s.%s-%d-", tp.topic, id.short(), tp.partition)
}

// storage is the memory behind one message. A message holds copies, since one
// that is kept would otherwise keep a whole response alive.
type storage struct {
	data    []byte
	headers []transport.Header
}

// fill makes m a copy of r, over whatever the storage held.
func (s *storage) fill(m *transport.Message, r *kgo.Record, tp topicPartition, prefix string) {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	s.data, s.headers = fitted(s.data, size), fitted(s.headers, len(r.Headers))
	var id [128]byte
	m.ID, m.Topic = string(strconv.AppendInt(append(id[:0], prefix...), r.Offset, 10)), tp.topic
	m.Partition, m.Offset, m.Positioned = tp.partition, r.Offset, true
	m.Key, m.Body, m.Headers, m.Timestamp = s.keep(r.Key), s.keep(r.Value), nil, time.Time{}
	// Kafka writes -1 for a record without a time.
	if r.Timestamp.Unix() >= 0 {
		m.Timestamp = r.Timestamp
	}
	for _, h := range r.Headers {
		s.headers = append(s.headers, transport.Header{Key: h.Key, Value: s.keep(h.Value)})
		m.Headers = slices.Clip(s.headers)
	}
}

func (s *storage) keep(b []byte) []byte {
	if b == nil {
		return nil
	}
	s.data = append(s.data, b...)
	return slices.Clip(s.data[len(s.data)-len(b):])
}

// fitted returns an empty slice, never nil, with room for n. It is old unless
// that is so much larger that the window's count of bytes would be untrue.
func fitted[T any](old []T, n int) []T {
	if old == nil || cap(old) < n || cap(old) > n+n/2+16 {
		return slices.Grow([]T{}, n)
	}
	clear(old[min(n, len(old)):])
	return old[:0]
}
