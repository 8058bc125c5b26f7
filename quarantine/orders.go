package quarantine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/bezoar-go/bezoar/control"
	"github.com/bezoar-go/bezoar/park"
)

const (
	// DefaultAccept is how long an accepted failure stays accepted.
	DefaultAccept = time.Hour
	skipKept      = time.Hour
)

// Pause stops intake and replay in every process of the name, also in ones
// that start later, until Resume.
func (c *Consumer) Pause(ctx context.Context) error {
	return c.change(ctx, ActionPause, func(tx *park.Tx, e *AuditEntry) error {
		control.ChangeOrders(tx, func(o *control.Orders) { o.Paused = true })
		e.Detail = "all processes"
		return nil
	})
}

// ResumeOptions adds to a Resume.
type ResumeOptions struct {
	// Accept lists fingerprints that are bad data, not an outage: such messages
	// are quarantined without opening the breaker or spending the allowance.
	Accept []string
	// For is how long that lasts. Default DefaultAccept.
	For time.Duration
}

// Resume ends a pause, closes open breakers and lets halted partitions try again.
func (c *Consumer) Resume(ctx context.Context, opts ResumeOptions) error {
	if opts.For < 0 {
		return refusal{fmt.Errorf("cannot accept a failure for %v: want a positive time", opts.For)}
	}
	accept := make([]string, len(opts.Accept))
	for i, text := range opts.Accept {
		var err error
		if accept[i], err = parseFingerprint(text); err != nil {
			return err
		}
	}
	lasts := cmp.Or(opts.For, DefaultAccept)
	return c.change(ctx, ActionResume, func(tx *park.Tx, e *AuditEntry) error {
		control.ChangeOrders(tx, func(o *control.Orders) {
			o.Paused = false
			o.Resumes++
			for _, fingerprint := range accept {
				o.Accepts = slices.DeleteFunc(o.Accepts, func(a control.Accept) bool { return a.Fingerprint == fingerprint })
				o.Accepts = append(o.Accepts, control.Accept{Fingerprint: fingerprint, Until: tx.Now.Add(lasts)})
			}
		})
		if e.Detail = "all processes"; len(accept) > 0 {
			e.Detail = fmt.Sprintf("for %v accept %v", lasts, accept)
		}
		return nil
	})
}

// Skip gives up the unreadable data at which a partition is stalled. The
// partition and offset are those that Status shows for it. The order applies
// only at that very position, and lapses after an hour.
func (c *Consumer) Skip(ctx context.Context, partition string, offset int64) error {
	if partition == "" || offset < 0 {
		return refusal{fmt.Errorf("cannot skip offset %d of partition %.100q: give both as the status shows them", offset, partition)}
	}
	return c.change(ctx, ActionSkip, func(tx *park.Tx, e *AuditEntry) error {
		control.ChangeOrders(tx, func(o *control.Orders) {
			o.Skips = slices.DeleteFunc(o.Skips, func(s control.Skip) bool { return s.Partition == partition })
			o.Skips = append(o.Skips, control.Skip{Partition: partition, Offset: offset, Until: tx.Now.Add(skipKept)})
		})
		e.Detail = fmt.Sprintf("offset %d of %s", offset, partition)
		return nil
	})
}
