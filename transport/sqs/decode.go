package sqs

import (
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/transport"
)

const snsTopicProperty = "sns.TopicArn"

var (
	errChecksum = errors.New("sqs: the body does not match the MD5 that SQS gave for it")
	errNotSNS   = errors.New("sqs: the body is not an SNS notification; if the subscription has raw message delivery, remove unwrap=sns")
)

// decode leaves From and Receipt to the caller.
func decode(q *queue, raw *types.Message, unwrap bool) *transport.Delivery {
	d := &transport.Delivery{
		ID:    aws.ToString(raw.MessageId),
		Topic: q.name,
		Body:  []byte(aws.ToString(raw.Body)),
	}
	d.Count, _ = strconv.Atoi(raw.Attributes["ApproximateReceiveCount"]) // zero stands for "not given"
	if ms, err := strconv.ParseInt(raw.Attributes["SentTimestamp"], 10, 64); err == nil {
		d.Timestamp = time.UnixMilli(ms)
	}
	// On a standard queue a group ID only asks for fair queuing.
	if group := raw.Attributes["MessageGroupId"]; q.fifo && group != "" && !strings.HasPrefix(group, keylessPrefix) {
		d.Key = []byte(group)
	}
	for _, name := range slices.Sorted(maps.Keys(raw.MessageAttributes)) {
		value := raw.MessageAttributes[name]
		h := transport.Header{Key: name, Type: headerType(aws.ToString(value.DataType)), Value: value.BinaryValue}
		if value.StringValue != nil {
			h.Value = []byte(*value.StringValue)
		}
		d.Headers = append(d.Headers, h)
	}

	sum := md5.Sum(d.Body)
	asReceived := d.Message
	d.Fault = applyManifest(&d.Message)
	if raw.MD5OfBody != nil && !strings.EqualFold(*raw.MD5OfBody, hex.EncodeToString(sum[:])) {
		d.Fault = errChecksum
	}
	if d.Fault == nil && unwrap {
		d.Fault = unwrapSNS(&d.Message)
	}
	if d.Fault != nil {
		// The key stays, so that the bad message holds its place in its group.
		asReceived.Key = d.Key
		d.Message = asReceived
	}
	return d
}

func unwrapSNS(m *transport.Message) error {
	// A message that was unwrapped once and then sent back by a Sink.
	if slices.ContainsFunc(m.Properties, func(p transport.Header) bool { return p.Key == snsTopicProperty }) {
		return nil
	}
	var n struct {
		Type, TopicArn, MessageID, Subject string
		Message                            *string
		MessageAttributes                  map[string]struct{ Type, Value string }
	}
	if json.Unmarshal(m.Body, &n) != nil || n.Type != "Notification" || n.TopicArn == "" || n.Message == nil {
		return errNotSNS
	}
	m.Body = []byte(*n.Message)
	for _, name := range slices.Sorted(maps.Keys(n.MessageAttributes)) {
		a := n.MessageAttributes[name]
		h := transport.Header{Key: name, Type: headerType(a.Type), Value: []byte(a.Value)}
		if strings.HasPrefix(a.Type, "Binary") {
			var err error
			if h.Value, err = base64.StdEncoding.DecodeString(a.Value); err != nil {
				return errors.New("sqs: a binary attribute of the SNS notification is not base64")
			}
		}
		m.Headers = append(m.Headers, h)
	}
	addProperty(m, snsTopicProperty, n.TopicArn)
	addProperty(m, "sns.MessageId", n.MessageID)
	addProperty(m, "sns.Subject", n.Subject)
	return nil
}

func addProperty(m *transport.Message, key, value string) {
	if value != "" {
		m.Properties = append(m.Properties, transport.Header{Key: key, Value: []byte(value)})
	}
}
