package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
)

type fault string

const (
	sigkill       fault = "SIGKILL"
	brokerRestart fault = "broker restart"
	brokerCut     fault = "broker cut"
	brokerSlow    fault = "broker slow"
	storeRestart  fault = "store restart"
	storeCut      fault = "store cut"
	storeSlow     fault = "store slow"
	isolation     fault = "isolation"
)

// schedule has two of each fault, and six SIGKILLs.
func schedule() []fault {
	return slices.Repeat([]fault{sigkill, sigkill, sigkill, brokerRestart, brokerCut, brokerSlow, storeRestart, storeCut, storeSlow, isolation}, 2)
}

// applies is false where there is no store, and for restarts of moto, which forgets its queues.
func (s scenario) applies(f fault) bool {
	switch f {
	case storeRestart, storeCut, storeSlow:
		return s.Subject == onBezoar
	case brokerRestart:
		return s.System != onSQS
	}
	return true
}

// inject returns when the fault is over. A fault against one process hits the
// one that handled the latest message.
func (r *run) inject(ctx context.Context, f fault, waiting func() int) error {
	if !r.applies(f) {
		return nil
	}
	if f == brokerRestart {
		// The producer is not under test, and a send in doubt would blur the counts.
		r.publishing.Lock()
		defer r.publishing.Unlock()
	}
	if err := r.effects.read(r.check.observe); err != nil {
		return err
	}
	busy, backlog := r.check.lastProcess, waiting()
	slog.Info("injecting", "fault", f, "applied", r.check.done, "waiting", backlog)
	var err error
	switch f {
	case sigkill:
		if err = r.fleet.running[busy].Load().Kill(); errors.Is(err, os.ErrProcessDone) {
			return nil
		}
	case brokerRestart:
		if err = r.servers.crash(ctx, r.System); err == nil {
			err = r.openSink(ctx)
		}
	case storeRestart:
		err = r.servers.crash(ctx, r.storeServer())
	case brokerCut:
		err = cut(ctx, r.fleet.toBroker[:])
	case storeCut:
		err = cut(ctx, r.fleet.toStore[:])
	case brokerSlow:
		err = delay(ctx, r.fleet.toBroker[:], 300*time.Millisecond, 3*time.Second)
	case storeSlow:
		err = delay(ctx, r.fleet.toStore[:], 300*time.Millisecond, 3*time.Second)
	case isolation:
		// The process outlasts its claim, and what it sent meanwhile arrives late.
		err = delay(ctx, []*toxiproxy.Proxy{r.fleet.toBroker[busy], r.fleet.toStore[busy]}, time.Minute, 2*failover)
	}
	r.result.Faults[f]++
	if backlog <= 0 {
		r.result.IdleFaults++
	}
	return err
}

func cut(ctx context.Context, proxies []*toxiproxy.Proxy) (err error) {
	for _, proxy := range proxies {
		proxy.Stop()
	}
	pause(ctx, 2*time.Second)
	for _, proxy := range proxies {
		err = errors.Join(err, proxy.Start())
	}
	return err
}

func delay(ctx context.Context, proxies []*toxiproxy.Proxy, latency, lasting time.Duration) error {
	streams := []string{"upstream", "downstream"}
	for _, proxy := range proxies {
		for _, stream := range streams {
			toxic := fmt.Sprintf(`{"name":%q,"stream":%[1]q,"type":"latency","attributes":{"latency":%d,"jitter":%d}}`,
				stream, latency.Milliseconds(), latency.Milliseconds()/2)
			if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
				return err
			}
		}
	}
	pause(ctx, lasting)
	for _, proxy := range proxies {
		proxy.Toxics.ResetToxics(ctx)
	}
	return nil
}
