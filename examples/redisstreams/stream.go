// Package redisstreams is a transport on Redis Streams, written against
// Bezoar's public API alone. See docs/writing-a-transport.md.
//
// An entry's fields "key" and "body" are the message's, and the others are its
// headers. Give a stream a name without braces.
package redisstreams

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/transport"
)

//go:embed source.lua
var lua string
var script = redis.NewScript(lua)

// Config names a stream.
type Config struct {
	Stream string
	// Group is a source's consumer group.
	Group string
	// Lease is how long a dead source keeps the stream. Default 10 s.
	Lease time.Duration
	// MaxBytes is the largest message that a sink sends. Default 512 MiB, as in Redis.
	MaxBytes int
}

// Sink appends to an existing stream. An entry is as durable as the server's
// appendfsync and replication make it.
type Sink struct {
	client redis.UniversalClient
	cfg    Config
}

// NewSink returns a sink, and does no I/O.
func NewSink(client redis.UniversalClient, cfg Config) *Sink { return &Sink{client, cfg} }

// Send implements [transport.Sink]. One transaction keeps a key's messages in order.
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	errs, adds, tx := make([]error, len(ms)), map[int]*redis.StringCmd{}, s.client.TxPipeline()
	for i, m := range ms {
		if limit := cmp.Or(s.cfg.MaxBytes, 512<<20); m.Size() > limit {
			errs[i] = fmt.Errorf("%w: stream %s takes %d bytes", transport.ErrTooLarge, s.cfg.Stream, limit)
		} else {
			adds[i] = tx.XAdd(ctx, &redis.XAddArgs{Stream: s.cfg.Stream, NoMkStream: true, Values: encode(m)})
		}
	}
	_, err := tx.Exec(ctx)
	for i, add := range adds {
		if errors.Is(add.Err(), redis.Nil) {
			errs[i] = fmt.Errorf("stream %s does not exist", s.cfg.Stream)
		} else if add.Val() == "" { // only an entry's ID confirms it
			errs[i] = fmt.Errorf("stream %s: %w", s.cfg.Stream, cmp.Or(add.Err(), err))
		}
	}
	return transport.NewSendError(errs)
}

// Close implements [transport.Sink]. It leaves the client open.
func (*Sink) Close(context.Context) error { return nil }

// encode marks a nil value in its field's name, since Redis has none.
func encode(m *transport.Message) (fields []any) {
	add := func(name string, value []byte) {
		if value == nil {
			name = "nil:" + name
		}
		fields = append(fields, name, value)
	}
	add("key", m.Key)
	add("body", m.Body)
	for _, h := range m.Headers {
		add("header:"+h.Key, h.Value)
	}
	return fields
}

func decode(stream, id string, fields []any) *transport.Delivery {
	d := &transport.Delivery{ID: stream + "/" + id, Topic: stream}
	if len(fields) == 0 {
		d.Fault = errors.New("the entry was trimmed or deleted before it was acked")
	}
	for i := 0; i < len(fields); i += 2 {
		name, isNil := strings.CutPrefix(fields[i].(string), "nil:")
		var value []byte
		if !isNil {
			value = []byte(fields[i+1].(string))
		}
		switch name {
		case "key":
			d.Key = value
		case "body":
			d.Body = value
		default:
			d.Headers = append(d.Headers, transport.Header{Key: strings.TrimPrefix(name, "header:"), Value: value})
		}
	}
	return d
}
