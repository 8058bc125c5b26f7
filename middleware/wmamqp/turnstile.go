package wmamqp

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bezoar-go/bezoar/attempts"
	"github.com/bezoar-go/bezoar/transport"
)

// turnstile passes a source's deliveries on one at a time, as a Watermill
// subscriber does. A Concurrency of 1 alone would not keep the queue's order,
// since a consumer takes the keys in hand in turns.
//
// It keeps reading meanwhile. A delivery that nears the broker's limit or hold
// time passes at once, with those before it, so that the consumer can move it
// into the store.
type turnstile struct {
	transport.Source

	// Only Fetch uses these.
	waiting []arrival
	urgent  int // how many at the front need not wait

	mu     sync.Mutex
	inHand int
	wake   context.CancelFunc // ends the latest read
}

// longestWait is the turnstile's share of the hold time. The consumer must be
// told only of the rest.
func longestWait(info transport.Info) time.Duration { return info.HoldTime / 4 }

type arrival struct {
	*transport.Delivery
	due time.Time
}

func (t *turnstile) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if ds := t.pass(limit); len(ds) > 0 {
			return ds, nil
		}
		if err := t.read(ctx); err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (t *turnstile) pass(limit int) (ds []*transport.Delivery) {
	for now := time.Now(); t.urgent < len(t.waiting) && !now.Before(t.waiting[t.urgent].due); {
		t.urgent++
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.waiting) > 0 && len(ds) < limit {
		if d := t.waiting[0].Delivery; !d.From.Revoked() {
			if t.inHand > 0 && t.urgent == 0 {
				break
			}
			ds = append(ds, d)
			t.inHand++
		}
		t.waiting[0] = arrival{}
		t.waiting, t.urgent = t.waiting[1:], max(t.urgent-1, 0)
	}
	return ds
}

// read returns when deliveries have arrived, or when the first may pass.
func (t *turnstile) read(ctx context.Context) error {
	ctx, wake := context.WithCancel(ctx)
	defer wake()
	if len(t.waiting) > 0 {
		defer time.AfterFunc(time.Until(t.waiting[0].due), wake).Stop()
		t.mu.Lock()
		if t.wake = wake; t.inHand == 0 {
			wake()
		}
		t.mu.Unlock()
	}
	ds, err := t.Source.Fetch(ctx, maxPrefetch)
	info := t.Info()
	due := time.Now().Add(longestWait(info))
	for _, d := range ds {
		if t.waiting = append(t.waiting, arrival{d, due}); attempts.NearLimit(d, info.DeliveryLimit) {
			t.urgent = len(t.waiting)
		}
	}
	if errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

func (t *turnstile) Ack(d *transport.Delivery) {
	t.Source.Ack(d)
	t.settled()
}

func (t *turnstile) Release(d *transport.Delivery) {
	t.Source.Release(d)
	t.settled()
}

func (t *turnstile) settled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inHand--; t.inHand == 0 && t.wake != nil {
		t.wake()
	}
}
