package sqs

import (
	"context"
	"encoding/json"
	"net/url"
	"testing"
	"time"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/store"
	"github.com/bezoar-go/bezoar/store/sqlstore"
	"github.com/bezoar-go/bezoar/transport"
)

func TestConformanceFIFO(t *testing.T) {
	t.Parallel()
	h := harness(t, ".fifo")
	if awsRegion() == "" {
		postgres := must(url.Parse(testenv.Postgres(t)))
		query := postgres.Query()
		// Child processes must find the schema, so its name is fixed.
		query.Set("schema", "bezoar_sqs_conformance")
		postgres.RawQuery = query.Encode()
		h.Store = func(ctx context.Context) (store.Store, error) { return sqlstore.Open(ctx, postgres.String()) }
	}
	conformance.Transport(t, func(*testing.T) conformance.Harness { return h })
}

func TestConformanceStandard(t *testing.T) {
	t.Parallel()
	h := harness(t, "")
	conformance.Transport(t, func(*testing.T) conformance.Harness { return h })
}

// harness creates queues that redrive a message after 8 receives.
func harness(t *testing.T, suffix string) conformance.Harness {
	// AWS asks for a second between creating a queue and using it.
	server, settle := "region="+awsRegion(), time.Second
	if awsRegion() == "" {
		server, settle = emulator(t), 0
	}
	client := clientOf(t, server)
	named := func(t *testing.T, name string) *emulated {
		return &emulated{t: t, client: client, server: server, name: name + suffix}
	}
	return conformance.Harness{
		Create: func(t *testing.T, name string) error {
			redriven := named(t, name+"_redriven").create()
			time.Sleep(settle)
			policy := must(json.Marshal(map[string]string{"deadLetterTargetArn": redriven.describe().arn, "maxReceiveCount": "8"}))
			named(t, name).create("RedrivePolicy", string(policy), "MaximumMessageSize", "65536")
			time.Sleep(settle)
			return nil
		},
		Source: func(ctx context.Context, name string) (transport.Source, error) {
			return OpenSource(ctx, named(t, name).dsn()+"&visibility=5s")
		},
		Sink: func(ctx context.Context, name string) (transport.Sink, error) {
			return OpenSink(ctx, named(t, name).dsn())
		},
		TypedHeaders: []transport.Header{{Key: "amount", Type: "sqs.Number", Value: []byte("12.5")}},
		MaxBytes:     65537,
	}
}
