package bezoartest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/handlers"
	"github.com/bezoar-go/bezoar/internal/msgfile"
)

var errBoom = errors.New("boom")

// obey does what the body says.
func obey(ctx context.Context, m *core.Message) error {
	switch string(m.Body) {
	case "invalid":
		return core.Invalid(errBoom)
	case "unknown":
		return errBoom
	case "transient":
		return core.Transient(errBoom)
	case "later":
		return core.RetryAfter(time.Minute, errBoom)
	case "crashed":
		return core.Crashed(errBoom)
	case "flaky":
		if a, _ := core.AttemptFrom(ctx); a.Number == 1 {
			return core.Transient(errBoom)
		}
	case "panic":
		panic("boom")
	case "exit":
		runtime.Goexit()
	case "slow":
		<-ctx.Done()
		return errBoom
	case "sleep":
		time.Sleep(time.Hour)
	case "hang":
		select {}
	}
	return nil
}

func brief(results ...Result) string {
	var each []string
	for _, r := range results {
		each = append(each, strings.Join(strings.Fields(fmt.Sprint(r.Outcome, " ", r.Class, " ", r.Attempts)), " "))
	}
	return strings.Join(each, ", ")
}

// script reads "key:body key:body".
func script(text string) (messages []*core.Message) {
	for word := range strings.FieldsSeq(text) {
		key, body, _ := strings.Cut(word, ":")
		messages = append(messages, Message(key, body))
	}
	return messages
}

func TestOutcomes(t *testing.T) {
	firstLetter := func(m *core.Message) ([]byte, error) { return m.Key[:1], nil }
	for name, c := range map[string]struct {
		cfg                 core.Config
		messages, want, err string
	}{
		"none":        {},
		"flaky":       {messages: "a:flaky a:ok", want: "succeeded 2, succeeded 1"},
		"unknown":     {messages: "a:unknown a:ok b:ok", want: "quarantined unknown 2, parked 0, succeeded 1", err: "boom"},
		"transient":   {messages: "a:transient b:slow a:ok", want: "delayed transient 4, delayed transient 4, parked 0", err: "boom"},
		"retry after": {messages: "a:later", want: "delayed transient 1", err: "boom"},
		"crashed":     {messages: "a:crashed", want: "quarantined crash 3", err: "boom"},
		"panic":       {messages: "a:panic", want: "quarantined unknown 2", err: "run_test.go:"},
		"Goexit":      {messages: "a:exit", want: "quarantined unknown 2", err: "Goexit"},
		"hang":        {messages: "a:hang b:sleep a:ok c:ok", want: "quarantined hang 1, quarantined hang 1, parked 0, succeeded 1", err: "deadline"},
		"keyless":     {messages: ":invalid :ok", want: "quarantined invalid 1, succeeded 1", err: "boom"},
		"halt":        {core.Config{OnPoison: core.Halt}, "a:invalid b:ok", "halted invalid 1, halted 0", "boom"},
		"retry":       {core.Config{OnPoison: core.KeepRetrying}, "a:invalid a:ok", "delayed invalid 1, parked 0", "boom"},
		"partition":   {core.Config{Order: core.OrderByPartition}, "a:invalid b:ok", "quarantined invalid 1, parked 0", "boom"},
		"key":         {core.Config{Key: firstLetter}, "a1:invalid a2:ok b:ok :ok", "quarantined invalid 1, parked 0, succeeded 1, quarantined malformed 0", "boom"},
		"limit":       {core.Config{Limits: core.Limits{MessageBytes: 3}}, "a:large b:ok", "quarantined malformed 0, succeeded 1", "MessageBytes"},
		"rule": {
			core.Config{Rules: []func(error) core.Class{func(error) core.Class { return core.ClassInvalid }}},
			"a:unknown", "quarantined invalid 1", "boom",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			results := Run(t, obey, script(c.messages), WithConfig(c.cfg))
			if got := brief(results...); got != c.want {
				t.Fatalf("got %s\nwant %s", got, c.want)
			}
			if c.err != "" && !strings.Contains(results[0].Err.Error(), c.err) {
				t.Errorf("the error is %q, want %q in it", results[0].Err, c.err)
			}
		})
	}
}

func TestEachOfManyBadMessagesIsJudgedAlone(t *testing.T) {
	for body, want := range map[string]string{
		"invalid": "quarantined invalid 1", "unknown": "quarantined unknown 2",
		"transient": "delayed transient 4", "flaky": "succeeded 2",
	} {
		t.Run(body, func(t *testing.T) {
			t.Parallel()
			var messages []*core.Message
			for i := range 50 {
				messages = append(messages, Message(fmt.Sprint(i), body))
			}
			calls, attempts := 0, 0
			counting := func(ctx context.Context, m *core.Message) error {
				calls++
				return obey(ctx, m)
			}
			for i, r := range Run(t, counting, messages) {
				if attempts += r.Attempts; brief(r) != want || errors.Is(r.Err, errBoom) == (r.Outcome == Succeeded) {
					t.Errorf("message %d: %v, want %s", i, r, want)
				}
			}
			if calls != attempts {
				t.Errorf("the handler had %d calls, and the results show %d", calls, attempts)
			}
		})
	}
}

func TestAnExportedMessageReachesTheHandlerWhole(t *testing.T) {
	want := core.Message{
		ID: "m-1", Topic: "refunds", Key: []byte{0xff, 0}, Body: []byte{8, 0x96, 1},
		Headers:    []core.Header{{Key: "n", Value: []byte("7"), Type: "amqp.int64"}, {Key: "n"}},
		Properties: []core.Header{{Key: "amqp.type", Value: []byte("refund")}},
		Timestamp:  time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC), Partition: 3, Offset: 99, Positioned: true,
	}
	var file bytes.Buffer
	path := filepath.Join(t.TempDir(), "export.jsonl")
	if err := errors.Join(msgfile.Write(&file, &want, "record"), os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	var got core.Message
	Run(t, func(_ context.Context, m *core.Message) error {
		got = *m
		return nil
	}, ReadFile(t, path))
	if got.Timestamp = got.Timestamp.UTC(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

// poster keeps its connection open, as real clients do.
func poster(t *testing.T) core.Handler {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(server.Close)
	return func(ctx context.Context, _ *core.Message) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
		if err != nil {
			return err
		}
		resp, err := server.Client().Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return handlers.CheckResponse(resp)
	}
}

func TestRealIO(t *testing.T) {
	t.Parallel()
	results := Run(t, poster(t), script("a:x"), RealIO())
	if _, ok := errors.AsType[*handlers.StatusError](results[0].Err); !ok || brief(results...) != "delayed transient 4" {
		t.Errorf("a 503 gave %v", results)
	}

	messages, short := script("a:flaky b:panic c:exit d:slow e:hang f:invalid"), WithConfig(core.Config{Timeout: 100 * time.Millisecond})
	if got, want := brief(Run(t, obey, messages, short, RealIO())...), brief(Run(t, obey, messages, short)...); got != want {
		t.Errorf("in real time: %s\non the fake clock: %s", got, want)
	}
}

func TestWhatGivesNoResultIsExplained(t *testing.T) {
	t.Parallel()
	explains := func(o options, handle core.Handler, messages []*core.Message, want string) {
		t.Helper()
		if _, err := o.run(t, handle, messages); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
	patient := options{stall: time.Minute}
	explains(patient, nil, nil, "handler is nil")
	explains(patient, obey, []*core.Message{nil}, "messages[0] is nil")
	patient.config.OnPoison = "drop"
	explains(patient, obey, nil, "Config.OnPoison")

	never := make(chan error)
	explains(options{stall: 300 * time.Millisecond}, func(context.Context, *core.Message) error { return <-never }, script("a:x"), "RealIO")
}
