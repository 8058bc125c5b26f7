package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport/kafka"
)

const (
	name      = "chaos"
	keyHeader = "customer"
	// failover is the Kafka session timeout, RabbitMQ lease and SQS visibility timeout.
	failover = 4 * time.Second
	// disarmAfter is one death more than Bezoar allows a killer.
	disarmAfter = 5
	killerExit  = 70
)

var errPoison = errors.New("unknown currency")

// job is what a consumer process is told. Its addresses are those of its proxies.
type job struct {
	scenario
	Process       int
	Fixed         bool
	Broker, Store string
}

// handler is the application, the same for every subject.
type handler struct {
	job
	work workload
	log  *os.File
}

func consume(ctx context.Context, j job) error {
	log, err := os.OpenFile(j.effectsPath(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	h := &handler{j, newWorkload(j.Messages, j.Seed), log}
	if j.Subject == onWatermill {
		return h.runWatermill(ctx)
	}
	return h.runBezoar(ctx)
}

func (h *handler) handle(body []byte) error {
	i, err := h.work.index(body)
	if err != nil {
		return err
	}
	// Uneven durations let a later message overtake, if the consumer allows it.
	if i%101 == 0 {
		time.Sleep(time.Millisecond)
	}
	switch {
	case h.Fixed || h.work[i] == healthy:
		return effect{applied, h.Process, i}.appendTo(h.log)
	case h.work[i] == killer && h.armed(i):
		if err := (effect{died, h.Process, i}).appendTo(h.log); err != nil {
			return err
		}
		os.Exit(killerExit)
	}
	return cmp.Or(effect{rejected, h.Process, i}.appendTo(h.log), errPoison)
}

// armed is always true for Bezoar. Watermill has no way past a killer, so there
// it turns into ordinary poison, as if somebody had deployed a guard.
func (h *handler) armed(i int) bool {
	if h.Subject != onWatermill {
		return true
	}
	for death := range disarmAfter {
		if os.Mkdir(filepath.Join(h.Dir, fmt.Sprintf("death-%d-%d", i, death)), 0o700) == nil {
			return true
		}
	}
	return false
}

// Dial reaches the one Kafka node through the proxy, whatever address it advertises.
func (h *handler) Dial(network, _ string) (net.Conn, error) {
	return net.DialTimeout(network, h.Broker, 10*time.Second)
}

func (h *handler) runBezoar(ctx context.Context) error {
	cfg := core.Config{Name: name}
	var storeErr, sourceErr, dlqErr error
	cfg.Store, storeErr = connect.Store(ctx, h.storeURL(h.Store))
	if h.System == onKafka {
		dialer := kgo.Dialer(func(_ context.Context, network, host string) (net.Conn, error) { return h.Dial(network, host) })
		brokers := []string{h.Broker}
		cfg.Source, sourceErr = kafka.NewSource(ctx, kafka.SourceConfig{
			Brokers: brokers, Topics: []string{h.queue()}, Group: name, SessionTimeout: failover,
		}, dialer)
		cfg.DLQ, dlqErr = kafka.NewSink(ctx, kafka.SinkConfig{Brokers: brokers, Topic: dlq}, dialer)
	} else {
		short := map[string]string{onRabbit: "&lease=", onSQS: "&visibility="}[h.System] + failover.String()
		cfg.Source, sourceErr = connect.Source(ctx, h.queueURL(h.Broker, h.queue())+short)
		cfg.DLQ, dlqErr = connect.Sink(ctx, h.queueURL(h.Broker, dlq))
	}
	if err := cmp.Or(storeErr, sourceErr, dlqErr); err != nil {
		return err
	}
	consumer, err := core.New(cfg, func(_ context.Context, m *core.Message) error {
		err := h.handle(m.Body)
		if errors.Is(err, errPoison) {
			return core.Invalid(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}
