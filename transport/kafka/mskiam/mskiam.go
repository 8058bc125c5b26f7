// Package mskiam opens Kafka URLs that have sasl=aws-msk-iam, with the AWS
// SDK's default credential chain. It is apart from package kafka so that other
// Kafka programs compile no AWS SDK.
package mskiam

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/bezoar-go/bezoar/transport/kafka"
)

// Opener returns an opener for every Kafka URL. It looks for AWS credentials
// only when a URL asks for them.
func Opener() kafka.Opener { return kafka.Opener{IAM: mechanism} }

func mechanism(ctx context.Context) (sasl.Mechanism, error) {
	loaded, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, err
	}
	// Credentials expire, so each connection asks the SDK's cache again.
	return aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
		c, err := loaded.Credentials.Retrieve(ctx)
		if err != nil {
			return aws.Auth{}, fmt.Errorf("get AWS credentials: %w", err)
		}
		return aws.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken}, nil
	}), nil
}
