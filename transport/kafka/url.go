// Package kafka is the Apache Kafka driver, built on franz-go.
//
// [OpenSource], [OpenSink] and [Browse] take a URL such as
//
//	kafka://host:9092,host:9092/topic,topic?group=billing
//
// and [NewSource] and [NewSink] take a config and franz-go options.
//
// A URL with sasl=aws-msk-iam needs AWS credentials, which this package does
// not load, so that plain Kafka programs compile no AWS SDK. The [Opener] that
// package mskiam returns accepts those URLs as well as all others.
package kafka

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/bezoar-go/bezoar/internal/dsn"
	"github.com/bezoar-go/bezoar/transport"
)

const saslIAM = "aws-msk-iam"

// Opener opens URLs. Its zero value accepts every URL but those with
// sasl=aws-msk-iam.
type Opener struct {
	// IAM supplies the mechanism for sasl=aws-msk-iam.
	IAM func(context.Context) (sasl.Mechanism, error)
}

// OpenSource opens the topics that url names, for the group that it names.
func OpenSource(ctx context.Context, url string) (*Source, error) {
	return Opener{}.OpenSource(ctx, url)
}

// OpenSink opens the one topic that url names.
func OpenSink(ctx context.Context, url string) (*Sink, error) {
	return Opener{}.OpenSink(ctx, url)
}

// Browse calls visit with every committed message that the topics in url hold
// at the time of the call, one partition after another. It joins no group and
// changes nothing. It stops at visit's first error, and returns it.
func Browse(ctx context.Context, url string, visit func(*transport.Message) error) error {
	return Opener{}.Browse(ctx, url, visit)
}

// OpenSource is the package's [OpenSource] with o's credentials.
func (o Opener) OpenSource(ctx context.Context, url string) (*Source, error) {
	config, opts, err := o.parseSource(ctx, url)
	if err != nil {
		return nil, err
	}
	return NewSource(ctx, config, opts...)
}

// OpenSink is the package's [OpenSink] with o's credentials.
func (o Opener) OpenSink(ctx context.Context, url string) (*Sink, error) {
	u, err := dsn.Parse(url, "kafka")
	if err != nil {
		return nil, err
	}
	if len(list(u.Path)) != 1 {
		u.Errorf("a sink takes exactly one topic, as in kafka://localhost:9092/orders.dlq")
	}
	opts, err := o.finish(ctx, u)
	if err != nil {
		return nil, err
	}
	return NewSink(ctx, SinkConfig{Brokers: list(u.Host), Topic: list(u.Path)[0]}, opts...)
}

// Browse is the package's [Browse] with o's credentials.
func (o Opener) Browse(ctx context.Context, url string, visit func(*transport.Message) error) error {
	config, opts, err := o.parseSource(ctx, url)
	if err != nil {
		return err
	}
	return browse(ctx, config, opts, visit)
}

func (o Opener) parseSource(ctx context.Context, url string) (SourceConfig, []kgo.Opt, error) {
	u, err := dsn.Parse(url, "kafka")
	if err != nil {
		return SourceConfig{}, nil, err
	}
	config := SourceConfig{
		Brokers:        list(u.Host),
		Topics:         list(u.Path),
		Group:          u.String("group", ""),
		SessionTimeout: u.Duration("session_timeout", 0),
		StartAtLatest:  u.Choice("start", "earliest", "latest") == "latest",
		MaxBatchBytes:  u.Int("max_batch_bytes", 0, minBatchBytes, maxBatchBytes),
	}
	opts, err := o.finish(ctx, u)
	return config, opts, err
}

// finish reads the keys that every URL may have, and reports all faults.
func (o Opener) finish(ctx context.Context, u *dsn.URL) ([]kgo.Opt, error) {
	if len(list(u.Host)) == 0 {
		u.Errorf("name a broker, as in kafka://localhost:9092/orders")
	}
	var opts []kgo.Opt
	if id := u.String("client_id", ""); id != "" {
		opts = append(opts, kgo.ClientID(id))
	}
	name := u.Choice("sasl", "", "plain", "scram-sha-256", "scram-sha-512", saslIAM)
	if config := u.TLS(u.Bool("tls", false) || name == saslIAM); config != nil {
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	user, password := u.User, u.Password()
	switch {
	case name == "" && user+password != "":
		u.Errorf("a user or password needs sasl=plain, sasl=scram-sha-256 or sasl=scram-sha-512")
	case name == saslIAM && user+password != "":
		u.Errorf("sasl=%s takes no user or password", name)
	case name == saslIAM && o.IAM == nil:
		u.Errorf("sasl=%s needs AWS credentials: open the URL with package connect or kafka/mskiam", name)
	case name != "" && name != saslIAM && (user == "" || password == ""):
		u.Errorf("sasl=%s needs a user and a password, as in kafka://user@host:9092/orders?password_env=VARIABLE", name)
	}
	if err := u.Finish(); err != nil {
		return nil, err
	}
	switch name {
	case "plain":
		opts = append(opts, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case "scram-sha-256":
		opts = append(opts, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case "scram-sha-512":
		opts = append(opts, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	case saslIAM:
		mechanism, err := o.IAM(ctx)
		if err != nil {
			return nil, fmt.Errorf("kafka: load AWS credentials: %w", err)
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func list(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
