// Package memory is a broker inside the process, for tests. It can behave as
// each family of real broker, and can be made to fail as they do.
//
// It uses no sockets and never depends on map order, so it is deterministic
// under testing/synctest. Create the Broker inside the bubble.
package memory

import (
	"cmp"
	"hash/crc32"
	"strconv"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

// Family is a kind of broker.
type Family string

// The families.
const (
	// Log is like Kafka: partitions are shared out among a group's members, and
	// only a partition's settled prefix is committed.
	Log Family = "log"
	// Queue is like a RabbitMQ quorum queue: one consumer is active, deliveries
	// are counted, and messages have no IDs.
	Queue Family = "queue"
	// FIFO is like SQS FIFO: any consumer may receive a key that has nothing in
	// flight, deliveries are counted, and IDs are stable.
	FIFO Family = "fifo"
)

// Config describes a topic. The zero value is a log with one partition.
type Config struct {
	Family Family
	// Partitions applies to a Log. Default 1.
	Partitions int
	// DeliveryLimit is the last delivery that a Queue or FIFO makes before it
	// drops a message. Zero means no limit.
	DeliveryLimit int
	// HoldTime is how long a Queue or FIFO lets a delivery stay unsettled before
	// it revokes it. Zero means for ever.
	HoldTime time.Duration
	// Visibility is how long a FIFO hides a dead consumer's deliveries. Default 1 s.
	Visibility time.Duration
	// AckDelay is how long an ack waits in the source, where a crash loses it.
	AckDelay time.Duration
	// MaxBytes is the largest Message.Size that the topic takes. Zero means any.
	MaxBytes int
}

// Broker holds topics. It and all that it returns are safe for concurrent use.
type Broker struct {
	mu      sync.Mutex
	topics  map[string]*Topic
	created int
	changed chan struct{} // closed when a waiting Fetch should look again
}

// New returns a broker without topics.
func New() *Broker { return &Broker{topics: map[string]*Topic{}} }

// Create makes a topic, or returns the one that has that name already.
func (b *Broker) Create(name string, cfg Config) *Topic {
	defer b.change()()
	if t := b.topics[name]; t != nil {
		return t
	}
	cfg.Family, cfg.Visibility = cmp.Or(cfg.Family, Log), cmp.Or(cfg.Visibility, time.Second)
	if cfg.Partitions = max(cfg.Partitions, 1); cfg.Family == Log {
		cfg.DeliveryLimit, cfg.HoldTime = 0, 0
	} else {
		cfg.Partitions = 1
	}
	b.created++
	t := &Topic{
		broker: b, name: name, id: name + "." + strconv.Itoa(b.created), cfg: cfg,
		logs: make([][]*transport.Message, cfg.Partitions), groups: map[string]*group{},
		sent: map[string]time.Time{}, corrupt: map[position]bool{},
	}
	b.topics[name] = t
	return t
}

// Topic returns the topic of that name, or nil.
func (b *Broker) Topic(name string) *Topic {
	defer b.lock()()
	return b.topics[name]
}

// Delete removes a topic. Sends to it fail until it is created again, and its
// sources get nothing new.
func (b *Broker) Delete(name string) {
	defer b.lock()()
	delete(b.topics, name)
}

func (b *Broker) lock() (unlock func()) {
	b.mu.Lock()
	return b.mu.Unlock
}

// change locks the broker, and wakes every waiting Fetch.
func (b *Broker) change() (unlock func()) {
	b.mu.Lock()
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
	return b.mu.Unlock
}

// Topic is a log or a queue.
type Topic struct {
	broker   *Broker
	name, id string
	cfg      Config
	logs     [][]*transport.Message
	groups   map[string]*group
	sent     map[string]time.Time // a FIFO's deduplication IDs
	corrupt  map[position]bool
	keyless  int
	sendErr  error
}

type position struct{ partition, offset int }

const dedupeWindow = 5 * time.Minute

func (t *Topic) append(m *transport.Message) {
	if t.cfg.Family == FIFO && m.ID != "" {
		if at, ok := t.sent[m.ID]; ok && time.Since(at) < dedupeWindow {
			return
		}
		t.sent[m.ID] = time.Now()
	}
	p := int(crc32.ChecksumIEEE(m.Key) >> 1)
	if m.Key == nil {
		p = t.keyless
		t.keyless++
	}
	p %= len(t.logs)
	offset := len(t.logs[p])
	sent := m.Clone()
	c := &transport.Message{
		Topic: t.name, Key: sent.Key, Body: sent.Body, Headers: sent.Headers, Properties: sent.Properties,
		Timestamp: time.Now(),
	}
	if t.cfg.Family != Queue {
		c.ID = t.id + "-" + strconv.Itoa(p) + "-" + strconv.Itoa(offset)
	}
	if t.cfg.Family == Log {
		c.Partition, c.Offset, c.Positioned = int32(p), int64(offset), true
	}
	t.logs[p] = append(t.logs[p], c)
}

// FailSends makes every send to the topic fail with err, until it is called with nil.
func (t *Topic) FailSends(err error) {
	defer t.broker.lock()()
	t.sendErr = err
}

// Corrupt makes a Log's partition stall at an offset, until it is skipped.
func (t *Topic) Corrupt(partition, offset int) {
	defer t.broker.lock()()
	t.corrupt[position{partition, offset}] = true
}

// Messages returns copies of all that was ever stored, partition by partition.
func (t *Topic) Messages() []transport.Message {
	return t.list("", func(*lane, int) bool { return true })
}

// Unacked returns what the group would get if it started afresh.
func (t *Topic) Unacked(group string) []transport.Message {
	return t.list(group, func(l *lane, i int) bool {
		return i >= l.committed && (t.cfg.Family == Log || !l.slot(i).done)
	})
}

// Dropped returns the messages that the delivery limit has removed.
func (t *Topic) Dropped() []transport.Message {
	return t.list("", func(l *lane, i int) bool { return l.slot(i).dropped })
}

func (t *Topic) list(group string, want func(*lane, int) bool) []transport.Message {
	defer t.broker.lock()()
	var ms []transport.Message
	for _, l := range t.group(group).lanes {
		for i, m := range l.log() {
			if want(l, i) {
				ms = append(ms, m.Clone())
			}
		}
	}
	return ms
}

// Committed returns the group's first unsettled offset in each partition.
func (t *Topic) Committed(group string) []int64 {
	defer t.broker.lock()()
	var offsets []int64
	for _, l := range t.group(group).lanes {
		offsets = append(offsets, int64(l.committed))
	}
	return offsets
}
