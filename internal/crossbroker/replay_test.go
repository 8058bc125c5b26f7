package crossbroker

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

// refuser is a consumer with a DLQ that never accepts the body a1. Its error is
// a megabyte that no broker would take as a header and no database as text.
type refuser struct {
	*service
	dlq      transport.Source
	attempts int // in the latest copy
}

func startRefuser(t *testing.T, from, dlq destination, storeURL string) *refuser {
	st, err := connect.Store(t.Context(), storeURL)
	must(t, err)
	t.Cleanup(func() { st.Close() })
	sink, err := connect.Sink(t.Context(), dlq.sink)
	must(t, err)
	t.Cleanup(func() { _ = sink.Close(context.Background()) })

	r := &refuser{service: newService(t, st), dlq: dlq.open(t)}
	cfg := core.Config{Name: r.name, Source: from.open(t), Store: st, DLQ: sink, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
	refusal := core.Invalid(errors.New("\x00\xff" + strings.Repeat("é", 500_000)))
	r.run(cfg, func(_ context.Context, m *core.Message) error {
		if string(m.Body) == "a1" {
			return refusal
		}
		r.handled.add(string(m.Body))
		return nil
	})
	return r
}

func sqliteURL(t testing.TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "held.db") }

func (r *refuser) record() *quarantine.Record {
	page, err := r.admin().List(r.t.Context(), quarantine.Filter{States: []park.State{park.Quarantined}}, "", 0)
	must(r.t, err)
	if len(page.Records) != 1 {
		r.t.Fatalf("%d records are quarantined, want 1", len(page.Records))
	}
	return page.Records[0]
}

// nextCopy waits for the copy of a later quarantine. A copy may come twice.
func (r *refuser) nextCopy() *transport.Message {
	ctx, cancel := context.WithTimeout(r.t.Context(), 90*time.Second)
	defer cancel()
	for {
		ds, err := r.dlq.Fetch(ctx, 1)
		if err != nil {
			if ctx.Err() != nil {
				r.t.Fatalf("the DLQ got no copy after that of attempt %d", r.attempts)
			}
			continue
		}
		r.dlq.Ack(ds[0])
		text, _ := ds[0].Header(quarantine.HeaderAttempts)
		attempts, err := strconv.Atoi(string(text))
		must(r.t, err)
		if attempts > r.attempts {
			r.attempts = attempts
			return &ds[0].Message
		}
	}
}

// failReplay replays the record once more. A replay passes over a line that is
// being probed, so it may take several.
func (r *refuser) failReplay() *transport.Message {
	testenv.Eventually(r.t, "a replay to begin", func() bool { return r.replay().Done == 1 })
	return r.nextCopy()
}

// On a FIFO queue the copies fall within one deduplication window.
func TestEachFailedReplayReachesTheDLQWhateverItsError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		broker broker
		store  func(testing.TB) string
	}{
		"Kafka and SQLite":        {kafkaTopic, sqliteURL},
		"RabbitMQ and PostgreSQL": {quorumQueue("&key_header=customer"), testenv.Postgres},
		"SQS FIFO and Redis":      {sqsQueue(".fifo"), testenv.Redis},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, key := c.broker(t), strings.Repeat("\x00\xff", 5000)
			r := startRefuser(t, from, c.broker(t), c.store(t))
			from.publish(t, &transport.Message{Key: []byte(key), Body: []byte("a1")}, &transport.Message{Key: []byte("b"), Body: []byte("b1")})
			r.await("b1, 1 quarantined, 0 parked")

			for i, m := range []*transport.Message{r.nextCopy(), r.failReplay(), r.failReplay()} {
				if string(m.Key) != key || string(m.Body) != "a1" {
					t.Errorf("copy %d has a key of %d bytes and the body %q", i, len(m.Key), m.Body)
				}
			}
			record := r.record()
			if text := record.Failure.Text; len(text) > failure.MaxText || !utf8.ValidString(text) || !strings.HasSuffix(text, "[cut]") {
				t.Errorf("stored %d bytes of text: %.40q", len(text), text)
			}
			if string(record.Message.Key) != key {
				t.Errorf("stored another key, of %d bytes", len(record.Message.Key))
			}
		})
	}
}

func TestAReplayKeepsItsRouteAndReachesNoOtherQueue(t *testing.T) {
	t.Parallel()
	queue := quorumQueue("")
	ours, theirs, exchange := queue(t), queue(t), testenv.Name(t)
	conn, err := amqp.Dial(testenv.RabbitMQ(t))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	must(t, ch.ExchangeDeclare(exchange, amqp.ExchangeTopic, true, true, false, false, nil))
	nameOf := func(d destination) string {
		_, name, _ := strings.Cut(d.sink, "?queue=")
		return name
	}
	for _, d := range []destination{ours, theirs} {
		must(t, ch.QueueBind(nameOf(d), "order.*", exchange, false, nil))
	}

	r := startRefuser(t, ours, queue(t), sqliteURL(t))
	const expiration = "600000"
	must(t, ch.Publish(exchange, "order.placed", false, false, amqp.Publishing{Body: []byte("a1"), Expiration: expiration}))
	ours.send(t, "b1")
	r.await("b1, 1 quarantined, 0 parked")
	r.nextCopy()
	copied := r.failReplay()

	properties := func(m *transport.Message) *transport.Message { return &transport.Message{Headers: m.Properties} }
	for name, want := range map[string]string{"amqp.exchange": exchange, "amqp.routing_key": "order.placed", "amqp.expiration": expiration} {
		if got, _ := properties(&r.record().Message).Header(name); string(got) != want {
			t.Errorf("the record's %s is %q, want %q", name, got, want)
		}
	}
	if live, expires := properties(copied).Header("amqp.expiration"); expires {
		t.Errorf("the DLQ's copy expires after %s ms", live)
	}
	if kept, _ := copied.Header("x-original-expiration"); string(kept) != expiration {
		t.Errorf("the DLQ's copy has the original expiration %q, want %s", kept, expiration)
	}

	// Whatever the replay had published would come before this.
	theirs.send(t, "z1")
	var seen []string
	testenv.Eventually(t, "the other queue to be read", func() bool {
		d, ok, err := ch.Get(nameOf(theirs), true)
		if must(t, err); ok {
			seen = append(seen, string(d.Body))
		}
		return string(d.Body) == "z1"
	})
	if got := strings.Join(seen, " "); got != "a1 z1" {
		t.Errorf("the other queue got %q, want a1 z1", got)
	}
}
