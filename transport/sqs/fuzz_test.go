package sqs

import (
	"reflect"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/transport"
)

func FuzzRoundTrip(f *testing.F) {
	f.Add([]byte("k"), []byte("body"), "a", "sqs.Number", "b", []byte("1.50"), true)
	f.Add([]byte{}, []byte{0xff}, manifestName, "sqs.Binary.x", "AWS.x", []byte{}, false)
	f.Add([]byte(keylessPrefix), []byte{}, "a", "\xff", "a", []byte("\ufffe"), true)
	f.Fuzz(func(t *testing.T, key, body []byte, name, kind, second string, value []byte, fifo bool) {
		sent := transport.Message{Key: key, Body: body, Headers: []transport.Header{{Key: name, Type: kind, Value: value}, {Key: second, Value: body}}}
		entry := must(encode(&sent, fifo))
		for _, a := range entry.MessageAttributes {
			if len(a.BinaryValue) == 0 && !isText([]byte(aws.ToString(a.StringValue))) || !isText([]byte(*entry.MessageBody)) {
				t.Fatalf("SQS would refuse what %+v became", sent)
			}
		}
		raw := &types.Message{Body: entry.MessageBody, MessageAttributes: entry.MessageAttributes, Attributes: map[string]string{"MessageGroupId": aws.ToString(entry.MessageGroupId)}}
		if got := decode(&queue{fifo: fifo}, raw, false); got.Fault != nil || !reflect.DeepEqual(got.Message, sent) {
			t.Errorf("got %+v and %v, want %+v", got.Message, got.Fault, sent)
		}
	})
}

// A message that cannot be decoded keeps its bytes, so that it can be quarantined.
func FuzzForeignMessage(f *testing.F) {
	f.Add("/w==", `{"v":1,"body":"base64","key":{"base64":"/w=="},"headers":[{"name":"a","attribute":true},{"name":null}]}`, false)
	f.Add(`{"Type":"Notification","TopicArn":"a","Message":"m","MessageAttributes":{"b":{"Type":"Binary","Value":"!"}}}`, `{"v":1}`, true)
	f.Fuzz(func(t *testing.T, body, manifest string, unwrap bool) {
		attributes := map[string]types.MessageAttributeValue{manifestName: {DataType: aws.String("String"), StringValue: &manifest}}
		d := decode(&queue{}, &types.Message{Body: &body, MessageAttributes: attributes}, unwrap)
		if kept, _ := d.Header(manifestName); d.Fault != nil && (string(d.Body) != body || string(kept) != manifest) {
			t.Errorf("after %v, got %+v", d.Fault, d.Message)
		}
	})
}
