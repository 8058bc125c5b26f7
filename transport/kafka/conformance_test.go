package kafka_test

import (
	"context"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/conformance"
	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
	"github.com/bezoar-go/bezoar/transport/kafka"
)

func TestConformance(t *testing.T) {
	brokers := testenv.Kafka(t)
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	admin := kadm.NewClient(client)

	conformance.Transport(t, func(*testing.T) conformance.Harness {
		return conformance.Harness{
			Create: func(t *testing.T, name string) error {
				t.Cleanup(func() { _, _ = admin.DeleteTopic(context.Background(), name) })
				_, err := admin.CreateTopic(t.Context(), 2, 1, map[string]*string{"max.message.bytes": new("100000")}, name)
				testenv.Eventually(t, "the topic to be served", func() bool {
					ends, listErr := admin.ListEndOffsets(t.Context(), name)
					return err != nil || listErr == nil && ends.Error() == nil && len(ends[name]) == 2
				})
				return err
			},
			Source: func(ctx context.Context, name string) (transport.Source, error) {
				return kafka.OpenSource(ctx, "kafka://"+brokers+"/"+name+"?session_timeout=3s&group="+name)
			},
			Sink: func(ctx context.Context, name string) (transport.Sink, error) {
				return kafka.OpenSink(ctx, "kafka://"+brokers+"/"+name)
			},
			MaxBytes: 200_000,
		}
	})
}
