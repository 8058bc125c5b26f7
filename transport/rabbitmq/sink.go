package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/wait"
	"github.com/bezoar-go/bezoar/transport"
)

const (
	// maxLanes bounds the Sends in progress, including abandoned ones.
	maxLanes = 64
	// smallBody is taken to be under any broker's max_message_size.
	smallBody = 64 << 10
)

var errSinkClosed = fmt.Errorf("the sink is closed: %w", transport.ErrFatal)

// Sink publishes to one queue or exchange. It implements [transport.Sink]. It
// has its own connection, because an alarm blocks one that publishes.
type Sink struct {
	config SinkConfig
	dial   Dialer

	ctx     context.Context // ends when Close is called
	stop    context.CancelFunc
	slots   chan struct{}
	idle    chan *lane
	dialing chan struct{} // a mutex for changing conn
	conn    atomic.Pointer[amqp.Connection]
	blocked atomic.Bool
	proven  atomic.Int64 // the size of a body that the broker has taken
}

var _ transport.Sink = (*Sink)(nil)

// OpenSink opens the destination that a URL names, as in
// amqp://user:password@host:5672/vhost?queue=orders.dlq.
func OpenSink(ctx context.Context, url string) (*Sink, error) {
	dial, config, err := parseSink(url)
	if err != nil {
		return nil, err
	}
	return NewSink(ctx, dial, config)
}

// NewSink connects. The destination need not exist yet: until it does, every
// Send fails.
func NewSink(ctx context.Context, dial Dialer, config SinkConfig) (*Sink, error) {
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	s := &Sink{
		config: config, dial: dial,
		slots: make(chan struct{}, maxLanes), idle: make(chan *lane, maxLanes), dialing: make(chan struct{}, 1),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if _, err := s.connection(ctx); err != nil {
		s.stop()
		return nil, s.wrap(err)
	}
	return s, nil
}

func (s *Sink) wrap(err error) error {
	if s.config.Exchange == "" || err == nil {
		return queueError(s.config.Queue, err)
	}
	return fmt.Errorf("rabbitmq: exchange %q, routing key %q: %w", s.config.Exchange, s.config.RoutingKey, err)
}

// Send implements [transport.Sink]. If ctx ends first, the messages may still arrive.
func (s *Sink) Send(ctx context.Context, ms ...*transport.Message) error {
	if s.ctx.Err() != nil {
		return s.wrap(errSinkClosed)
	}
	// These are copies, so a write that is stuck can outlive the call.
	batch := make([]*outgoing, len(ms))
	for i, m := range ms {
		batch[i] = new(outgoing)
		batch[i].Publishing, batch[i].err = amqpwire.Publishing(m, s.config.KeyHeader)
	}
	done := make(chan struct{})
	for slots := s.slots; ; slots = nil {
		select {
		case slots <- struct{}{}:
			go func() {
				s.publish(ctx, batch)
				<-s.slots
				close(done)
			}()
		case <-done:
			errs := make([]error, len(batch))
			for i, o := range batch {
				errs[i] = s.wrap(o.err)
			}
			return transport.NewSendError(errs)
		case <-s.ctx.Done():
			return s.wrap(errSinkClosed)
		case <-ctx.Done():
			if s.blocked.Load() {
				return s.wrap(fmt.Errorf("the broker blocks publishers during a memory or disk alarm: %w", ctx.Err()))
			}
			return s.wrap(ctx.Err())
		}
	}
}

// publish gives each message its outcome. After a failure that could pass, it
// sends no more, so that a retry does not find later messages ahead of it.
func (s *Sink) publish(ctx context.Context, batch []*outgoing) {
	var stopped error
	for len(batch) > 0 && stopped == nil {
		var l *lane
		if l, stopped = s.lane(ctx); stopped != nil {
			break
		}
		run := batch[:s.runLength(batch)]
		batch = batch[len(run):]
		l.publish(ctx, s.config, run)
		if !l.ch.IsClosed() {
			s.idle <- l
		}
		for _, o := range run {
			if size := int64(len(o.Body)); o.err == nil && size > s.proven.Load() {
				s.proven.Store(size)
			} else if o.tried && o.err != nil && !errors.Is(o.err, transport.ErrTooLarge) {
				stopped = o.err
			}
		}
	}
	for _, o := range batch {
		if o.err == nil {
			o.err = stopped
		}
	}
}

// runLength is how many messages to pipeline. A body that may be over the
// broker's limit goes alone: the refusal closes the channel, which would leave
// the outcome of its neighbours unknown.
func (s *Sink) runLength(batch []*outgoing) int {
	safe := max(smallBody, int(s.proven.Load()))
	n := 0
	for n < min(len(batch), maxRun) && len(batch[n].Body) <= safe {
		n++
	}
	return max(n, 1)
}

func (s *Sink) lane(ctx context.Context) (*lane, error) {
	for ctx.Err() == nil {
		select {
		case l := <-s.idle:
			if !l.ch.IsClosed() {
				return l, nil
			}
		default:
			conn, err := s.connection(ctx)
			if err != nil {
				return nil, err
			}
			return newLane(conn)
		}
	}
	return nil, ctx.Err()
}

func (s *Sink) connection(ctx context.Context) (*amqp.Connection, error) {
	select {
	case s.dialing <- struct{}{}:
		defer func() { <-s.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.ctx.Err() != nil {
		return nil, errSinkClosed
	}
	if conn := s.conn.Load(); conn != nil && !conn.IsClosed() {
		return conn, nil
	}
	conn, err := s.dial.connect(ctx)
	if err != nil {
		return nil, err
	}
	if s.conn.Store(conn); s.ctx.Err() != nil {
		hangUp(conn) // Close may have missed it.
		return nil, errSinkClosed
	}
	alarms := conn.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for alarm := range alarms {
			s.blocked.Store(alarm.Active)
		}
		s.blocked.Store(false)
	}()
	return conn, nil
}

// Close implements [transport.Sink]. Sends in progress fail.
func (s *Sink) Close(ctx context.Context) error {
	s.stop()
	return wait.For(ctx, func() error { hangUp(s.conn.Load()); return nil })
}
