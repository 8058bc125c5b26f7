package transport

import (
	"context"
	"errors"
	"time"
)

// ErrFatal marks an error that waiting cannot mend, such as a closed source.
// When Fetch returns one, the consumer stops. Test for it with errors.Is.
var ErrFatal = errors.New("cannot continue")

// Source delivers a broker's messages to one consumer.
//
// The consumer settles every delivery exactly once, by Ack or Release, and
// acks the deliveries of one key in the order in which it fetched them. The
// driver must keep that order on the way to the broker, so that whatever is
// redelivered after a crash is a suffix of each key's messages.
//
// A source takes no message from the broker before the first Fetch: a process
// that dies while starting must not use up deliveries.
type Source interface {
	// Info describes the source. It does not change.
	Info() Info

	// Fetch waits for at least one delivery and returns at most limit. Calls do
	// not overlap. When ctx ends it returns ctx's error and loses nothing:
	// messages already taken from the broker go to a later call.
	//
	// The driver reconnects by itself. It also returns each failure, so that the
	// consumer can report it; the consumer backs off and calls again, unless the
	// error wraps ErrFatal. Errors never quote a message or a secret.
	//
	// Nobody changes a delivery after Fetch has returned it. One may stay in
	// memory long after the rest, so it must keep no large shared buffer alive.
	Fetch(ctx context.Context, limit int) ([]*Delivery, error)

	// Ack says that the message needs no further delivery. It must not block:
	// the driver sends acks in the background, soon, and retries them. It is
	// called concurrently with every other method, also for deliveries whose
	// partition is revoked, where the driver acks only if that is still safe.
	Ack(d *Delivery)

	// Release gives a delivery up without having handled it. It must not block.
	// The consumer releases only when the partition is revoked or when it is
	// stopping, and then releases all later deliveries of that key too. The
	// message must come again, in order, to the partition's next owner; the
	// driver may leave that to Close.
	Release(d *Delivery)

	// Flush returns once the acks made before the call have reached the broker.
	Flush(ctx context.Context) error

	// SetIntake says how the source may take messages from the broker from now
	// on. It must not block, and applies to a Fetch that is already waiting.
	// Deliveries in hand stay valid, and those already taken from the broker may
	// still be returned by Fetch.
	SetIntake(in Intake)

	// Close flushes acks, hands unsettled messages back to the broker and frees
	// the source. It may be called more than once.
	Close(ctx context.Context) error
}

// Info is a source's declared capabilities.
type Info struct {
	// System names the broker for people, as in "kafka". No rule depends on it.
	System string
	// Name identifies the topics or queue, without secrets.
	Name string
	// Group is the broker's consumer group, if it has one.
	Group string
	// Ordered: the messages of one key arrive in order, at one process at a time.
	Ordered bool
	// Sole: messages that are in order reach only the owner of their Exclusive
	// partition, so no other process can block their key. The consumer then reads
	// the store at each new Partition and a few times a second, not for each Fetch.
	Sole bool
	// StableIDs: Message.ID is unique and the same on every redelivery.
	StableIDs bool
	// Positions: messages are Positioned, and offsets rise within a partition.
	Positions bool
	// CountsDeliveries: Delivery.Count is the broker's own count.
	CountsDeliveries bool
	// SingleReorders: after a crash, Intake.Single does not keep a key's order,
	// so the source cannot be read without a store.
	SingleReorders bool
	// DeliveryLimit is the last delivery that the broker makes before it removes
	// a message. Zero means no limit. Where it cannot be read, give the broker's
	// default.
	DeliveryLimit int
	// HoldTime is how long a delivery can stay unsettled, with whatever
	// extensions the driver makes by itself. Zero means for ever.
	HoldTime time.Duration
	// Lapse is how long the deliveries of a dead process stay hidden while newer
	// messages are delivered. Zero means that they come back first.
	Lapse time.Duration
	// Retention is how long the broker keeps an unread message. Zero means for
	// ever, or unknown.
	Retention time.Duration
}

// Intake is how a source may take messages from the broker. The zero value
// lets them flow.
type Intake struct {
	// Paused takes nothing, and keeps the group membership or queue lock.
	Paused bool
	// Single takes one message for each Fetch and none ahead of it, so that a
	// crash raises no other message's count. Only a source that counts
	// deliveries is asked for it.
	Single bool
	// Halted lists the IDs of partitions to take nothing from.
	Halted []string
}

// Delivery is one delivery of a message.
type Delivery struct {
	Message
	// From is the partition that the delivery belongs to. It is never nil.
	From *Partition
	// Count is 1 on the first delivery, 2 on the second and so on, or 0 if the
	// broker does not say.
	Count int
	// Fault is set when the driver could not turn what it received into the
	// message that was sent (a bad checksum, a missing envelope). The message
	// then carries the raw bytes, and is quarantined as malformed without
	// reaching the handler.
	Fault error
	// Values, if set, supplies context values to the handler.
	Values context.Context
	// Receipt is the driver's own.
	Receipt any
}

// Reuser is implemented by a Source that can use a delivery's memory again.
type Reuser interface {
	// Reuse may follow the Ack of d, and says that nobody refers to d or its
	// slices any more. It must not block.
	Reuse(d *Delivery)
}

// Log is implemented by a Source over partitioned logs.
type Log interface {
	// Committed returns the group's next offset to read, by Partition.ID, for
	// every partition of the source's topics, whoever owns it; -1 if it has none.
	Committed(ctx context.Context) (map[string]int64, error)
	// Progress describes the partitions that this process owns. It does no I/O.
	Progress() []Progress
	// Skip moves a stalled partition past what cannot be read. It does nothing
	// unless this process owns the partition and it is stalled at that offset.
	Skip(partitionID string, offset int64)
}

// Progress is the state of one owned partition.
type Progress struct {
	ID        string `json:"id"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Offset is the first offset that is not settled.
	Offset int64 `json:"offset"`
	// Lag is the number of offsets from Offset to the end of the log.
	Lag int64 `json:"lag"`
	// Oldest is the timestamp of the message at Offset, or failing that of the
	// last one delivered. It is zero when there is no lag.
	Oldest time.Time `json:"oldest,omitzero"`
	// Stall, if not empty, says why the data at StallOffset cannot be read.
	Stall       string `json:"stall,omitempty"`
	StallOffset int64  `json:"stall_offset,omitempty"`
}
