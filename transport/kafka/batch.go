package kafka

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Places in a record batch's header.
const (
	lengthAt    = 8
	epochAt     = 12
	magicAt     = 16
	lastDeltaAt = 23
	countAt     = 57
	headerBytes = 61
)

// cursor says what to fetch from one partition.
type cursor struct {
	topicPartition
	topicID topicID
	leader  leader
	next    int64
	// lastEpoch is the leader epoch of the data before next, or -1. With it the
	// broker can tell that the log was truncated under the reader.
	lastEpoch int32
}

// fetchRequest keeps the cursors' order, in which the broker spends maxBytes.
func fetchRequest(cursors []cursor, maxBytes int32, wait time.Duration) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.SessionEpoch, req.IsolationLevel = -1, -1, readCommitted
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, maxBytes, int32(wait.Milliseconds())
	for i, c := range cursors {
		if i == 0 || cursors[i-1].topic != c.topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: c.topic, TopicID: c.topicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = c.partition, c.next, partitionBytes
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = c.leader.epoch, c.lastEpoch
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	return req
}

// answers is a response, by partition.
type answers map[topicPartition]*kmsg.FetchResponseTopicPartition

// fetchFrom sends req to a broker.
func fetchFrom(ctx context.Context, client *kgo.Client, node int32, req *kmsg.FetchRequest) (answers, error) {
	resp, err := req.RequestWith(ctx, client.Broker(int(node)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, fmt.Errorf("kafka: fetch from broker %d: %w", node, err)
	}
	// Newer brokers answer with a topic's ID instead of its name.
	names := map[topicID]string{}
	for _, t := range req.Topics {
		names[t.TopicID] = t.Topic
	}
	got := answers{}
	for _, t := range resp.Topics {
		topic := cmp.Or(t.Topic, names[t.TopicID])
		for i := range t.Partitions {
			got[topicPartition{topic, t.Partitions[i].Partition}] = &t.Partitions[i]
		}
	}
	return got, nil
}

// rawLog is a fetched stretch of one partition. It is decoded a batch at a
// time, because decoding a whole response takes memory without bound: the
// broker's limits count compressed bytes.
type rawLog struct {
	data []byte
	// aborted lists the aborted transactions not yet reached, by first offset;
	// aborting holds the producers that are inside one.
	aborted  []kmsg.FetchResponseTopicPartitionAbortedTransaction
	aborting map[int64]bool
}

func newRawLog(p *kmsg.FetchResponseTopicPartition) rawLog {
	log := rawLog{data: p.RecordBatches, aborted: p.AbortedTransactions}
	if len(log.aborted) > 0 {
		log.aborting = map[int64]bool{}
		slices.SortFunc(log.aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
			return cmp.Compare(a.FirstOffset, b.FirstOffset)
		})
	}
	return log
}

// batchSize is the size of the first batch, or 0 if it is not all there: a
// broker cuts the last batch short to fit its limits.
func (l *rawLog) batchSize() int {
	if len(l.data) <= magicAt {
		return 0
	}
	size := epochAt + int64(binary.BigEndian.Uint32(l.data[lengthAt:]))
	if size <= magicAt || size > int64(len(l.data)) {
		return 0
	}
	return int(size)
}

// header reads where a whole batch begins and ends, and its leader epoch or -1.
func header(raw []byte) (base, end int64, epoch int32) {
	base = int64(binary.BigEndian.Uint64(raw))
	if raw[magicAt] != 2 || len(raw) < headerBytes {
		return base, base + 1, -1
	}
	return base, base + 1 + int64(binary.BigEndian.Uint32(raw[lastDeltaAt:])), int32(binary.BigEndian.Uint32(raw[epochAt:]))
}

// after is where c will be once log's whole batches have been read.
func (c cursor) after(log rawLog) cursor {
	for size := log.batchSize(); size > 0; size = log.batchSize() {
		_, c.next, c.lastEpoch = header(log.data[:size])
		log.data = log.data[size:]
	}
	return c
}

// visible drops transaction markers and aborted records.
func (l *rawLog) visible(records []*kgo.Record) []*kgo.Record {
	if len(records) == 0 {
		return nil
	}
	first := records[0]
	for len(l.aborted) > 0 && l.aborted[0].FirstOffset <= first.Offset {
		l.aborting[l.aborted[0].ProducerID] = true
		l.aborted = l.aborted[1:]
	}
	if first.Attrs.IsControl() {
		delete(l.aborting, first.ProducerID)
		return nil
	}
	if first.Attrs.IsTransactional() && l.aborting[first.ProducerID] {
		return nil
	}
	return records
}

// batch is one decoded batch. Its records last until the next decode.
type batch struct {
	records []*kgo.Record
	end     int64 // the offset after the batch
	epoch   int32
}

// stall describes data that cannot be read.
type stall struct {
	reason string
	// resume is the offset after that data.
	resume int64
	// lasting means that reading again would not help.
	lasting bool
}

// decoder decodes batches, one at a time.
type decoder struct {
	decompressor kgo.Decompressor
	maxBytes     int
	pools        []kgo.Pool
}

func newDecoder(client *kgo.Client, maxBytes int) decoder {
	// The client's decompressor is the only one that honours the size limit.
	decompressor, _ := client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	return decoder{decompressor, maxBytes, []kgo.Pool{new(scratch)}}
}

// scratch lends franz-go the same records for every batch.
type scratch struct{ records []kgo.Record }

func (s *scratch) GetRecords(n int) []kgo.Record {
	// Old records would keep old responses alive.
	clear(s.records)
	s.records = slices.Grow(s.records[:0], n)[:n]
	return s.records
}

func (*scratch) PutRecords([]kgo.Record) {}

// decode takes the first batch off log, which must hold a whole one, and
// returns its records from offset from.
func (d decoder) decode(log *rawLog, from int64) (batch, *stall) {
	size := log.batchSize()
	raw := log.data[:size]
	log.data = log.data[size:]

	base, end, epoch := header(raw)
	b, leastEnd := batch{epoch: epoch}, end
	if end > base+1 {
		leastEnd = min(end, base+int64(binary.BigEndian.Uint32(raw[countAt:])))
	}
	err := kgo.ErrMaxDecompress
	if size <= d.maxBytes {
		var p kgo.FetchPartition
		opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: from, Pools: d.pools}
		p, b.end = kgo.ProcessFetchPartition(opts, &kmsg.FetchResponseTopicPartition{RecordBatches: raw}, d.decompressor, nil)
		b.records, err = log.visible(p.Records), p.Err
	}
	switch {
	case errors.Is(err, kgo.ErrMaxDecompress):
		reason := fmt.Sprintf("the batch is larger than max_batch_bytes (%d) when uncompressed", d.maxBytes)
		return batch{}, &stall{reason: reason, resume: max(end, from+1), lasting: true}
	case err == nil && b.end >= end:
		return b, nil
	case err == nil:
		err = errors.New("it holds fewer records than it claims")
	}
	// A damaged header may claim good batches' offsets too. The next batch's
	// own offset is better evidence, and failing that the smaller claim.
	if len(log.data) >= lengthAt {
		leastEnd = int64(binary.BigEndian.Uint64(log.data))
	}
	return batch{}, &stall{reason: "the batch is corrupt: " + err.Error(), resume: max(leastEnd, from+1)}
}
