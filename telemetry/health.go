package telemetry

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
)

// Live returns a liveness check for a consumer's Status method. It answers 503
// only once Run has returned. A restart mends no pause and no outage, and
// counts as a death against the messages that were running.
func Live(status func() core.Status) http.Handler {
	return check(status, func(s core.Status) bool { return s.Running || s.Started.IsZero() })
}

// Ready returns a readiness check for a consumer's Status method. It answers
// 200 while the consumer runs and reaches its source and store, so a rollout
// with a wrong address or password stops at the first pod. A paused consumer is
// ready: the rollout that mends a pause must be able to go on.
func Ready(status func() core.Status) http.Handler {
	return check(status, func(s core.Status) bool {
		return s.Running && s.SourceError == "" && s.StoreError == "" && !slices.Contains(s.Paused, control.PausedByStore)
	})
}

type health struct {
	Consumer string `json:"consumer"`
	// State is starting, running, degraded, paused or stopped.
	State   string   `json:"state"`
	Reasons []string `json:"reasons,omitempty"`
}

func check(status func() core.Status, passes func(core.Status) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s := status()
		h := health{s.Name, "running", reasons(s)}
		switch {
		case !s.Running && s.Started.IsZero():
			h.State = "starting"
		case !s.Running:
			h.State = "stopped"
		case len(s.Paused) > 0:
			h.State = "paused"
		case len(h.Reasons) > 0:
			h.State = "degraded"
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		if !passes(s) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(w).Encode(h) // a prober that has hung up needs no answer
	})
}

// reasons leaves out the errors' text, which can name hosts and users: health
// checks are served to anybody.
func reasons(s core.Status) (list []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			list = append(list, fmt.Sprintf(format, args...))
		}
	}
	paused := func(reason control.Pause) bool { return slices.Contains(s.Paused, reason) }
	add(paused(control.PausedByOperator), "an operator has paused the consumer")
	add(paused(control.PausedByBreaker), "the breaker is open, on fingerprint %s", s.BreakerFingerprint)
	add(paused(control.PausedByCap), "the store is at its cap, with %d messages in %d bytes", s.Held.Held, s.Held.Bytes)
	add(paused(control.PausedByStore) || s.StoreError != "", "the store is failing")
	add(s.SourceError != "", "the source is failing")
	add(s.DLQError != "", "the DLQ is failing")
	add(s.Abandoned > 0, "hung handlers: %d", s.Abandoned)
	for _, h := range s.Halted {
		add(true, "the message at %s has halted its partition, with fingerprint %s", h.Position, h.Fingerprint)
	}
	for _, p := range s.Partitions {
		add(p.Stall != "", "%s/%d is stalled at offset %d: %s", p.Topic, p.Partition, p.StallOffset, p.Stall)
	}
	return list
}
