package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/core"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	skewRatio = 10
	skewFor   = 5 * time.Minute
	// The shares of the broker's retention, and of the cap, that are raised.
	retentionWarning  = 0.5
	retentionCritical = 0.8
	capWarning        = 0.8
)

// conditions lists what is wrong with a process now.
func (w *watch) conditions(s core.Status, now time.Time) []finding {
	found := slices.Concat(w.outages(s), w.fullness(s), stopped(s), backlog(s, now), w.skew(s))
	return append(found, w.fleet.blocked...)
}

// outages leaves the errors' text to the consumer's log.
func (w *watch) outages(s core.Status) (found []finding) {
	add := func(failing bool, kind Kind, severity Severity, summary string) {
		if failing {
			found = append(found, finding{kind: kind, severity: severity, summary: summary, command: []string{"status"}, after: w.cfg.Grace})
		}
	}
	add(s.StoreError != "" || slices.Contains(s.Paused, control.PausedByStore), StoreDown, Critical,
		"The store is failing, so the consumer takes no messages. Its log has the error.")
	add(s.SourceError != "", SourceDown, Critical, "The source is failing. The consumer's log has the error.")
	add(s.DLQError != "", DLQFailing, Warning, "The DLQ takes no copies. They wait and are retried; the consumer's log has the error.")
	if !s.BreakerSince.IsZero() || slices.Contains(s.Paused, control.PausedByBreaker) {
		found = append(found, finding{
			kind: BreakerOpen, severity: Critical, after: w.cfg.Grace, command: []string{"groups"},
			summary: fmt.Sprintf("Most messages fail (fingerprint %[1]s), so the consumer has paused. It resumes once a probe succeeds. If the data is bad, run bezoar resume --accept %[1]s --name %[2]s.", s.BreakerFingerprint, s.Name),
		})
	}
	return found
}

func (w *watch) fullness(s core.Status) []finding {
	near := func(n, limit int64) bool { return limit > 0 && float64(n) >= capWarning*float64(limit) }
	f := finding{kind: HeldCap, command: []string{"groups"}}
	switch limits := w.fleet.profile; {
	case slices.Contains(s.Paused, control.PausedByCap):
		f.severity, f.summary = Critical, "The store is at its cap, so the consumer has paused"
	case near(s.Held.Held, limits.MaxHeld) || near(s.Held.Bytes, limits.MaxHeldBytes):
		f.severity, f.summary = Warning, "The store is near its cap, at which the consumer pauses"
	default:
		return nil
	}
	f.summary += fmt.Sprintf(": it holds %d messages in %d bytes. Replay or discard some.", s.Held.Held, s.Held.Bytes)
	return []finding{f}
}

func stopped(s core.Status) (found []finding) {
	for _, h := range s.Halted {
		found = append(found, finding{
			kind: PartitionHalted, severity: Critical, subject: h.Partition, command: []string{"resume"},
			summary: fmt.Sprintf("The message at %s (fingerprint %s) has halted its partition. Fix the cause, then resume.", h.Position, h.Fingerprint),
		})
	}
	for _, p := range s.Partitions {
		if p.Stall != "" {
			found = append(found, finding{
				kind: PartitionStalled, severity: Critical, subject: p.ID, topic: p.Topic,
				summary: fmt.Sprintf("%s/%d cannot be read at offset %d: %s. Skipping gives up what is there.", p.Topic, p.Partition, p.StallOffset, p.Stall),
				command: []string{"skip", "--partition", p.ID, "--offset", strconv.FormatInt(p.StallOffset, 10)},
			})
		}
	}
	return found
}

func backlog(s core.Status, now time.Time) []finding {
	var age time.Duration
	if !s.Oldest.IsZero() {
		age = now.Sub(s.Oldest)
	}
	for _, p := range s.Partitions {
		if !p.Oldest.IsZero() {
			age = max(age, now.Sub(p.Oldest))
		}
	}
	share := float64(age) / float64(s.SourceRetention)
	if s.SourceRetention <= 0 || share < retentionWarning {
		return nil
	}
	// The wait keeps one message with an old producer's timestamp from paging.
	return []finding{{
		kind: RetentionNear, severity: criticalIf(share >= retentionCritical), after: time.Minute, command: []string{"status"},
		summary: fmt.Sprintf("The oldest waiting message is %v old, and the broker deletes at %v. Raise its retention, or get the consumer moving.", age.Round(time.Second), s.SourceRetention),
	}}
}

// skew compares the worst partition of each topic with the median of the rest.
// Only that partition's owner raises it.
func (w *watch) skew(s core.Status) (found []finding) {
	mine := map[string]bool{}
	topics := map[string][]transport.Progress{}
	for _, p := range s.Partitions {
		mine[p.ID] = true
		topics[p.Topic] = append(topics[p.Topic], p)
	}
	for _, peer := range w.fleet.processes {
		for _, p := range peer.Partitions {
			if peer.Process != s.Process && !mine[p.ID] {
				topics[p.Topic] = append(topics[p.Topic], p)
			}
		}
	}
	for topic, all := range topics {
		if len(all) < 2 {
			continue
		}
		slices.SortFunc(all, func(a, b transport.Progress) int { return cmp.Compare(a.Lag, b.Lag) })
		worst, median := all[len(all)-1], all[(len(all)-1)/2].Lag
		if mine[worst.ID] && worst.Lag >= w.cfg.SkewLag && worst.Lag/skewRatio >= median {
			found = append(found, finding{
				kind: LagSkew, severity: Warning, subject: topic, topic: topic, after: skewFor, command: []string{"status"},
				summary: fmt.Sprintf("%s/%d is %d messages behind, and the other partitions about %d. More processes will not help.", topic, worst.Partition, worst.Lag, median),
			})
		}
	}
	return found
}
