package main

import (
	"encoding/binary"
	"iter"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// place is where a workload's messages wait.
type place string

const (
	onKafka  place = "kafka"
	onRabbit place = "rabbitmq"
	onSQS    place = "sqs"
	// onStore holds them in the store, beside an empty Kafka topic.
	onStore place = "store"
)

// A workload decides its messages: equal workloads give equal messages.
type workload struct {
	Place                      place
	Messages, Size, Partitions int
	// Keys is zero for a key of its own on each message.
	Keys   int
	Skewed bool
	// Poison is the share of messages that can never succeed. BadHead makes the first one such.
	Poison  float64
	BadHead bool
	// Pace, if set, sends that many a second while the subject runs, in place of a backlog.
	Pace int
	// DeadLetters adds the headers of Spring Kafka's dead letters.
	DeadLetters bool
}

func (w workload) hasPoison() bool { return w.Poison > 0 || w.BadHead }

// A stamp is the start of a body. java/src/Meter.java reads the same layout.
type stamp []byte

func (s stamp) index() uint32   { return binary.BigEndian.Uint32(s) }
func (s stamp) key() uint32     { return binary.BigEndian.Uint32(s[4:]) }
func (s stamp) seq() uint32     { return binary.BigEndian.Uint32(s[8:]) }
func (s stamp) sent() time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(s[12:]))) }
func (s stamp) poison() bool    { return s[20] == 1 }

func (w workload) messages() iter.Seq[transport.Message] {
	return func(yield func(transport.Message) bool) {
		source := rand.NewChaCha8([32]byte{})
		random := rand.New(source)
		filler := make([]byte, w.Size)
		_, _ = source.Read(filler) // It never fails.
		zipf := rand.NewZipf(random, 1.1, 1, uint64(max(w.Keys, 1)-1))
		seqs := make([]uint32, w.Keys)
		var tick <-chan time.Time
		if w.Pace > 0 {
			tick = time.Tick(time.Second / time.Duration(w.Pace))
		}
		for i := range w.Messages {
			key, seq := i, uint32(0)
			if w.Keys > 0 {
				if key = random.IntN(w.Keys); w.Skewed {
					key = int(zipf.Uint64())
				}
				seq = seqs[key]
				seqs[key]++
			}
			body := slices.Clone(filler)
			binary.BigEndian.PutUint32(body, uint32(i))
			binary.BigEndian.PutUint32(body[4:], uint32(key))
			binary.BigEndian.PutUint32(body[8:], seq)
			if tick != nil {
				<-tick
				binary.BigEndian.PutUint64(body[12:], uint64(time.Now().UnixNano()))
			}
			if body[20] = 0; random.Float64() < w.Poison || w.BadHead && i == 0 {
				body[20] = 1
			}
			if !yield(transport.Message{Key: strconv.AppendInt([]byte("customer-"), int64(key), 10), Body: body}) {
				return
			}
		}
	}
}
