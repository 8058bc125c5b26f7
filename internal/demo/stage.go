package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/bezoar-go/bezoar/connect"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/quarantine"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	consumerName = "billing"
	// stuckAfter is how long the demo waits while nothing at all changes.
	stuckAfter = 45 * time.Second
	// goFatal is the exit code of a Go program that has overflowed its stack.
	goFatal = 2
)

// stage is what the demo runs on: Kafka, a store, the ledger and the worker.
type stage struct {
	Options
	worker  workerConfig
	admin   *quarantine.Consumer
	topic   transport.Sink
	ledger  *ledger
	closers []func()

	deaths     atomic.Int64
	stopWorker func()
	// fail ends the demo when the worker cannot run.
	fail context.CancelCauseFunc
}

func (s *stage) close() {
	s.stopWorker()
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *stage) open(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "bezoar-demo-")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { os.RemoveAll(dir) })

	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "orders", "orders.dlq"), kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{"message.max.bytes": fmt.Sprint(2 * MaxMessageBytes)}))
	if err != nil {
		return fmt.Errorf("start Kafka: %w", err)
	}
	s.closers = append(s.closers, kafka.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: s.ledger, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends only when it is closed
	s.closers = append(s.closers, func() { server.Close() })

	topic := "kafka://" + kafka.ListenAddrs()[0] + "/orders"
	file := url.URL{Path: filepath.ToSlash(filepath.Join(dir, "store.db"))}
	s.worker = workerConfig{
		Source: topic + "?session_timeout=2s&group=" + consumerName, DLQ: topic + ".dlq",
		Store: "sqlite:" + file.EscapedPath() + "?allow_kubernetes=true", Ledger: "http://" + listener.Addr().String(),
		Orders: s.Messages == nil,
	}
	st, err := connect.Store(ctx, s.worker.Store)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() { st.Close() })
	if s.admin, err = quarantine.NewAdmin(st, "demo").Create(ctx, consumerName); err != nil {
		return err
	}
	if s.topic, err = connect.Sink(ctx, topic); err != nil {
		return err
	}
	s.closers = append(s.closers, func() { _ = s.topic.Close(ctx) })
	return nil
}

// deploy replaces the worker, and restarts the new one whenever it crashes.
func (s *stage) deploy(ctx context.Context, fixed bool) {
	s.stopWorker()
	cfg := s.worker
	cfg.Fixed = fixed
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	s.stopWorker = func() { cancel(); <-done }
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			if err := s.runWorker(ctx, cfg); err != nil {
				s.fail(err)
			}
		}
	}()
}

func (s *stage) runWorker(ctx context.Context, cfg workerConfig) error {
	var log strings.Builder
	cmd := exec.CommandContext(ctx, s.Worker[0], s.Worker[1:]...)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Stderr, cmd.Cancel, cmd.WaitDelay = &log, stdin.Close, 3*time.Second
	if err = cmd.Start(); err == nil {
		_ = json.NewEncoder(stdin).Encode(cfg) // a worker that cannot read it says so
		err = cmd.Wait()
	}
	switch {
	case ctx.Err() != nil || err == nil:
		return nil
	case cmd.ProcessState.ExitCode() == goFatal && strings.Contains(log.String(), "stack overflow"):
		s.deaths.Add(1)
		return nil
	}
	text := strings.TrimSpace(log.String())
	return fmt.Errorf("the consumer failed: %w: %s", err, text[max(len(text)-1000, 0):])
}

func (s *stage) send(ctx context.Context, ms []*transport.Message) error {
	return s.topic.Send(ctx, s.ledger.expect(ms)...)
}

// figures are all that the demo says about one moment.
type figures struct {
	counts
	park.Totals
	deaths int64
	// paused: the breaker is open.
	paused bool
}

// settled: every message has been handled, or waits for an operator.
func (f figures) settled() bool { return f.handled+int(f.Held) == f.sent && f.Delayed == 0 }

var errStuck = errors.New("nothing has moved for " + stuckAfter.String())

// await polls until done holds, for as long as messages are moving.
func (s *stage) await(ctx context.Context, done func(figures) bool) (figures, error) {
	var last figures
	moved := time.Now()
	for {
		status, err := s.admin.Status(ctx)
		if err != nil {
			return last, err
		}
		f := figures{counts: s.ledger.count(), Totals: status.Totals, deaths: s.deaths.Load()}
		for _, p := range status.Processes {
			f.paused = f.paused || !p.BreakerSince.IsZero()
		}
		// The ledger and the store are read at two instants, so look twice.
		if f == last && done(f) {
			return f, nil
		}
		if f.handled != last.handled || f.Held != last.Held {
			moved = time.Now()
		}
		if last = f; time.Since(moved) > stuckAfter {
			return f, fmt.Errorf("%w: %d of %d messages are handled and %d held", errStuck, f.handled, f.sent, f.Held)
		}
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return f, ctx.Err()
		}
	}
}
