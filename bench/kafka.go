package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const maxKafkaBatch = 16 << 20

type kafkaBroker struct {
	seeds kgo.Opt
	admin *kadm.Client
}

func seeds(server string) kgo.Opt { return kgo.SeedBrokers(strings.Split(server, ",")...) }

func dialKafka(server string) (broker, error) {
	admin, err := kadm.NewOptClient(seeds(server))
	return kafkaBroker{seeds(server), admin}, err
}

func (k kafkaBroker) create(ctx context.Context, j *job, name string) error {
	configs := map[string]*string{"max.message.bytes": new("20000000")}
	if _, err := k.admin.CreateTopic(ctx, int32(j.Partitions), -1, configs, name); err != nil {
		return err
	}
	// Partitions get their leaders a moment after the answer.
	return eventually(ctx, func() error {
		_, err := k.depth(ctx, name)
		return err
	})
}

func (k kafkaBroker) load(ctx context.Context, w workload, name string) error {
	opts := []kgo.Opt{
		k.seeds, kgo.DefaultProduceTopic(name), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(50_000), kgo.MaxBufferedBytes(4 * maxKafkaBatch),
		kgo.ProducerBatchMaxBytes(int32(min(max(256<<10, 2*w.Size), maxKafkaBatch))),
	}
	if w.Pace > 0 {
		opts = append(opts, kgo.ProducerLinger(0))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	var failed atomic.Pointer[error]
	failed.Store(new(error))
	confirm := func(_ *kgo.Record, err error) {
		if err != nil {
			failed.Store(new(err))
		}
	}
	for m := range w.messages() {
		if err := cmp.Or(ctx.Err(), *failed.Load()); err != nil {
			return err
		}
		record := &kgo.Record{Key: m.Key, Value: m.Body}
		if w.DeadLetters {
			record.Headers = springHeaders(stamp(m.Body).index())
		}
		client.Produce(ctx, record, confirm)
	}
	return cmp.Or(client.Flush(ctx), *failed.Load())
}

func springHeaders(offset uint32) []kgo.RecordHeader {
	return []kgo.RecordHeader{
		{Key: "kafka_dlt-original-topic", Value: []byte("orders")},
		{Key: "kafka_dlt-original-partition", Value: make([]byte, 4)},
		{Key: "kafka_dlt-original-offset", Value: binary.BigEndian.AppendUint64(nil, uint64(offset))},
		{Key: "kafka_dlt-exception-fqcn", Value: []byte("java.lang.IllegalArgumentException")},
		{Key: "kafka_dlt-exception-message", Value: []byte("unknown currency")},
	}
}

func (k kafkaBroker) depth(ctx context.Context, name string) (n int64, err error) {
	ends, err := k.admin.ListEndOffsets(ctx, name)
	ends.Each(func(o kadm.ListedOffset) { n += o.Offset })
	return n, cmp.Or(err, ends.Error())
}

func (k kafkaBroker) remove(ctx context.Context, name string) error {
	_, err := k.admin.DeleteTopic(ctx, name)
	return err
}

func (k kafkaBroker) close() { k.admin.Close() }
