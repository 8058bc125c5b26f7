package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/memory"
)

// brokenSource, brokenSink and brokenStore each have the fault that they name,
// if it is one of theirs.
type brokenSource struct {
	*memory.Source
	fault string
}

func (s brokenSource) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	ds, err := s.Source.Fetch(ctx, limit)
	for _, d := range ds {
		switch s.fault {
		case "acks early":
			s.Ack(d)
		case "hides counts":
			d.Count = 1
		case "drops a header":
			d.Headers = slices.DeleteFunc(d.Headers, func(h transport.Header) bool { return h.Value == nil })
		case "gives all one key":
			d.Key = []byte("queue")
		}
	}
	if s.fault == "reorders" {
		slices.Reverse(ds)
	}
	return ds, err
}

func (s brokenSource) Info() transport.Info {
	info := s.Source.Info()
	if s.fault == "hides its limits" {
		info.DeliveryLimit, info.HoldTime = 0, 0
	}
	return info
}

func (s brokenSource) SetIntake(in transport.Intake) {
	switch {
	case s.fault == "ignores intake":
	case s.fault == "never resumes" && !in.Paused:
	default:
		s.Source.SetIntake(in)
	}
}

type brokenSink struct {
	transport.Sink
	fault string
}

func (s brokenSink) Send(ctx context.Context, ms ...*transport.Message) error {
	switch err := s.Sink.Send(ctx, ms...); {
	case err != nil && s.fault == "leaks the body":
		return fmt.Errorf("send %.40q: %w", ms[0].Body, err)
	case s.fault == "sends and forgets":
		return nil
	default:
		return err
	}
}

type brokenStore struct {
	store.Store
	fault string
}

func (s brokenStore) Commit(ctx context.Context, space string, c store.Commit) error {
	switch s.fault {
	case "forgets a write":
		c.Puts = slices.DeleteFunc(slices.Clone(c.Puts), func(p store.Put) bool { return strings.Contains(string(p.Value), "k0.3") })
	case "drops empty values":
		c.Puts = slices.DeleteFunc(slices.Clone(c.Puts), func(p store.Put) bool { return len(p.Value) == 0 })
	case "ignores deletes":
		c.Deletes = nil
	}
	return s.Store.Commit(ctx, space, c)
}

func brokenHarness(fault string) Harness {
	b := memory.New()
	return Harness{
		Create: func(_ *testing.T, name string) error {
			b.Create(name, memory.Config{Family: memory.Queue, DeliveryLimit: 10, HoldTime: 100 * time.Second, MaxBytes: 5000})
			return nil
		},
		Source: func(_ context.Context, name string) (transport.Source, error) {
			return brokenSource{b.Topic(name).Source(""), fault}, nil
		},
		Sink: func(_ context.Context, name string) (transport.Sink, error) {
			return brokenSink{b.Sink(name), fault}, nil
		},
		Store:    func(context.Context) (store.Store, error) { return brokenStore{memstore.New(), fault}, nil },
		Crash:    func(s transport.Source) { s.(brokenSource).Crash() },
		MaxBytes: 5001,
		FakeTime: true,
	}
}

func TestTransportSuiteCatchesBrokenDrivers(t *testing.T) {
	cases := transportCases()
	for _, broken := range []struct{ fault, caughtBy, advice string }{
		{"acks early", "NothingLost", "ack a message only when Ack is called"},
		{"forgets a write", "NothingLost", "make the store keep every commit"},
		{"reorders", "OrderKept", "deliver each key in the order sent"},
		{"gives all one key", "PoisonIsolated", "the Key that it was sent with"},
		{"hides its limits", "OutageAbsorbed", "declare the broker's HoldTime and DeliveryLimit"},
		{"drops empty values", "BadDeployContained", "Range must list every key"},
		{"hides counts", "KillerConvicted/SIGKILL", "report the broker's own Delivery.Count"},
		{"drops a header", "BytesExact", "carry every byte and header"},
		{"ignores deletes", "ReplaySamePath", "apply a commit's deletes"},
		{"leaks the body", "PayloadPrivate", "Send's error quotes a message"},
		{"acks early", "UnsettledComesAgain", "commit only the settled prefix"},
		{"never resumes", "Pause", "apply SetIntake to a Fetch that is waiting"},
		{"ignores intake", "Pause", "a paused source took a message"},
		{"ignores intake", "SingleIntake", "take one message for each call"},
		{"sends and forgets", "TooLarge", "wrap transport.ErrTooLarge"},
		{"sends and forgets", "MissingDLQ", "confirm that it was routed"},
	} {
		t.Run(broken.caughtBy+"/"+broken.fault, func(t *testing.T) {
			c := cases[slices.IndexFunc(cases, func(c transportCase) bool { return c.name == broken.caughtBy })]
			if err := c.check(t, func(*testing.T) Harness { return brokenHarness("") }); err != nil {
				t.Fatalf("without the fault: %v", err)
			}
			err := c.check(t, func(*testing.T) Harness { return brokenHarness(broken.fault) })
			if err == nil || !strings.Contains(err.Error(), broken.advice) {
				t.Errorf("got %v, want %q", err, broken.advice)
			}
		})
	}
}

// A harness with Run and no Source is how a router's middleware is tested.
func TestTransportSuiteThroughRun(t *testing.T) {
	Transport(t, func(*testing.T) Harness {
		h := brokenHarness("")
		direct := h
		h.Source, h.Crash, h.Lacks = nil, nil, []Capability{ChildProcess, NilBody, NilHeaders, HeaderOrder}
		h.Run = func(ctx context.Context, name string, cfg core.Config, handle core.Handler) error {
			if cfg.Source != nil {
				return fmt.Errorf("Run was given the source %T", cfg.Source)
			}
			return direct.consume(ctx, name, cfg, handle)
		}
		return h
	})
}
