package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// Config describes a consumer. Only Name, Source and Store are needed; the
// zero value of every other field is its default.
type Config struct {
	// Name identifies the consumer in the store. Its processes share it, and it
	// outlives a change of broker.
	Name string
	// Source is read by Run, and closed when Run returns.
	Source transport.Source
	// Store holds delayed, quarantined and parked messages. It may be nil if the
	// source counts deliveries, DLQ is set and OnPoison is Skip. Run does not
	// close it.
	Store store.Store
	// DLQ, if set, gets one copy of each quarantined message. Run does not close it.
	DLQ transport.Sink
	// DLQReferences sends the record's ID to the DLQ in place of the message.
	DLQReferences bool

	// Concurrency is the most handlers that run at once. Default 32.
	Concurrency int
	// Timeout is the deadline of one attempt. A handler that has not returned
	// 5 s after it (or after twice the Timeout, if that is sooner, but at least
	// 1 s) is abandoned. Default 30 s.
	Timeout time.Duration
	// DrainTimeout is how long Run may take to return once its context has
	// ended. Handlers still running after four fifths of it are cancelled.
	// Default 25 s.
	DrainTimeout time.Duration

	// Order says which messages run one at a time. Default OrderByKey.
	Order Order
	// Key replaces the broker's key for ordering. It gets its own copy of the
	// message, and nil means no key. A transient error is retried; a message for
	// which it fails otherwise is quarantined as malformed, under the broker's key.
	Key func(*Message) ([]byte, error)
	// KeyScheme names what Key computes. Change it when Key changes. Run refuses
	// a change of Order, Key or KeyScheme while any key is blocked, because new
	// messages would overtake held ones, unless AdoptKeyScheme is set.
	KeyScheme      string
	AdoptKeyScheme bool

	// OnPoison is what happens to a message that has used up its policy.
	// Default ParkKey.
	OnPoison Strategy
	// Rules are asked in turn for an error's class, before the built-in ones. A
	// rule returns "" to pass.
	Rules []func(error) Class
	// Policies replaces the default policy of the classes that it names:
	//
	//	malformed, invalid  {}
	//	unknown             {Retries: 1, Backoff: 200ms}
	//	transient           {Retries: 3, Backoff: 200ms, Patience: 24h}
	Policies map[Class]Policy
	// Redact rewrites an error's text before it is stored.
	Redact func(text string) string

	// Limits bounds memory and the store.
	Limits Limits
	// Owner is the team that alerts and tools name.
	Owner string
	// Retention is how long a quarantined or imported record is kept if it
	// blocks no key. Default for ever.
	Retention time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// Observers are told what happens.
	Observers []Observer
}

// Order says which messages must run one at a time, in order.
type Order string

// The orders.
const (
	// OrderByKey orders the messages of each key. Keyless ones are independent.
	OrderByKey Order = "key"
	// OrderByPartition orders each Kafka partition, or the whole queue.
	OrderByPartition Order = "partition"
	// OrderNone treats every message as independent.
	OrderNone Order = "none"
)

// Strategy is what happens to a poison message.
type Strategy string

// The strategies. A message that crashes or hangs the process is quarantined
// under each of them.
const (
	// ParkKey quarantines it, and parks its key's later messages behind it.
	ParkKey Strategy = "park"
	// Skip quarantines it, and lets its key go on without it.
	Skip Strategy = "skip"
	// Halt leaves it at the broker and stops its partition, until a restart or
	// an operator's resume.
	Halt Strategy = "halt"
	// KeepRetrying delays it for ever, with its key's later messages parked.
	KeepRetrying Strategy = "retry"
)

// Policy is the route of one class of failure. The count of failures is the
// message's own, whatever their classes were.
type Policy struct {
	// Retries is how many failures are retried before anything else is done.
	Retries int
	// Backoff is the wait before the first retry; each later one is three times
	// as long, with jitter. A wait over 5 s is spent in the store.
	Backoff time.Duration
	// Patience is how long the message may then be delayed (5 s, doubling to
	// 5 min) before it counts as poison. Only time in which other messages
	// succeeded counts.
	Patience time.Duration
}

// Limits bounds what a consumer keeps.
type Limits struct {
	// Window and WindowBytes bound the messages in memory. Defaults 10,000 and
	// 32 MiB. One fetch can overshoot WindowBytes.
	Window      int
	WindowBytes int64
	// Held and HeldBytes cap the messages in the store. At the cap the consumer
	// pauses. Defaults 1,000,000 and 1 GiB.
	Held      int64
	HeldBytes int64
	// A message with more than MessageBytes or Headers is quarantined as
	// malformed, without running. Defaults 32 MiB and 10,000.
	MessageBytes int
	Headers      int
	// Abandoned is the most hung handlers that the process puts up with. Past
	// it, Run returns ErrAbandoned. Default twice Concurrency, and at least 64.
	Abandoned int
}

// prepared returns the config with its defaults, or all that is wrong with it.
func (c Config) prepared() (Config, error) {
	c.Concurrency = cmp.Or(c.Concurrency, 32)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 25*time.Second)
	c.Order = cmp.Or(c.Order, OrderByKey)
	c.OnPoison = cmp.Or(c.OnPoison, ParkKey)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("consumer", c.Name)

	l := &c.Limits
	l.Window = cmp.Or(l.Window, max(10_000, 4*c.Concurrency))
	l.WindowBytes = cmp.Or(l.WindowBytes, 32<<20)
	l.Held = cmp.Or(l.Held, 1_000_000)
	l.HeldBytes = cmp.Or(l.HeldBytes, 1<<30)
	l.MessageBytes = cmp.Or(l.MessageBytes, 32<<20)
	l.Headers = cmp.Or(l.Headers, 10_000)
	l.Abandoned = cmp.Or(l.Abandoned, max(64, 2*c.Concurrency))

	policies := map[Class]Policy{
		ClassMalformed: {},
		ClassInvalid:   {},
		ClassUnknown:   {Retries: 1, Backoff: 200 * time.Millisecond},
		ClassTransient: {Retries: 3, Backoff: 200 * time.Millisecond, Patience: 24 * time.Hour},
	}
	var errs []error
	refuse := func(format string, args ...any) { errs = append(errs, fmt.Errorf("Config."+format, args...)) }
	for _, class := range slices.Sorted(maps.Keys(c.Policies)) {
		p := c.Policies[class]
		if _, ok := policies[class]; !ok {
			refuse("Policies[%q]: want malformed, invalid, unknown or transient", class)
		} else if p.Retries < 0 || p.Backoff < 0 || p.Patience < 0 {
			refuse("Policies[%q] is %+v: want nothing negative", class, p)
		}
		policies[class] = p
	}
	c.Policies = policies
	c.check(refuse)
	return c, errors.Join(errs...)
}

func (c *Config) check(refuse func(format string, args ...any)) {
	if err := park.CheckName(c.Name); err != nil {
		refuse("Name: %w", err)
	}
	const maxConcurrency = 100_000
	if c.Concurrency < 0 || c.Concurrency > maxConcurrency {
		refuse("Concurrency is %d: want 1 to %d", c.Concurrency, maxConcurrency)
	}
	if min(c.Timeout, c.DrainTimeout, c.Retention) < 0 {
		refuse("Timeout, DrainTimeout and Retention are %v, %v and %v: want nothing negative", c.Timeout, c.DrainTimeout, c.Retention)
	}
	if l := c.Limits; min(l.Window, l.MessageBytes, l.Headers, l.Abandoned) < 0 || min(l.WindowBytes, l.Held, l.HeldBytes) < 0 {
		refuse("Limits is %+v: want nothing negative", l)
	}
	if !slices.Contains([]Order{OrderByKey, OrderByPartition, OrderNone}, c.Order) {
		refuse("Order is %q: want key, partition or none", c.Order)
	}
	if !slices.Contains([]Strategy{ParkKey, Skip, Halt, KeepRetrying}, c.OnPoison) {
		refuse("OnPoison is %q: want park, skip, halt or retry", c.OnPoison)
	}
	if c.Key != nil && c.Order != OrderByKey {
		refuse("Key is set, but Order is %q, which uses no key", c.Order)
	}
	if c.DLQReferences && (c.DLQ == nil || c.Store == nil) {
		refuse("DLQReferences needs a DLQ, and a Store for the references to point into")
	}
	if dlq, ok := c.DLQ.(interface{ Lossy() string }); ok && dlq.Lossy() != "" {
		refuse("DLQ can lose copies: %s", dlq.Lossy())
	}
	if c.Source == nil {
		refuse("Source is nil: open one with a driver or with connect.Source")
		return
	}
	info := c.Source.Info()
	if c.Store == nil && (!info.CountsDeliveries || c.DLQ == nil || c.OnPoison != Skip) {
		refuse("Store is nil: a consumer runs without one only on a source that counts deliveries (SQS, RabbitMQ), with a DLQ, and with OnPoison set to skip")
	}
	if c.Store == nil && info.SingleReorders {
		refuse("Store is nil: this source cannot keep its keys in order after a crash without one")
	}
	if c.Store == nil && info.DeliveryLimit > 0 && info.DeliveryLimit <= attempts.NativeDeaths {
		refuse("Store is nil, and the broker removes a message after %d deliveries: want a store, or a limit above %d", info.DeliveryLimit, attempts.NativeDeaths)
	}
	if info.HoldTime > 0 && c.Timeout > info.HoldTime/3 {
		refuse("Timeout is %v: the broker takes a message back after %v, so want at most a third of that", c.Timeout, info.HoldTime)
	}
}

// scheme names how messages are keyed. The broker's own key is one scheme on
// every broker, so that a service can move.
func (c *Config) scheme() string {
	switch {
	case c.KeyScheme != "":
		return string(c.Order) + ":" + c.KeyScheme
	case c.Key != nil:
		return string(c.Order) + ":custom"
	}
	return string(c.Order)
}
