// Package rabbitmq reads from RabbitMQ quorum queues and publishes to queues
// and exchanges, over AMQP 0-9-1. See docs/rabbitmq.md for the URL and for what
// a queue needs.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/wait"
)

const (
	dialTimeout   = 10 * time.Second
	hangUpTimeout = 2 * time.Second
)

// Dialer opens a new connection, which the driver owns and closes. The
// connection must not use amqp.Config.Recovery.
type Dialer func(ctx context.Context) (*amqp.Connection, error)

// Dial returns a Dialer that calls amqp.DialConfig.
func Dial(url string, config amqp.Config) Dialer {
	return func(context.Context) (*amqp.Connection, error) {
		uri, err := amqp.ParseURI(url)
		if err != nil {
			// The library's error quotes the password.
			return nil, errors.New("the AMQP URL is not valid")
		}
		// The library writes to these, and two connections may open at once.
		own := config
		own.Properties, own.TLSClientConfig = maps.Clone(config.Properties), config.TLSClientConfig.Clone()
		if own.Dial == nil && uri.ConnectionTimeout == 0 {
			own.Dial = amqp.DefaultDial(dialTimeout)
		}
		conn, err := amqp.DialConfig(url, own)
		if err != nil {
			return nil, fmt.Errorf("connect to %s: %w", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), err)
		}
		return conn, nil
	}
}

// connect returns when ctx ends, whether or not the dialer does.
func (dial Dialer) connect(ctx context.Context) (*amqp.Connection, error) {
	if dial == nil {
		return nil, errors.New("the Dialer is nil")
	}
	type result struct {
		conn *amqp.Connection
		err  error
	}
	done := make(chan result)
	go func() {
		conn, err := dial(ctx)
		if err == nil && conn.IsRecoveryEnabled() {
			hangUp(conn)
			conn, err = nil, errors.New("amqp.Config.Recovery must be nil: after a recovery an ack could settle the wrong message")
		}
		select {
		case done <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				hangUp(conn)
			}
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// hangUp closes conn, which also ends every call that is blocked on it. It
// waits only briefly, because a broker under an alarm does not answer.
func hangUp(conn *amqp.Connection) {
	ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
	defer cancel()
	_ = wait.For(ctx, func() error { return conn.CloseDeadline(time.Now().Add(hangUpTimeout)) })
}

// probe runs f on a channel of its own, because a refusal closes the channel.
func probe(conn *amqp.Connection, f func(*amqp.Channel) error) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return f(ch)
}

func refused(err error, code int) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == code
}

// inspect counts a queue's ready messages and consumers.
func inspect(conn *amqp.Connection, queue string) (q amqp.Queue, err error) {
	err = probe(conn, func(ch *amqp.Channel) error {
		// A quorum queue whose leader is slow to answer reports zeros.
		for range 3 {
			if q, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil); err != nil || q.Messages+q.Consumers > 0 {
				break
			}
		}
		return err
	})
	return q, err
}

// flag is one durable bit on the broker: whether an exchange of this name
// exists. Unlike a classic queue, an exchange outlives any one node.
type flag string

func (f flag) isSet(conn *amqp.Connection) (bool, error) {
	err := probe(conn, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(string(f), amqp.ExchangeFanout, true, false, true, false, nil)
	})
	if refused(err, amqp.NotFound) {
		return false, nil
	}
	return err == nil, err
}

func (f flag) set(conn *amqp.Connection) error {
	return probe(conn, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(string(f), amqp.ExchangeFanout, true, false, true, false, nil)
	})
}

func (f flag) clear(conn *amqp.Connection) error {
	return probe(conn, func(ch *amqp.Channel) error { return ch.ExchangeDelete(string(f), false, false) })
}
