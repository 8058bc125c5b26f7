// Package conformance holds the suites that every driver must pass:
// [Transport] for a broker and [Store] for a store. It imports no broker client.
package conformance

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/transport"
)

// Harness connects the suite to a broker. A driver needs Create, Source and Sink.
//
// A name is up to 36 lower-case letters, digits and underscores, and is new in
// each case. Source, Sink, Run and Store are also called in child processes,
// which run the same test function and inherit the environment, and must reach
// the same destination there.
type Harness struct {
	// Create makes an empty destination, and removes it with t.Cleanup. A log
	// gets at least two partitions.
	Create func(t *testing.T, name string) error
	// Source opens a new consumer of the destination. Those of one name share a
	// group, and start at the oldest message. Make the broker notice a dead
	// consumer within a few seconds.
	Source func(ctx context.Context, name string) (transport.Source, error)
	// Sink opens a publisher, also for a destination that does not exist yet.
	Sink func(ctx context.Context, name string) (transport.Sink, error)

	// Run, if set, replaces core.New and Consumer.Run, as for a router with a
	// middleware. It consumes the destination until ctx ends; cfg has no Source.
	// The cases that drive a Source directly are then skipped, and Source may be
	// nil. If it is not, it is used to read the DLQ and to learn the broker's Info.
	Run func(ctx context.Context, name string, cfg core.Config, handle core.Handler) error
	// Store, if set, replaces SQLite in a temporary directory. It is called once
	// in each process of a case, and the suite closes what it returns.
	Store func(ctx context.Context) (store.Store, error)

	// Lacks lists what the transport cannot do, beyond what its Info says.
	Lacks []Capability
	// TypedHeaders are headers of the broker's own types, which must survive.
	TypedHeaders []transport.Header
	// MaxBytes is a size of body that is too large for a destination. Zero means
	// that there is none.
	MaxBytes int

	// Crash is for a broker that a child process cannot reach. It drops a source
	// as its process's death would, and the suite then simulates deaths.
	Crash func(transport.Source)
	// FakeTime runs each case under testing/synctest, with a store in memory by
	// default. It is for a broker without sockets, and needs Crash or a lack of
	// ChildProcess.
	FakeTime bool
}

// Capability is something that a transport may lack.
type Capability string

// The capabilities.
const (
	// Order: the messages of one key arrive in order.
	Order Capability = "order"
	// ReadAhead: later messages arrive while an earlier one is unsettled.
	ReadAhead Capability = "read-ahead"
	// Redelivery: unsettled messages outlive their consumer, and two consumers
	// of one name share the messages.
	Redelivery Capability = "redelivery"
	// ChildProcess: another process can reach the broker.
	ChildProcess Capability = "access from a child process"
	// MissingDestinations: a send fails until its destination has been created.
	MissingDestinations Capability = "missing destinations"
	// HeaderOrder: headers keep their order.
	HeaderOrder Capability = "header order"
	// RepeatedHeaders: several headers can have one name.
	RepeatedHeaders Capability = "repeated headers"
	// NilHeaders: a header's nil value differs from an empty one.
	NilHeaders Capability = "nil header values"
	// NilBody: a nil body differs from an empty one.
	NilBody Capability = "nil bodies"
	// EmptyKey: an empty key differs from none.
	EmptyKey Capability = "empty keys"
)

// casesAtOnce is not left to go test's -parallel, which counts cores: these
// cases spend their time waiting for a broker.
const casesAtOnce = 12

// Transport checks that the pipeline keeps its promises over a transport, and
// that the driver keeps the contracts of [transport.Source] and [transport.Sink].
//
// Cases run side by side, each with a harness of its own. Some kill the
// consumer, which they run in a child: the test binary again, limited to that case.
func Transport(t *testing.T, harness func(t *testing.T) Harness) {
	var wg sync.WaitGroup
	turns := make(chan struct{}, casesAtOnce)
	for _, c := range transportCases() {
		turns <- struct{}{}
		wg.Go(func() {
			defer func() { <-turns }()
			t.Run(c.name, func(t *testing.T) {
				if err := c.check(t, harness); err != nil {
					t.Fatal(err)
				}
			})
		})
	}
	wg.Wait()
}

type transportCase struct {
	name string
	run  func(*probe)
}

// The slowest come first.
func transportCases() []transportCase {
	return []transportCase{
		{"KillerConvicted/SIGKILL", killerConvicted(bySignal)},
		{"KillerConvicted/Exit", killerConvicted(byExit)},
		{"KillerConvicted/StackOverflow", killerConvicted(byOverflow)},
		{"KillerConvicted/PanicElsewhere", killerConvicted(byPanic)},
		{"NothingLost", nothingLost},
		{"OrderKept", orderKept},
		{"PoisonIsolated", poisonIsolated},
		{"OutageAbsorbed", outageAbsorbed},
		{"BadDeployContained", badDeployContained},
		{"BytesExact", bytesExact},
		{"ReplaySamePath", replaySamePath},
		{"PayloadPrivate", payloadPrivate},

		{"DeliveryLimitOutlasted", deliveryLimitOutlasted},
		{"ShutdownIsNoFailure", shutdownIsNoFailure},
		{"AttemptsSurviveHandover", attemptsSurviveHandover},
		{"HandoverDuringBackoff", handoverDuringBackoff},
		{"LateFailureAfterRevocation", lateFailureAfterRevocation},
		{"RetryHoldsOnlyItsKey", retryHoldsOnlyItsKey},
		{"LostAcksMakeOneRecord", lostAcksMakeOneRecord},
		{"MissingDLQ", missingDLQ},
		{"MissingDLQWithoutStore", missingDLQWithoutStore},
		{"TwoConsumers", twoConsumers},

		{"UnsettledComesAgain", unsettledComesAgain},
		{"AckedStaysAcked", ackedStaysAcked},
		{"Pause", pause},
		{"SingleIntake", singleIntake},
		{"TooLarge", tooLarge},
		{"MissingDestination", missingDestination},
	}
}

// check returns the case's first fault, so that the suite itself can be tested.
func (c transportCase) check(t *testing.T, harness func(*testing.T) Harness) (err error) {
	var lacks string
	if h := harness(t); h.FakeTime {
		// What the bubble uses must be made inside it.
		synctest.Test(t, func(t *testing.T) { lacks, err = runProbe(t, harness(t), c.run) })
	} else {
		serveAsChild(t, h)
		lacks, err = runProbe(t, h, c.run)
	}
	if lacks != "" {
		t.Skip("the transport lacks " + lacks)
	}
	return err
}
