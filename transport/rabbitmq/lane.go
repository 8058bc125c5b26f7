package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/transport"
)

// maxRun bounds the unconfirmed messages of a lane. All of their returns fit
// its buffer, which matters because the library drops one that has to wait.
const maxRun = 512

var (
	errUnroutable = errors.New("no queue took the message: the queue or its binding does not exist")
	errNacked     = errors.New("the broker refused the message: the queue is full or unavailable")

	sizeRefusal = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)
)

type outgoing struct {
	amqp.Publishing
	tried   bool
	confirm *amqp.DeferredConfirmation
	err     error
}

// lane is a channel in confirm mode. One Send at a time uses it, because a
// return does not say which publish it answers.
type lane struct {
	ch        *amqp.Channel
	frameSize int
	returns   chan amqp.Return
	closed    chan *amqp.Error
}

func newLane(conn *amqp.Connection) (*lane, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	return &lane{
		ch: ch, frameSize: conn.Config.FrameSize,
		returns: ch.NotifyReturn(make(chan amqp.Return, maxRun)),
		closed:  ch.NotifyClose(make(chan *amqp.Error, 1)),
	}, ch.Confirm(false)
}

// publish sends the messages that have no error yet. It waits for their
// confirms even after ctx ends, so that the lane is clean for its next user.
func (l *lane) publish(ctx context.Context, to SinkConfig, run []*outgoing) {
	var broken error
	for _, o := range run {
		if o.err == nil {
			o.err = amqpwire.Fit(&o.Publishing, l.frameSize)
		}
		if o.tried = o.err == nil; !o.tried {
			continue
		}
		if broken == nil {
			o.confirm, broken = l.ch.PublishWithDeferredConfirmWithContext(ctx, to.Exchange, cmp.Or(to.Queue, to.RoutingKey), true, false, o.Publishing)
		}
		o.err = broken
	}
	for _, o := range run {
		if o.err == nil && !o.confirm.Wait() {
			o.err = errNacked
		}
	}
	if l.ch.IsClosed() {
		explain(run, cmp.Or(<-l.closed, amqp.ErrClosed))
	}
	// An unroutable message is returned and then confirmed. If only one of two
	// equal bodies came back, both are reported: a repeat is safer than a loss.
	returned := map[string]bool{}
	for len(l.returns) > 0 {
		returned[string((<-l.returns).Body)] = true
	}
	for _, o := range run {
		if o.err == nil && returned[string(o.Body)] {
			o.err = errUnroutable
		}
	}
}

// explain gives the messages that failed the reason why their channel closed.
func explain(run []*outgoing, reason *amqp.Error) {
	limit := -1
	if match := sizeRefusal.FindStringSubmatch(reason.Reason); match != nil {
		limit, _ = strconv.Atoi(match[1])
	}
	for _, o := range run {
		switch {
		case !o.tried || o.err == nil:
		case limit >= 0 && len(o.Body) > limit:
			o.err = fmt.Errorf("%w: the body has %d bytes, and the broker's max_message_size is %d", transport.ErrTooLarge, len(o.Body), limit)
		default:
			o.err = fmt.Errorf("not confirmed: %w", reason)
		}
	}
}
