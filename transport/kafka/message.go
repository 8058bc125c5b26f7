package kafka

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/transport"
)

// Deliveries are allocated in slabs. One message that is kept keeps its whole
// slab alive, so slabs are small, and hold copies rather than the response.
const (
	slabMessages = 64
	slabBytes    = 32 << 10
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

// slab copies as many leading records as fit one slab, and at least one.
func slab(records []*kgo.Record, tp topicPartition, prefix string) []transport.Delivery {
	var n, size, headerCount int
	for n < min(len(records), slabMessages) && size < slabBytes {
		r := records[n]
		size += len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			size += len(h.Value)
		}
		headerCount += len(r.Headers)
		n++
	}
	data := make([]byte, 0, size)
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		data = append(data, b...)
		return slices.Clip(data[len(data)-len(b):])
	}
	var digits [20]byte
	var ids strings.Builder
	ids.Grow(n * (len(prefix) + len(strconv.AppendInt(digits[:0], records[n-1].Offset, 10))))
	headers := make([]transport.Header, 0, headerCount)

	deliveries := make([]transport.Delivery, n)
	for i, r := range records[:n] {
		m := &deliveries[i].Message
		start := ids.Len()
		ids.WriteString(prefix)
		ids.Write(strconv.AppendInt(digits[:0], r.Offset, 10))
		m.ID, m.Topic = ids.String()[start:], tp.topic
		m.Partition, m.Offset, m.Positioned = tp.partition, r.Offset, true
		m.Key, m.Body = keep(r.Key), keep(r.Value)
		// Kafka writes -1 for a record without a time.
		if r.Timestamp.Unix() >= 0 {
			m.Timestamp = r.Timestamp
		}
		if len(r.Headers) > 0 {
			for _, h := range r.Headers {
				headers = append(headers, transport.Header{Key: h.Key, Value: keep(h.Value)})
			}
			m.Headers = slices.Clip(headers[len(headers)-len(r.Headers):])
		}
	}
	return deliveries
}
