package core_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/store/memstore"
	"github.com/bezoar-go/bezoar/transport/memory"
)

type order struct {
	Amount int `json:"amount"`
}

func (o *order) Validate() error {
	if o.Amount < 0 {
		return errors.New("negative amount")
	}
	return nil
}

func TestJSONClassifiesWhatItCannotHandOver(t *testing.T) {
	handle := core.JSON(func(_ context.Context, _ *core.Message, o order) error {
		if o.Amount == 2 {
			return json.Unmarshal([]byte("<html>"), &o) // a dependency's reply
		}
		return nil
	})
	for body, want := range map[string]core.Class{
		`{"amount":1}`:                 "",
		"\ufeff{\"amount\":1}\r\n":     "",
		`{"amount":2}`:                 core.ClassUnknown,
		`{"amount":-1}`:                core.ClassInvalid,
		`{"amount":"1"}`:               core.ClassMalformed,
		`{"amount":`:                   core.ClassMalformed,
		``:                             core.ClassMalformed,
		" null\n":                      core.ClassMalformed,
		strings.Repeat(`{"a":`, 20000): core.ClassMalformed,
		`{"Type":"Notification","MessageId":"1","TopicArn":"arn","Message":"{}"}`: core.ClassMalformed,
	} {
		equal(t, fmt.Sprintf("%.30q", body), core.Classify(handle(t.Context(), &core.Message{Body: []byte(body)})), want)
	}
	equal(t, "tombstone", core.Classify(handle(t.Context(), &core.Message{})), core.ClassMalformed)
	pointers := core.JSON(func(context.Context, *core.Message, *order) error { return nil })
	equal(t, "pointer", core.Classify(pointers(t.Context(), &core.Message{Body: []byte(`{"amount":-1}`)})), core.ClassInvalid)
}

type registryError struct{ StatusCode int }

func (e *registryError) Error() string { return "the registry refused" }

func TestASchemaRegistryOutageIsNotPoison(t *testing.T) {
	test(t, memory.Config{}, func(r *rig) {
		good := stream("k", 100, 20)
		r.send("magic-1", "schema-1")
		r.send(good...)
		began := time.Now()
		faults := []error{&registryError{503}, context.DeadlineExceeded, &registryError{401}}
		r.startHandler(core.Decode(func(_ context.Context, body []byte) (string, error) {
			switch minute := int(time.Since(began).Minutes()); {
			case string(body) == "magic-1":
				return "", errors.New("unknown magic byte")
			case minute < len(faults):
				return "", fmt.Errorf("get schema: %w", faults[minute])
			case string(body) == "schema-1":
				return "", &registryError{404}
			}
			return string(body), nil
		}, func(_ context.Context, _ *core.Message, name string) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.handled = append(r.handled, name)
			return nil
		}))
		r.pass(4 * time.Minute)
		r.wantHandled(good...)
		r.wantHeld(2, 0, 0)
	})
}

func TestConfigErrorsNameTheField(t *testing.T) {
	topic := memory.New().Create("orders", memory.Config{HoldTime: time.Minute, Family: memory.Queue})
	for want, change := range map[string]func(*core.Config){
		`Config.Name: name "a b"`:      func(c *core.Config) { c.Name = "a b" },
		"Config.Source is nil":         func(c *core.Config) { c.Source = nil },
		"Config.Store is nil":          func(c *core.Config) { c.Store = nil },
		"Config.Concurrency is -1":     func(c *core.Config) { c.Concurrency = -1 },
		`Config.OnPoison is "drop"`:    func(c *core.Config) { c.OnPoison = "drop" },
		`Config.Order is "time"`:       func(c *core.Config) { c.Order = "time" },
		`Config.Policies["crash"]`:     func(c *core.Config) { c.Policies = map[core.Class]core.Policy{core.ClassCrash: {}} },
		"Config.Timeout is 30s":        func(c *core.Config) { c.Timeout = 0 },
		"Config.Limits is":             func(c *core.Config) { c.Limits.Window = -1 },
		"Config.DLQReferences needs a": func(c *core.Config) { c.DLQReferences = true },
	} {
		cfg := core.Config{Name: "billing", Source: topic.Source("g").Transport(), Store: memstore.New(), Timeout: time.Second}
		change(&cfg)
		if _, err := core.New(cfg, func(context.Context, *core.Message) error { return nil }); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
