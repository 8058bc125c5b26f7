package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/bezoar-go/bezoar/internal/dsn"
)

// OpenSource reads the queue that an sqs:// URL names. It fails if the queue
// is missing or the credentials are refused.
func OpenSource(ctx context.Context, rawURL string) (*Source, error) {
	client, cfg, err := dial(ctx, rawURL)
	if err != nil {
		return nil, err
	}
	return NewSource(ctx, client, cfg)
}

// OpenSink sends to the queue that an sqs:// URL names. It accepts a source's
// URL, and ignores the keys that concern only reading.
func OpenSink(ctx context.Context, rawURL string) (*Sink, error) {
	client, cfg, err := dial(ctx, rawURL)
	if err != nil {
		return nil, err
	}
	return NewSink(ctx, client, cfg.Queue)
}

func dial(ctx context.Context, rawURL string) (Client, SourceConfig, error) {
	u, err := dsn.Parse(rawURL, "sqs")
	if err != nil {
		if rest := strings.ToLower(rawURL); strings.Contains(rest, "arn:aws") || strings.Contains(rest, "https://sqs.") {
			err = fmt.Errorf("%w; name a queue as sqs://NAME?region=REGION&account=ID, not by its ARN or https URL", err)
		}
		return nil, SourceConfig{}, err
	}
	cfg := SourceConfig{
		Queue:      Queue{Name: u.Host, Account: u.String("account", "")},
		Visibility: u.Duration("visibility", 0),
		Wait:       u.Duration("wait", 0),
		Pollers:    u.Int("pollers", 0, 1, maxPollers),
		UnwrapSNS:  u.Choice("unwrap", "", "sns") == "sns",
	}
	region, profile, endpoint := u.String("region", ""), u.String("profile", ""), u.String("endpoint", "")
	if u.Host == "" || u.Path != "" || u.User != "" {
		u.Errorf("want sqs://NAME?region=REGION, with only the queue's name before the ?")
	}
	if endpoint != "" {
		if e, err := url.Parse(endpoint); err != nil || e.Scheme != "http" && e.Scheme != "https" || e.Host == "" || e.User != nil {
			u.Errorf("endpoint: want http://HOST:PORT or https://HOST, without a user or password")
		}
	}
	if err := u.Finish(); err != nil {
		return nil, cfg, err
	}
	if err := cfg.validate(); err != nil {
		return nil, cfg, err
	}
	// The SDK keeps 10 idle connections, fewer than polls and deletes use at once.
	pool := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = t.MaxIdleConns })
	shared, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithSharedConfigProfile(profile), config.WithHTTPClient(pool))
	if err != nil {
		return nil, cfg, fmt.Errorf("sqs: load the AWS configuration: %w", err)
	}
	if shared.Region == "" {
		return nil, cfg, errors.New("sqs URL: no region; add region=REGION or set AWS_REGION")
	}
	return awssqs.NewFromConfig(shared, func(o *awssqs.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
	}), cfg, nil
}
