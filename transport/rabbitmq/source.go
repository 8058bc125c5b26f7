package rabbitmq

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

// handoverWait bounds the wait for the handlers of a lost channel.
const handoverWait = 10 * time.Second

var errSourceClosed = fmt.Errorf("rabbitmq: the source is closed: %w", transport.ErrFatal)

// Source reads one queue. It implements [transport.Source].
type Source struct {
	config SourceConfig
	dial   Dialer
	id     string

	ctx     context.Context // ends when Close is called
	stop    context.CancelFunc
	done    chan struct{} // closed when run has returned
	arrived wait.Bell     // wakes Fetch
	changed wait.Bell     // wakes run

	// Only run uses these, until done is closed.
	lock     *lock
	lost     <-chan *amqp.Error // why conn ended
	wary     bool               // an unreadable message may be in the queue
	closeErr error

	mu      sync.Mutex
	conn    *amqp.Connection
	session *session
	buffer  []*transport.Delivery
	failure error // for the next Fetch
	hungry  bool  // a Fetch is waiting
	paused  bool
	single  bool
	// A pause that cannot cancel its subscription keeps arrivals from Fetch.
	withholding bool
	withheld    []*transport.Delivery
}

var _ transport.Source = (*Source)(nil)

// OpenSource opens the queue that a URL names, as in
// amqp://user:password@host:5672/vhost?queue=orders&key_header=customer.
func OpenSource(ctx context.Context, url string) (*Source, error) {
	dial, config, err := parseSource(url)
	if err != nil {
		return nil, err
	}
	return NewSource(ctx, dial, config)
}

// NewSource connects and checks that the queue exists. It takes neither a
// message nor the queue's lock before the first Fetch.
func NewSource(ctx context.Context, dial Dialer, config SourceConfig) (*Source, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	s := &Source{
		config: config, dial: dial,
		done: make(chan struct{}), arrived: wait.NewBell(), changed: wait.NewBell(),
	}
	conn, err := dial.connect(ctx)
	if err != nil {
		return nil, queueError(config.Queue, err)
	}
	s.setConn(conn)
	if err := wait.For(ctx, func() error { _, err := inspect(s.conn, config.Queue); return err }); err != nil {
		go hangUp(s.conn)
		return nil, queueError(config.Queue, err)
	}
	// The address is left out: each process may reach a different node.
	s.id = fmt.Sprintf("amqp:%q:%s", s.conn.Config.Vhost, config.Queue)
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.run()
	return s, nil
}

func queueError(queue string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("rabbitmq: queue %q: %w", queue, err)
}

func (s *Source) keyed() bool { return s.config.KeyHeader != "" }

// Info implements [transport.Source].
func (s *Source) Info() transport.Info {
	return transport.Info{
		System:           "rabbitmq",
		Name:             s.config.Queue,
		Ordered:          s.keyed(),
		Sole:             s.keyed(),
		SingleReorders:   s.keyed(),
		CountsDeliveries: true,
		DeliveryLimit:    s.config.lastDelivery(),
		HoldTime:         s.config.ConsumerTimeout,
	}
}

// Fetch implements [transport.Source]. While another process holds a keyed
// queue, it waits. In a pause it still returns what was prefetched, which the
// broker's consumer timeout covers like any other delivery.
func (s *Source) Fetch(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if ds, err := s.take(max(limit, 1)); len(ds) > 0 || err != nil {
			return ds, err
		}
		s.changed.Ring()
		select {
		case <-s.arrived:
		case <-s.ctx.Done():
		case <-ctx.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hungry = false
	return nil, ctx.Err()
}

func (s *Source) take(limit int) (ds []*transport.Delivery, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.single {
		limit = 1
	}
	switch {
	case s.ctx.Err() != nil:
		err = errSourceClosed
	case s.failure != nil:
		err, s.failure = s.failure, nil
	case len(s.buffer) > 0 && !s.buffer[0].From.Revoked():
		n := min(limit, len(s.buffer))
		ds = slices.Clone(s.buffer[:n])
		s.buffer = slices.Delete(s.buffer, 0, n)
	}
	s.hungry = len(ds) == 0 && err == nil
	return ds, err
}

func (s *Source) offer(from *session, d *transport.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.session != from:
	case s.withholding:
		// A redelivery may be near its limit, so the consumer must see it.
		if s.withheld = append(s.withheld, d); d.Count > 1 {
			s.letThrough()
		}
	default:
		if s.buffer = append(s.buffer, d); len(s.buffer) == 1 {
			s.arrived.Ring()
		}
	}
}

// withhold lets earlier arrivals through to Fetch, and says whether later ones wait.
func (s *Source) withhold(later bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withholding = later
	s.letThrough()
}

func (s *Source) letThrough() {
	s.buffer, s.withheld = append(s.buffer, s.withheld...), nil
	s.arrived.Ring()
}

func (s *Source) report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = queueError(s.config.Queue, err)
	s.arrived.Ring()
}

// demand is what the consumer wants now. It is starved if a Fetch is waiting
// and there is nothing to give it.
func (s *Source) demand() (starved, paused, single bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hungry && len(s.buffer) == 0 && s.failure == nil, s.paused, s.single
}

// Ack implements [transport.Source]. An ack for a lost channel is dropped, and
// the message comes again.
func (s *Source) Ack(d *transport.Delivery) {
	if r, ok := d.Receipt.(*receipt); ok {
		r.session.ack(r.tag)
	}
}

// Release implements [transport.Source]. The message goes back when its
// channel closes, since a requeue would let prefetched messages overtake it.
func (s *Source) Release(*transport.Delivery) {}

// Flush implements [transport.Source].
func (s *Source) Flush(ctx context.Context) error {
	s.mu.Lock()
	current := s.session
	s.mu.Unlock()
	if current == nil {
		return nil
	}
	return queueError(s.config.Queue, current.flush(ctx))
}

// SetIntake implements [transport.Source].
func (s *Source) SetIntake(in transport.Intake) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused, s.single = in.Paused || slices.Contains(in.Halted, s.id), in.Single
	s.changed.Ring()
}

// Close implements [transport.Source].
func (s *Source) Close(ctx context.Context) error {
	again := s.ctx.Err() != nil
	s.stop()
	select {
	case <-s.done:
		if again {
			return nil
		}
		return queueError(s.config.Queue, s.closeErr)
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.session != nil {
			s.session.end(errSourceClosed)
		}
		go hangUp(s.conn)
		return ctx.Err()
	}
}

// run reads the queue on one channel after another. It tries again only for a
// waiting Fetch, so the consumer's backoff sets the pace.
func (s *Source) run() {
	defer close(s.done)
	var last *transport.Partition
	for s.awaitFetch() {
		if last != nil {
			awaitHandlers(s.ctx, last, handoverWait)
		}
		c, err := s.open()
		if err == nil {
			last = c.partition
			err = c.serve()
			s.setSession(nil)
			err = s.learn(err)
		}
		if s.ctx.Err() == nil {
			s.report(err)
		} else if c != nil {
			s.closeErr = err
		}
	}
	if s.lock != nil && (last == nil || awaitHandlers(context.Background(), last, hangUpTimeout)) {
		s.lock.resign()
	}
	hangUp(s.conn)
}

func (s *Source) awaitFetch() bool {
	for s.ctx.Err() == nil {
		if starved, _, _ := s.demand(); starved {
			return true
		}
		select {
		case <-s.changed:
		case <-s.ctx.Done():
		}
	}
	return false
}

func awaitHandlers(ctx context.Context, p *transport.Partition, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return p.Wait(ctx) == nil
}

func (s *Source) setSession(c *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.session, s.buffer, s.withheld, s.withholding = c, nil, nil, false
}

// open gets whatever is missing of a connection, the lock and a channel.
func (s *Source) open() (c *session, err error) {
	if s.conn.IsClosed() || s.lock != nil && s.lock.ctx.Err() != nil {
		s.lock = nil
		conn, err := s.dial.connect(s.ctx)
		if err != nil {
			return nil, err
		}
		s.setConn(conn)
	}
	if s.keyed() {
		if s.lock == nil {
			if s.lock, err = acquire(s.ctx, s.conn, s.config); err != nil {
				return nil, err
			}
		}
		if err := awaitReturns(s.ctx, s.conn, s.config.Queue); err != nil {
			return nil, err
		}
	}
	if c, err = newSession(s); err == nil {
		s.setSession(c)
	}
	return c, err
}
