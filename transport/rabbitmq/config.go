package rabbitmq

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/bezoar-go/bezoar/internal/amqpwire"
	"github.com/bezoar-go/bezoar/internal/dsn"
)

const (
	maxPrefetch = 2000
	minLease    = 100 * time.Millisecond
)

// SourceConfig says what a Source reads. Only Queue is required.
type SourceConfig struct {
	// Queue must exist.
	Queue string
	// KeyHeader names the header that orders messages. If it is set, one process
	// at a time reads the queue.
	KeyHeader string
	// Prefetch is the most unacknowledged messages, up to 2000. Default 1000.
	Prefetch int
	// DeliveryLimit is the queue's delivery-limit, which AMQP cannot read, or -1
	// if it has none. Default 20, as on the broker.
	DeliveryLimit int
	// ConsumerTimeout is the queue's consumer timeout, which AMQP cannot read.
	// Default 30 minutes, as on the broker.
	ConsumerTimeout time.Duration
	// Lease is how long the reader of a keyed queue carries on without hearing
	// from the broker. After a crash its successor waits a little longer than
	// that, so every reader of a queue needs the same value. Default 5 seconds.
	Lease time.Duration
}

func (c SourceConfig) withDefaults() (SourceConfig, error) {
	c.Prefetch = cmp.Or(c.Prefetch, 1000)
	c.DeliveryLimit = cmp.Or(c.DeliveryLimit, 20)
	c.ConsumerTimeout = cmp.Or(c.ConsumerTimeout, 30*time.Minute)
	c.Lease = cmp.Or(c.Lease, 5*time.Second)
	switch {
	case c.Queue == "":
		return c, errors.New("no queue is named: add ?queue=NAME to the URL, or set Queue")
	case c.Prefetch < 1 || c.Prefetch > maxPrefetch:
		return c, fmt.Errorf("the prefetch is %d: want 1 to %d", c.Prefetch, maxPrefetch)
	case c.DeliveryLimit < -1:
		return c, fmt.Errorf("the delivery limit is %d: want a positive number, or -1 for none", c.DeliveryLimit)
	case c.ConsumerTimeout < 0:
		return c, fmt.Errorf("the consumer timeout is %v: want a positive duration", c.ConsumerTimeout)
	case c.Lease < minLease:
		return c, fmt.Errorf("the lease is %v: want at least %v", c.Lease, minLease)
	}
	return c, checkNames(c.Queue, c.KeyHeader)
}

// lastDelivery is zero for no limit. The broker's limit counts returns.
func (c SourceConfig) lastDelivery() int { return c.DeliveryLimit + 1 }

// SinkConfig says where a Sink publishes: to Queue, or to Exchange.
type SinkConfig struct {
	// Queue is reached through the default exchange.
	Queue string
	// Exchange gets every message with the same RoutingKey, which may be empty.
	Exchange, RoutingKey string
	// KeyHeader names the header that gets Message.Key, unless the message has it.
	KeyHeader string
}

func (c SinkConfig) check() error {
	if (c.Queue == "") == (c.Exchange == "") || c.Queue != "" && c.RoutingKey != "" {
		return errors.New("name either a queue (?queue=NAME) or an exchange (?exchange=NAME&routing_key=KEY)")
	}
	return checkNames(c.Queue, c.Exchange, c.RoutingKey, c.KeyHeader)
}

func checkNames(names ...string) error {
	for _, name := range names {
		if len(name) > amqpwire.MaxName {
			return fmt.Errorf("the name %.20q... has %d bytes, and AMQP allows %d", name, len(name), amqpwire.MaxName)
		}
	}
	return nil
}

// companion names something that the driver declares for a queue.
func companion(purpose, queue string) string {
	prefix := "bezoar." + purpose + "."
	if len(prefix+queue) > amqpwire.MaxName {
		return fmt.Sprintf("%s%x", prefix, sha256.Sum256([]byte(queue)))
	}
	return prefix + queue
}

func parseSource(url string) (Dialer, SourceConfig, error) {
	u, dial, err := parse(url)
	if err != nil {
		return nil, SourceConfig{}, err
	}
	const unset = math.MinInt
	c := SourceConfig{
		Queue:           u.String("queue", ""),
		KeyHeader:       u.String("key_header", ""),
		Prefetch:        u.Int("prefetch", 0, 1, maxPrefetch),
		ConsumerTimeout: u.Duration("consumer_timeout", 0),
		Lease:           u.Duration("lease", 0),
	}
	switch limit := u.Int("delivery_limit", unset, -1, math.MaxInt32-1); limit {
	case unset:
	case 0:
		u.Errorf("delivery_limit=0: such a queue deletes every message in hand at a crash; raise its limit, or write -1 if it has none")
	default:
		c.DeliveryLimit = limit
	}
	return dial, c, u.Finish()
}

func parseSink(url string) (Dialer, SinkConfig, error) {
	u, dial, err := parse(url)
	if err != nil {
		return nil, SinkConfig{}, err
	}
	c := SinkConfig{
		Queue:      u.String("queue", ""),
		Exchange:   u.String("exchange", ""),
		RoutingKey: u.String("routing_key", ""),
		KeyHeader:  u.String("key_header", ""),
	}
	return dial, c, u.Finish()
}

// parse consumes the parts of a URL that describe the connection.
func parse(url string) (*dsn.URL, Dialer, error) {
	u, err := dsn.Parse(url, "amqp", "amqps")
	if err != nil {
		return nil, nil, err
	}
	if u.Host == "" || strings.Contains(u.Host, ",") {
		u.Errorf("want one host, as in amqp://user:password@host:5672/vhost")
	}
	config := amqp.Config{
		Vhost:           cmp.Or(u.Path, "/"),
		TLSClientConfig: u.TLS(u.Scheme == "amqps"),
		Properties:      amqp.NewConnectionProperties(),
	}
	config.Properties.SetClientConnectionName("bezoar")
	if config.TLSClientConfig != nil && u.Scheme != "amqps" {
		u.Errorf("the tls_ keys need a URL that starts with amqps://")
	}
	if err := checkNames(config.Vhost); err != nil {
		u.Errorf("%w", err)
	}
	login := &amqp.PlainAuth{Username: cmp.Or(u.User, "guest"), Password: cmp.Or(u.Password(), "guest")}
	config.SASL = []amqp.Authentication{login}
	if u.Choice("auth", "plain", "external") == "external" {
		config.SASL = []amqp.Authentication{&amqp.ExternalAuth{}}
	}
	return u, Dial(u.Scheme+"://"+u.Host, config), nil
}
