package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

const processes = 3

// fleet keeps the consumer processes running, as an orchestrator would. Each
// has its own proxies, so that one can be cut off while the others go on.
type fleet struct {
	scenario
	toBroker, toStore [processes]*toxiproxy.Proxy
	running           [processes]atomic.Pointer[os.Process]
	// exits counts the processes that ended by themselves, but not by a killer.
	exits  atomic.Int64
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

func newFleet(s scenario, broker, store string) (*fleet, error) {
	f := &fleet{scenario: s, cancel: func() {}}
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for i := range processes {
		f.toBroker[i] = toxiproxy.NewProxy(server, fmt.Sprint("broker", i), "127.0.0.1:0", broker)
		f.toStore[i] = toxiproxy.NewProxy(server, fmt.Sprint("store", i), "127.0.0.1:0", store)
		for _, proxy := range []*toxiproxy.Proxy{f.toBroker[i], f.toStore[i]} {
			if err := proxy.Start(); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

func (f *fleet) start(ctx context.Context, fixed bool) {
	ctx, f.cancel = context.WithCancel(ctx)
	for i := range processes {
		j := job{f.scenario, i, fixed, f.toBroker[i].Listen, f.toStore[i].Listen}
		f.wg.Go(func() {
			for ctx.Err() == nil {
				if err := f.runOnce(ctx, j); err != nil && ctx.Err() == nil {
					slog.Error("cannot start a consumer", "error", err)
				}
				pause(ctx, time.Second)
			}
		})
	}
}

func (f *fleet) runOnce(ctx context.Context, j job) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(j)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(f.Dir, fmt.Sprintf("consumer%d.log", j.Process)), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, self, "-consume", string(encoded))
	cmd.Stderr, cmd.WaitDelay = log, 30*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return err
	}
	f.running[j.Process].Store(cmd.Process)
	fmt.Fprintln(log, "process ended:", cmd.Wait())
	if ctx.Err() == nil && cmd.ProcessState.Exited() && cmd.ProcessState.ExitCode() != killerExit {
		f.exits.Add(1)
	}
	return nil
}

// stop ends the processes with SIGTERM, and after 30 s with SIGKILL.
func (f *fleet) stop() {
	f.cancel()
	f.wg.Wait()
}

func (f *fleet) close() {
	f.stop()
	for i := range processes {
		f.toBroker[i].Stop()
		f.toStore[i].Stop()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
