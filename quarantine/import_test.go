package quarantine

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	javaStack = "org.Wrapper: failed\n\tat org.Listener.call(L.java:1)\nCaused by: com.Bug: no 7\n\tat com.Billing.charge(B.java:9)\n"
	deaths    = `[{"count":"int64:3","queue":"string:orders","reason":"string:rejected","exchange":"string:","routing-keys":["string:o.new"],"time":"timestamp:2024-05-01T10:00:00Z"},{"queue":"string:wait"}]`
	int2      = "\x00\x00\x00\x02"
	long300   = "\x00\x00\x00\x00\x00\x00\x01\x2c"
)

// letters gives, for some headers: format, topic, position, type, frame, text, attempts and year.
var letters = map[string][]string{
	"spring-kafka orders 2/300 com.Bug com.Billing.charge 'no 7' 1 2025": {
		"kafka_dlt-original-topic", "orders", "kafka_dlt-original-partition", int2, "kafka_dlt-original-offset", long300, "kafka_dlt-original-topic", "again",
		"kafka_dlt-exception-fqcn", "org.Wrapper", "kafka_dlt-exception-cause-fqcn", "com.Bug", "kafka_dlt-exception-message", "no 7", "kafka_dlt-exception-stacktrace", javaStack,
	},
	"spring-kafka-retry orders 2/300 com.Bug  '' 1 2025": {
		"kafka_original-topic", "orders", "kafka_original-partition", int2, "kafka_original-offset", long300, "kafka_exception-fqcn", "com.Bug",
		"retry_topic-attempts", "\x01", "retry_topic-attempts", int2, "kafka_dlt-original-consumer-group", "g", "retry_topic-backoff-timestamp", "x",
	},
	"kafka-connect orders 2/300 com.Bug  '' 1 2025":                      {"__connect.errors.topic", "orders", "__connect.errors.partition", "2", "__connect.errors.offset", "300", "__connect.errors.exception.class.name", "com.Bug", "__connect.errors.task.id", "0"},
	"kafka-streams orders 0/0 com.Bug  'no' 1 2025":                      {"__streams.errors.topic", "orders", "__streams.errors.exception", "com.Bug", "__streams.errors.message", "no"},
	"kafka-share-group orders 2/3 kafka-share-group  '' 5 2025":          {"__dlq.errors.topic", "orders", "__dlq.errors.partition", "2", "__dlq.errors.offset", "3", "__dlq.errors.delivery.count", "5"},
	"watermill orders 0/0 watermill  'no' 3 2025":                        {"reason_poisoned", "no", "topic_poisoned", "orders", "subscriber_poisoned", "s", "_watermill_requeuer_retries", "2"},
	"masstransit orders 0/0 A.Bug A.B.Consume 'no' 1 2024":               {"MT-Reason", "fault", "MT-Fault-InputAddress", "rabbitmq://h/orders?a=b", "MT-Fault-ExceptionType", "A.Bug", "MT-Fault-Message", "no", "MT-Fault-StackTrace", "   at A.B.Consume(X x)", "MT-Fault-Timestamp", "2024-05-01T10:00:00.1234567Z"},
	"nservicebus orders 0/0 A.Bug  '' 1 2024":                            {"NServiceBus.FailedQ", "orders", "NServiceBus.ExceptionInfo.ExceptionType", "A.Bug", "NServiceBus.TimeOfFailure", "2024-05-01 10:00:00:123456 Z"},
	"karafka orders 2/3 karafka  '' 4 2025":                              {"source_topic", "orders", "source_partition", "2", "source_offset", "3", "source_attempts", "4"},
	"karafka orders 2/3 karafka  '' 1 2025":                              {"original_topic", "orders", "original_partition", "2", "original_offset", "3"},
	"kafka-konsumer dlq 0/0 kafka-konsumer  'no' 3 2024":                 {"x-error-message", "no", "x-retry-count", "2", "x-produce-time", "1714557600000000000"},
	"spring-amqp o.new 0/0 com.Bug com.Billing.charge 'no: no 7' 1 2025": {"x-exception-stacktrace", javaStack, "x-exception-message", "no", "x-original-exchange", "", "x-original-routingKey", "o.new"},
	"rabbitmq orders 0/0 rejected  '' 3 2024":                            {"x-death", deaths, "x-first-death-queue", "orders", "x-last-death-queue", "wait"},
	"sqs orders 0/0 sqs  '' 6 2025":                                      {"sqs.DeadLetterQueueSourceArn", "arn:aws:sqs:eu-west-1:1:orders", "sqs.ApproximateReceiveCount", "6"},
	"unknown dlq 0/0 unknown  '' 1 2025":                                 {},
}

func TestFormats(t *testing.T) {
	for want, pairs := range letters {
		l := readLetter(&transport.Message{Topic: "dlq", Headers: headers(append([]string{"trace", "t"}, pairs...)...)}, time.Date(2025, 6, 1, 0, 0, 0, 0, time.UTC))
		m, f := l.entry.Message, l.failure
		if got := fmt.Sprintf("%s %s %d/%d %s %s '%s' %d %d", l.format, m.Topic, m.Partition, m.Offset, f.Type, f.Frame, f.Text, f.Attempts, f.First.Year()); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		equal(t, m.Headers, headers("trace", "t"))
	}
}

func TestImportIsRepeatable(t *testing.T) {
	f, elsewhere := fill(t, 1, 1), fill(t, 2, 1)
	ours, theirs, twin := f.list(Filter{}, 0)[0], elsewhere.list(Filter{}, 0)[1], &transport.Message{Body: []byte("same")}
	queue := []*transport.Message{twin, twin, ours.Copy(), theirs.Copy(), theirs.Reference()}
	browse := func(visit func(*transport.Message) error) (err error) {
		for _, m := range queue {
			err = errors.Join(err, visit(m))
		}
		return err
	}
	for _, dry := range []bool{true, false} {
		equal(t, must(f.Import(f.ctx, browse, ImportOptions{DryRun: dry})),
			ImportResult{Read: 5, Imported: 3, Held: 1, References: 1, Formats: map[string]int64{"bezoar": 3, "unknown": 2}, DryRun: dry})
	}
	equal(t, f.totals().Tally, park.Tally{Quarantined: 1, Archived: 3, Keys: 1})
	equal(t, len(must(f.book.Due(f.ctx, time.Now().Add(time.Hour), 1))), 0)
	archive := f.list(Filter{Group: theirs.Failure.Fingerprint}, 0)[0]
	equal(t, archive.Message.Topic == "orders" && len(archive.Message.Headers) == 0 && string(archive.Message.Body) == string(theirs.Message.Body), true)

	equal(t, len(f.plan(Request{Action: ActionReplay}).Items), 1)
	_, err := f.Plan(f.ctx, Request{Action: ActionReplay, IDs: []string{archive.ID}})
	equal(t, errors.Is(err, ErrUnordered), true)
	equal(t, must(f.Discard(f.ctx, f.plan(Request{Action: ActionDiscard, Unordered: true}), Options{})).Done, 4)
	queue = append(queue, twin)
	again := must(f.Import(f.ctx, browse, ImportOptions{}))
	equal(t, [3]int64{again.Known, again.Imported, f.totals().Archived}, [3]int64{4, 1, 1})
}

func TestRemovingLosesNoTwin(t *testing.T) {
	f, twin := fill(t, 0, 0), &transport.Message{Body: []byte("same")}
	browse := func(visit func(*transport.Message) error) error { return errors.Join(visit(twin), visit(twin)) }
	remove := func(batch ...*transport.Message) (ImportResult, error) {
		return f.ImportAndRemove(f.ctx, func(keep func([]*transport.Message) error) error {
			before := f.totals().Archived
			err := keep(batch)
			equal(t, f.totals().Archived > before, err == nil)
			return err
		}, ImportOptions{})
	}
	counts := func(r ImportResult, err error) [2]int64 { equal(t, err, nil); return [2]int64{r.Known, r.Imported} }
	equal(t, counts(f.Import(f.ctx, browse, ImportOptions{})), [2]int64{0, 2})
	equal(t, counts(remove(twin, twin, twin)), [2]int64{2, 1})
	// Those three have left the queue, so equal ones are new.
	equal(t, counts(remove(twin)), [2]int64{0, 1})
	equal(t, counts(f.Import(f.ctx, browse, ImportOptions{})), [2]int64{0, 2})
	equal(t, counts(f.Import(f.ctx, browse, ImportOptions{})), [2]int64{2, 0})

	_, err := remove(twin, fill(t, 1, 1).list(Filter{}, 0)[0].Reference())
	equal(t, errors.Is(err, ErrRefused), true)
	equal(t, f.totals().Archived, 6)
}

func FuzzLetter(f *testing.F) {
	for _, pairs := range letters {
		if len(pairs) > 0 {
			f.Add(pairs[0], pairs[1], pairs[len(pairs)-2], pairs[len(pairs)-1])
		}
	}
	f.Add(HeaderID, "x", HeaderQuarantinedAt, "9223372036854775807")
	f.Fuzz(func(t *testing.T, k1, v1, k2, v2 string) {
		l := readLetter(&transport.Message{Body: []byte("b"), Headers: headers(k1, v1, k2, v2)}, time.Now())
		must(parseFingerprint(l.failure.Fingerprint))
		must(json.Marshal(Detail{&Record{Entry: l.entry, Failure: &l.failure}}))
		equal(t, len(l.failure.Text) <= failure.MaxText && l.failure.Attempts > 0 && string(l.entry.Message.Body) == "b", true)
	})
}
