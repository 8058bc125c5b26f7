package sqs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/transport"
)

func header(key, value, kind string) transport.Header {
	return transport.Header{Key: key, Value: []byte(value), Type: kind}
}

func TestAnyMessageComesBackExactly(t *testing.T) {
	var many []transport.Header
	for i := range 30 {
		many = append(many, header(fmt.Sprint("h", 30-i), "v", ""))
	}
	x := []byte("x")
	sent := []*transport.Message{
		{}, {Body: []byte{}}, {Body: []byte(" ")}, {Body: []byte("-")}, {Body: []byte("\x00\xff")}, {Body: []byte("\ufffe")},
		{Body: x, Key: []byte{}}, {Body: x, Key: []byte("plain")}, {Body: x, Key: []byte("a b\xff")},
		{Body: x, Key: []byte(keylessPrefix + "x")}, {Body: x, Key: bytes.Repeat(x, 129)},
		{Body: x, Headers: many},
		{Body: x, Headers: []transport.Header{header("b", "1", ""), header("a", "2", "")}},
		{Body: x, Headers: []transport.Header{header("a", "1", ""), header("a", "2", ""), {Key: "nil"}, header("empty", "", ""), header("", "v", "")}},
		{Body: x, Headers: []transport.Header{header("AWS.x", "1", ""), header("a..b", "1", ""), header("\xff", "\x00", ""), header(manifestName, "{}", "")}},
		{Body: x, Headers: []transport.Header{header("a", "\x00", ""), header("b", "7", "amqp.int64"), header("c", "1.50", "sqs.Number"), header("d", "t", "sqs.String")}},
		{Body: x, Headers: []transport.Header{header("a", "t", "sqs.Binary"), header("b", "-0.5", "sqs.Number.float")}},
		{Body: x, Properties: []transport.Header{header("amqp.content_type", "<&>", ""), {Key: "nil"}}},
	}
	t.Parallel()
	for _, suffix := range []string{"", ".fifo"} {
		t.Run("queue"+suffix, func(t *testing.T) {
			t.Parallel()
			q := missingQueue(t, suffix).create()
			check(q.send(sent...))
			got := fetch(t, q.source(), len(sent))
			for i, want := range sent {
				n := 0
				for _, d := range got {
					if d.Fault == nil && reflect.DeepEqual(want, &transport.Message{Key: d.Key, Body: d.Body, Headers: d.Headers, Properties: d.Properties}) {
						n++
					}
				}
				if n != 1 {
					t.Errorf("message %d came back %d times: %+v", i, n, want)
				}
			}
		})
	}
}

func TestAPlainMessageGoesNatively(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo").create()
	check(q.send(&transport.Message{Key: []byte("k"), Body: []byte("é"), Headers: []transport.Header{header("a", "1", ""), header("n", "2", "sqs.Number")}}))
	m := q.receive()[0]
	if a := m.MessageAttributes; *m.Body != "é" || len(a) != 2 || *a["a"].StringValue != "1" || *a["n"].DataType != "Number" {
		t.Errorf("another consumer sees %q with %+v", *m.Body, a)
	}
}

func TestSinkLimitsAndMissingQueue(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo")
	_, err := OpenSource(t.Context(), q.dsn())
	wantError(t, err, "does not exist")
	sink := must(OpenSink(t.Context(), q.dsn()))
	ms := keyed("a1 b1 c1 b2 a1")
	wantError(t, sink.Send(t.Context(), ms...), "does not exist")

	q.create("MaximumMessageSize", "1024", "ContentBasedDeduplication", "true")
	ms[1].Body, ms[2].Body = bytes.Repeat([]byte("x"), 1025), bytes.Repeat([]byte("x"), 1024)
	err = sink.Send(t.Context(), ms...)
	for i, want := range []error{nil, transport.ErrTooLarge, nil, errHeldBack, nil} {
		if got := transport.ErrorAt(err, i); !errors.Is(got, want) {
			t.Errorf("message %d: got %v, want %v", i, got, want)
		}
	}
	if n := q.describe().depth; n != 3 {
		t.Errorf("the queue holds %d messages, want 3: equal bodies are not duplicates", n)
	}
}

func TestCloseDeletesAndHandsBack(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo").create("VisibilityTimeout", "600")
	check(q.send(keyed("a1 a2 a3 a4")...))
	s := q.source()
	ds := fetch(t, s, 3)
	s.Ack(ds[0])
	s.Release(ds[1])
	check(s.Close(t.Context()))
	if _, err := s.Fetch(t.Context(), 1); !errors.Is(err, transport.ErrFatal) {
		t.Errorf("Fetch after Close: %v", err)
	}
	again := fetch(t, q.source(), 3)
	if d := again[0]; bodies(again) != "a2 a3 a4" || d.Count != 2 || d.ID != ds[1].ID || d.From.ID != ds[1].From.ID {
		t.Errorf("got %s, the first being %+v", bodies(again), d)
	}
}

func TestRedriveAndBrowse(t *testing.T) {
	t.Parallel()
	dlq := missingQueue(t, "").create()
	q := missingQueue(t, "").create("VisibilityTimeout", "45", "RedrivePolicy", fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":"1"}`, dlq.describe().arn))
	want := transport.Info{System: "sqs", Name: q.name, StableIDs: true, CountsDeliveries: true, DeliveryLimit: 1, HoldTime: 11 * time.Hour, Lapse: 45 * time.Second, Retention: 96 * time.Hour}
	if got := q.source().Info(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	check(q.send(keyed("a")...))
	wantError(t, Browse(t.Context(), q.dsn(), nil), "redrive policy")
	q.change(q.receive()[0], 0)
	q.receive()
	check(dlq.send(keyed(strings.Repeat("b ", 14))...))
	var seen []string
	check(Browse(t.Context(), dlq.dsn(), func(m *transport.Message) error {
		seen = append(seen, fmt.Sprintf("%s", m.Properties))
		return nil
	}))
	if len(seen) != 15 {
		t.Fatalf("browsed %d messages, want 15", len(seen))
	}
	for _, property := range []string{"sqs.DeadLetterQueueSourceArn " + q.describe().arn, "sqs.ApproximateReceiveCount 2", "sqs.SentTimestamp"} {
		if !strings.Contains(seen[0], property) {
			t.Errorf("%s lacks %s", seen[0], property)
		}
	}
	if n := len(dlq.receive()) + len(dlq.receive()); n != 15 {
		t.Errorf("%d messages are visible after browsing", n)
	}
}

func TestBrowseSaysWhatFIFOHides(t *testing.T) {
	t.Parallel()
	q := missingQueue(t, ".fifo").create()
	check(q.send(keyed(strings.Repeat("a ", 12))...))
	err := Browse(t.Context(), q.dsn(), func(*transport.Message) error { return nil })
	if wantError(t, err, "read 10 of about 12"); !errors.Is(err, ErrIncomplete) {
		t.Error("the error does not wrap ErrIncomplete")
	}
}

func TestBadURLs(t *testing.T) {
	const rest = "region=r&endpoint=http://127.0.0.1:1"
	for url, want := range map[string]string{
		"sqs://?" + rest:                               "sqs://NAME",
		"sqs://123456789012/q?" + rest:                 "sqs://NAME",
		"sqs://arn:aws:sqs:r:123456789012:q?" + rest:   "not by its ARN",
		"sqs://a.b?" + rest:                            "a queue's name",
		"sqs://q?visibility=1500ms&" + rest:            "whole seconds",
		"sqs://q?wait=21s&" + rest:                     "1s to 20s",
		"sqs://q?account=me&" + rest:                   "12 digits",
		"sqs://q?unwrap=sqs&" + rest:                   "one of sns",
		"sqs://q?poller=2&" + rest:                     `unknown key "poller"`,
		"sqs://q?region=r&endpoint=127.0.0.1:1":        "endpoint: want",
		"sqs://q?region=r&endpoint=http://u@127.0.0.1": "without a user",
	} {
		_, err := OpenSource(t.Context(), url)
		wantError(t, err, want)
	}
}

// scripted serves one reply for each action, through the real SDK.
func scripted(t *testing.T, status int, replies map[string]string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, replies[strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")])
	}))
	t.Cleanup(server.Close)
	return "sqs://q?region=r&endpoint=" + server.URL
}

func TestRefusedCredentials(t *testing.T) {
	url := scripted(t, http.StatusForbidden, map[string]string{"GetQueueUrl": `{"__type":"SignatureDoesNotMatch","message":"token:SECRET"}`})
	_, sourceErr := OpenSource(t.Context(), url)
	_, sinkErr := OpenSink(t.Context(), url)
	for _, err := range []error{sourceErr, sinkErr} {
		if wantError(t, err, "credentials are wrong"); strings.Contains(fmt.Sprint(err), "SECRET") {
			t.Errorf("%v quotes the server", err)
		}
	}
}

func TestAFaultSpoilsOneMessage(t *testing.T) {
	const sns = `{"Type":"Notification","TopicArn":"t","Message":"inner","MessageAttributes":{"b":{"Type":"Binary","Value":"AP8="}}}`
	url := scripted(t, http.StatusOK, map[string]string{
		"GetQueueUrl":                  `{"QueueUrl":"q"}`,
		"ChangeMessageVisibilityBatch": `{"Successful":[{"Id":"0"},{"Id":"1"},{"Id":"2"},{"Id":"3"}]}`,
		"ReceiveMessage": fmt.Sprintf(`{"Messages":[{"MessageId":"1","Body":%[1]q,"MD5OfBody":"00"},{"Body":"{}"},
			{"Body":%[1]q,"MessageAttributes":{"bezoar.manifest":{"DataType":"String","StringValue":"{"}}},
			{"Body":%[1]q,"Attributes":{"MessageGroupId":"fair"}}]}`, sns),
	})
	s := must(OpenSource(t.Context(), url+"&unwrap=sns"))
	defer func() { check(s.Close(context.Background())) }()
	ds := fetch(t, s, 4)
	wantError(t, ds[0].Fault, "MD5")
	wantError(t, ds[1].Fault, "not an SNS notification")
	wantError(t, ds[2].Fault, manifestName)
	if got := bodies(ds); got != sns+" {} "+sns+" inner" {
		t.Errorf("the bodies are %s", got)
	}
	if d := ds[3]; d.Fault != nil || d.Key != nil || !reflect.DeepEqual(d.Headers, []transport.Header{header("b", "\x00\xff", "sqs.Binary")}) {
		t.Errorf("the good message is %+v", d)
	}
}
