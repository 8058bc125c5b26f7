package rabbitmq

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/testenv"
	"github.com/bezoar-go/bezoar/transport"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func mentions(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
		t.Fatalf("got %v, want an error with %q and no secret", err, want)
	}
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

func patient(t testing.TB) context.Context { return within(t, 90*time.Second) }

// queue is a quorum queue on the real broker.
type queue struct {
	t          *testing.T
	name, base string
	conn       *amqp.Connection
}

func undeclared(t *testing.T) *queue {
	q := &queue{t: t, name: testenv.Name(t), base: testenv.RabbitMQ(t)}
	var err error
	q.conn, err = amqp.Dial(q.base)
	must(t, err)
	t.Cleanup(func() {
		q.delete()
		must(t, flag(companion("lock", q.name)).clear(q.conn))
		must(t, flag(companion("browsed", q.name)).clear(q.conn))
		q.conn.Close()
	})
	return q
}

func newQueue(t *testing.T) *queue {
	q := undeclared(t)
	q.declare(amqp.Table{})
	return q
}

func (q *queue) declare(args amqp.Table) {
	args[amqp.QueueTypeArg] = amqp.QueueTypeQuorum
	must(q.t, probe(q.conn, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name, true, false, false, false, args)
		return err
	}))
}

func (q *queue) delete() {
	must(q.t, probe(q.conn, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.name, false, false, false)
		return err
	}))
}

func (q *queue) url(keys string) string { return q.base + "?queue=" + q.name + keys }

// via is the same queue, reached through p.
func (q *queue) via(p *proxy) *queue {
	other := *q
	other.base = p.url
	return &other
}

func (q *queue) source(keys string) *Source {
	s, err := OpenSource(patient(q.t), q.url(keys))
	must(q.t, err)
	q.t.Cleanup(func() { s.Close(patient(q.t)) })
	return s
}

func (q *queue) sink() *Sink {
	s, err := OpenSink(patient(q.t), q.url("&key_header=key"))
	must(q.t, err)
	q.t.Cleanup(func() { s.Close(patient(q.t)) })
	return s
}

// fill publishes the bodies from, from+1 and so on, up to but without to.
func (q *queue) fill(from, to int) {
	must(q.t, q.sink().Send(patient(q.t), numbered(from, to)...))
}

func numbered(from, to int) (ms []*transport.Message) {
	for i := from; i < to; i++ {
		ms = append(ms, &transport.Message{Key: []byte("k"), Body: []byte(strconv.Itoa(i))})
	}
	return ms
}

func (q *queue) await(ready, consumers int) {
	q.t.Helper()
	testenv.Eventually(q.t, strconv.Itoa(ready)+" ready messages and "+strconv.Itoa(consumers)+" consumers", func() bool {
		got, err := inspect(q.conn, q.name)
		return err == nil && got.Messages == ready && got.Consumers == consumers
	})
}

// expect fetches the bodies from up to to, in order, each on its count'th delivery.
func expect(t *testing.T, s *Source, from, to, count int) (all []*transport.Delivery) {
	t.Helper()
	for ctx := patient(t); from < to; {
		ds, err := s.Fetch(ctx, to-from)
		must(t, err)
		for _, d := range ds {
			if string(d.Body) != strconv.Itoa(from) || d.Count != count {
				t.Fatalf("got message %s on delivery %d, want message %d on delivery %d", d.Body, d.Count, from, count)
			}
			from++
		}
		all = append(all, ds...)
	}
	return all
}

func expectNothing(t *testing.T, s *Source) {
	t.Helper()
	ds, err := s.Fetch(within(t, 300*time.Millisecond), 10)
	equal(t, len(ds), 0)
	equal(t, err, context.DeadlineExceeded)
}

// proxy stands between a client and the broker, on loopback.
type proxy struct {
	url     string
	stalled atomic.Bool // the client's bytes and the broker's goodbye are withheld

	mu               sync.Mutex
	clients, brokers []net.Conn
}

func newProxy(t *testing.T, secure *tls.Config) *proxy {
	u, err := url.Parse(testenv.RabbitMQ(t))
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	target := u.Host
	if u.Host = listener.Addr().String(); secure != nil {
		u.Scheme, listener = "amqps", tls.NewListener(listener, secure)
	}
	p := &proxy{url: u.String()}
	t.Cleanup(func() { listener.Close(); p.cut() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			broker, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			p.mu.Lock()
			p.clients, p.brokers = append(p.clients, client), append(p.brokers, broker)
			p.mu.Unlock()
			go p.pipe(client, broker)
			go p.pipe(broker, client)
		}
	}()
	return p
}

func (p *proxy) pipe(from, to net.Conn) {
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		if p.stalled.Load() {
			return
		}
		if _, errWrite := to.Write(buf[:n]); err != nil || errWrite != nil {
			to.Close()
			return
		}
	}
}

// isolate makes the broker drop the connections without the clients' knowing.
func (p *proxy) isolate() {
	p.stalled.Store(true)
	p.closeAll(&p.brokers)
}

func (p *proxy) cut() {
	p.closeAll(&p.clients)
	p.closeAll(&p.brokers)
	p.stalled.Store(false)
}

func (p *proxy) closeAll(conns *[]net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range *conns {
		c.Close()
	}
	*conns = nil
}
