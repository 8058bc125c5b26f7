package quarantine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/bezoar-go/bezoar/park"
)

// Request asks for a preview.
type Request struct {
	// Action is ActionReplay, ActionRepublish or ActionDiscard.
	Action Action
	// Selection chooses heads. A filter without States selects quarantined ones,
	// and with Unordered archives too.
	Selection
	// WholeLine discards the followers with their head, instead of releasing them.
	WholeLine bool
	// Unordered is the caller's word that order need not be kept. An archive
	// cannot be replayed or republished without it: its key has moved on.
	Unordered bool
}

// Plan is a preview: exactly the records that an action will affect. What is
// held later is not in it, and a record that somebody has replayed since is
// left alone, so carrying a plan out twice does no more than once. It survives
// encoding/json, and holds no message data.
type Plan struct {
	Consumer string `json:"consumer"`
	Action   Action `json:"action"`
	// WholeLine: the followers share their head's fate. Otherwise it releases them.
	WholeLine bool       `json:"whole_line,omitempty"`
	Items     []PlanItem `json:"items"`
	// Followers is the number of messages parked behind the items.
	Followers int64 `json:"followers"`
	// Archives is the number of items that are archives.
	Archives int64 `json:"archives,omitempty"`
}

// PlanItem is one head, as it was at the preview.
type PlanItem struct {
	ID          string     `json:"id"`
	State       park.State `json:"state"`
	Fingerprint string     `json:"fingerprint,omitempty"`
	Replays     int        `json:"replays"`
	Attempts    int        `json:"attempts"`
	Followers   int64      `json:"followers"`
	// End is the number in the line above the last follower.
	End uint64 `json:"end"`
}

// Token is a digest of all that the plan would do. A server that keeps no
// plans can make the plan again, and go ahead only if its token is the one
// that was confirmed.
func (p *Plan) Token() string {
	h := sha256.New()
	fmt.Fprintln(h, p.Consumer, p.Action, p.WholeLine)
	for _, it := range p.Items {
		if fmt.Fprintln(h, it.ID, it.Replays); p.WholeLine {
			fmt.Fprintln(h, it.End)
		}
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Plan previews an action and changes nothing. Its items are oldest first
// within each group.
func (c *Consumer) Plan(ctx context.Context, req Request) (*Plan, error) {
	discard := req.Action == ActionDiscard
	if !discard && req.Action != ActionReplay && req.Action != ActionRepublish {
		return nil, refusal{fmt.Errorf("cannot plan %.40q: want replay, republish or discard", req.Action)}
	}
	f, err := req.Filter.checked()
	if err != nil {
		return nil, err
	}
	switch {
	case slices.Contains(f.States, park.Parked):
		return nil, refusal{fmt.Errorf("cannot %s parked records by themselves: select the heads that they wait behind", req.Action)}
	case slices.Contains(f.States, park.Archived) && !discard && !req.Unordered:
		return nil, refusal{ErrUnordered}
	case len(req.IDs) == 0 && len(f.States) == 0:
		if f.States = []park.State{park.Quarantined}; req.Unordered {
			f.States = append(f.States, park.Archived)
		}
	}
	p := &Plan{Consumer: c.Name(), Action: req.Action, WholeLine: req.Action == ActionRepublish || discard && req.WholeLine, Items: []PlanItem{}}
	seen := map[string]bool{}
	err = c.each(ctx, Selection{req.IDs, f}, true, func(records []*Record) error {
		for _, r := range records {
			archive := r.State == park.Archived
			switch {
			case r.State == park.Parked:
				return refusal{fmt.Errorf("%s is parked behind %s: %s that record, which is the head of its line", r.ID, r.Line.HeadID(), req.Action)}
			case archive && !discard && !req.Unordered:
				return refusal{fmt.Errorf("%s: %w", r.ID, ErrUnordered)}
			case seen[r.Line.ID]:
				continue
			case archive:
				p.Archives++
			}
			seen[r.Line.ID] = true
			it := PlanItem{ID: r.ID, State: r.State, Followers: r.Line.Len - 1, End: r.Line.Next}
			if f := r.Failure; f != nil {
				it.Fingerprint, it.Replays, it.Attempts = f.Fingerprint, f.Replays, f.Attempts
			}
			p.Items, p.Followers = append(p.Items, it), p.Followers+it.Followers
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(req.IDs) == 0 {
		slices.Reverse(p.Items)
	}
	return p, nil
}

// ErrUnordered means that archives were selected without Request.Unordered.
var ErrUnordered = errors.New("an imported record cannot run in order, because its key has moved on; say that order need not be kept")

// target is a previewed run of one line: the entries from head up to end.
type target struct {
	PlanItem
	line      string
	head, end uint64
}

// targets checks a plan, which may have come over the wire.
func (c *Consumer) targets(p *Plan, action Action) ([]target, error) {
	if p == nil || p.Consumer != c.Name() || p.Action != action {
		return nil, refusal{fmt.Errorf("this is not a plan to %s records of %s", action, c.Name())}
	}
	targets := make([]target, len(p.Items))
	for i, it := range p.Items {
		line, seq, err := park.ParseRecordID(it.ID)
		if err != nil {
			return nil, refusal{err}
		}
		if targets[i] = (target{it, line, seq, seq + 1}); p.WholeLine {
			targets[i].end = it.End
		}
	}
	return targets, nil
}

// stale says why the line is no longer as previewed, or gives pending.
func (t *target) stale(l *park.Line) fate {
	switch {
	case l == nil || l.Len == 0 || l.Head < t.head || l.Head >= t.end:
		return gone
	case l.Head == t.head && l.Failure != nil && l.Failure.Replays != t.Replays:
		return changed
	}
	return pending
}
