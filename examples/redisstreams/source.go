package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bezoar-go/bezoar/transport"
)

const pollEvery = 25 * time.Millisecond

// Source reads a stream through a consumer group. To keep order, only the
// process that holds the group's lease reads; the others stand by.
type Source struct {
	client redis.UniversalClient
	cfg    Config
	keys   []string // the stream, the lease and the epoch counter, in one cluster slot
	closed context.Context
	stop   context.CancelFunc
	cursor string // the last entry fetched in this term

	flushing sync.Mutex // keeps batches of acks in order

	mu     sync.Mutex // guards all below
	term   *transport.Partition
	expiry *time.Timer // revokes the term before Redis can give the lease away
	acks   []any
	intake transport.Intake
}

// NewSource reads an existing stream. A new group starts at the oldest entry.
func NewSource(ctx context.Context, client redis.UniversalClient, cfg Config) (*Source, error) {
	if cfg.Lease = cmp.Or(cfg.Lease, 10*time.Second); cfg.Group == "" || cfg.Lease < time.Second {
		return nil, fmt.Errorf("stream %s: want a Group, and a Lease of at least 1s", cfg.Stream)
	}
	if err := client.XGroupCreate(ctx, cfg.Stream, cfg.Group, "0").Err(); err != nil && !redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil, fmt.Errorf("stream %s: %w", cfg.Stream, err)
	}
	prefix := "{" + cfg.Stream + "}:" + cfg.Group
	s := &Source{client: client, cfg: cfg, keys: []string{cfg.Stream, prefix + ":lease", prefix + ":epoch"}}
	s.closed, s.stop = context.WithCancel(context.Background())
	go func() {
		for sleep(s.closed, min(cfg.Lease/10, 100*time.Millisecond)) == nil {
			_ = s.Flush(s.closed) // tried again; if Redis stays away, the term expires
		}
	}()
	return s, nil
}

// Info implements [transport.Source].
func (s *Source) Info() transport.Info {
	return transport.Info{
		System: "redis-streams", Name: s.cfg.Stream, Group: s.cfg.Group,
		Ordered: true, StableIDs: true, CountsDeliveries: true,
	}
}

// Fetch implements [transport.Source].
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for s.closed.Err() == nil {
		s.mu.Lock()
		term, in := s.term, s.intake
		s.mu.Unlock()
		var ds []*transport.Delivery
		var err error
		switch {
		case in.Paused || slices.Contains(in.Halted, s.keys[1]):
		case term == nil || term.Revoked():
			err = s.acquire(ctx, term)
		case in.Single:
			ds, err = s.read(ctx, term, 1)
		default:
			ds, err = s.read(ctx, term, min(limit, 256))
		}
		if len(ds) > 0 || err != nil {
			return ds, err
		}
		if err := sleep(ctx, pollEvery); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: the source is closed", transport.ErrFatal)
}

// acquire begins a new term if the lease is free.
func (s *Source) acquire(ctx context.Context, last *transport.Partition) error {
	if last != nil && last.Wait(ctx) != nil {
		return ctx.Err()
	}
	asked := time.Now()
	epoch, err := s.run(ctx, "acquire", 0).Int64()
	if err != nil || epoch == 0 {
		return err
	}
	term := transport.NewPartition(s.keys[1])
	term.Exclusive, term.Epoch = true, epoch
	s.mu.Lock()
	defer s.mu.Unlock()
	s.term, s.cursor, s.acks = term, "0", nil
	s.expiry = time.AfterFunc(s.safeFor(asked), term.Revoke)
	return nil
}

// safeFor leaves a third of the lease for handlers to stop in.
func (s *Source) safeFor(asked time.Time) time.Duration { return s.cfg.Lease*2/3 - time.Since(asked) }

func (s *Source) read(ctx context.Context, term *transport.Partition, limit int) (ds []*transport.Delivery, err error) {
	rows, err := s.run(ctx, "read", term.Epoch, s.cursor, limit).Slice()
	if errors.Is(err, redis.Nil) {
		term.Revoke()
		return nil, nil
	}
	for _, row := range rows {
		row := row.([]any) // the script's own shape: ID, count, fields
		s.cursor = row[0].(string)
		d := decode(s.cfg.Stream, s.cursor, row[2].([]any))
		d.From, d.Count, d.Receipt = term, int(row[1].(int64)), s.cursor
		ds = append(ds, d)
	}
	return ds, err
}

// run is not cut short by ctx: a read whose reply is dropped uses up a delivery.
func (s *Source) run(ctx context.Context, op string, epoch int64, args ...any) *redis.Cmd {
	args = append([]any{op, s.cfg.Group, epoch, s.cfg.Lease.Milliseconds()}, args...)
	return script.Run(context.WithoutCancel(ctx), s.client, s.keys, args...)
}

// Ack implements [transport.Source]. A past term's ack is dropped: it could
// take a key's later message from an owner that is repeating the earlier ones.
func (s *Source) Ack(d *transport.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.From == s.term {
		s.acks = append(s.acks, d.Receipt)
	}
}

// Release implements [transport.Source]. The entry stays pending for the next term.
func (*Source) Release(*transport.Delivery) {}

// Flush implements [transport.Source]. It also renews the lease.
func (s *Source) Flush(ctx context.Context) error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	term, expiry, acks, asked := s.term, s.expiry, s.acks, time.Now()
	s.mu.Unlock()
	if term == nil || term.Revoked() {
		return nil
	}
	if err := s.run(ctx, "ack", term.Epoch, acks...).Err(); errors.Is(err, redis.Nil) {
		term.Revoke()
		return errors.New("the lease was lost, so unacked entries come again")
	} else if err != nil {
		return err
	}
	expiry.Reset(s.safeFor(asked))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.term == term {
		s.acks = s.acks[len(acks):]
	}
	return nil
}

// SetIntake implements [transport.Source].
func (s *Source) SetIntake(in transport.Intake) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intake = in
}

// Close implements [transport.Source]. It leaves the client open.
func (s *Source) Close(ctx context.Context) error {
	s.stop()
	err := s.Flush(ctx)
	s.mu.Lock()
	term := s.term
	s.term = nil
	s.mu.Unlock()
	if term == nil {
		return err
	}
	term.Revoke()
	return errors.Join(err, s.run(ctx, "resign", term.Epoch).Err())
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
