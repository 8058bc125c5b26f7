package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/internal/holdtest"
)

// jobVariable makes this program a subject. It holds the job as JSON.
const jobVariable = "BENCH_JOB"

// A job is all that a subject's process is told.
type job struct {
	workload
	// Work is how long the handler sleeps.
	Work        time.Duration
	Concurrency int
	OnPoison    core.Strategy
	// Unordered says that nothing promises order, so it is not checked.
	Unordered        bool
	Metrics, Tracing bool
	// SingleActive and NoDeliveryLimit are arguments of a RabbitMQ queue.
	SingleActive, NoDeliveryLimit bool

	StoreKind string
	Encrypted bool
	// Held is in the store before the subject starts.
	Held holdtest.Spec

	// Whole: the run lasts until the backlog is finished, whatever Time says.
	Whole      bool
	Warm, Time time.Duration

	Runner, Profile string
	// Name is the consumer's and its group's. Server is the broker's address.
	Name, Server, Topic, DLQ string
	Store, StoreKey          string
}

func newJob(at place, messages int, edits ...func(*job)) job {
	j := job{
		Place: at, Messages: messages, Keys: 10_000, Size: 200, Partitions: 6,
		Concurrency: 32, OnPoison: core.ParkKey, StoreKind: "redis",
	}
	for _, edit := range edits {
		edit(&j)
	}
	return j
}

// A runner passes each message to the meter until ctx ends.
type runner func(ctx context.Context, j *job, m *meter) error

func runners() map[string]runner {
	return map[string]runner{
		"bezoar": runBezoar, "bare": runBare, "watermill": runWatermill, "middleware": runMiddleware,
		"run": runCommand, "http-client": runHTTPClient, "replay": runReplay, "import": runImport, "admin": runAdmin,
	}
}

// serve is a subject's process. It prints its result, and goes on consuming
// until its input closes, so that what is on its way to the DLQ arrives.
func serve(ctx context.Context, encoded string) error {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return fmt.Errorf("read %s: %w", jobVariable, err)
	}
	consume, ok := runners()[j.Runner]
	if !ok {
		return fmt.Errorf("no runner is called %q", j.Runner)
	}
	// Log lines are still formatted and written, as they would be in service.
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	slog.SetDefault(slog.New(slog.NewTextHandler(null, nil)))

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	m := newMeter(&j)
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		stop(err)
	}()
	go func() {
		if err := consume(ctx, &j, m); err != nil {
			stop(err)
		}
	}()
	r, err := m.watch(ctx)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
