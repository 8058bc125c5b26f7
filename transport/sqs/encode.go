package sqs

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	maxAttributes = 10
	typePrefix    = "sqs."
	// Group IDs with groupPrefix are the driver's own, never a key as it is.
	groupPrefix   = "bezoar."
	keylessPrefix = groupPrefix + "nokey."
	hashedPrefix  = groupPrefix + "sha256."
)

var (
	attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName  = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	attributeType = regexp.MustCompile(`^(String|Number|Binary)(\.[!-~]{1,249})?$`)
	// SQS trims zeros from a Number, so only one without any comes back as sent.
	plainNumber = regexp.MustCompile(`^(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9])$`)
	plainID     = regexp.MustCompile(`^[!-~]{1,128}$`)
)

// isText reports whether SQS takes b as a body or a string attribute.
func isText(b []byte) bool {
	return len(b) > 0 && utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
	})
}

func hashed(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

// encode puts as much of m as it can where any SQS consumer looks for it, and
// the rest in a manifest. It leaves the entry's Id to the caller.
func encode(m *transport.Message, fifo bool) (types.SendMessageBatchRequestEntry, error) {
	var entry types.SendMessageBatchRequestEntry
	man := manifest{Version: manifestVersion, Key: m.Key}

	switch {
	case isText(m.Body):
		entry.MessageBody = aws.String(string(m.Body))
	case m.Body == nil:
		man.Body, entry.MessageBody = bodyNil, aws.String(noBody)
	case len(m.Body) == 0:
		man.Body, entry.MessageBody = bodyEmpty, aws.String(noBody)
	default:
		man.Body, entry.MessageBody = bodyBase64, aws.String(base64.StdEncoding.EncodeToString(m.Body))
	}

	if fifo {
		id := m.ID
		if id == "" {
			id = rand.Text()
		} else if !plainID.MatchString(id) {
			id = hashed([]byte(id))
		}
		entry.MessageDeduplicationId = &id
		switch key := string(m.Key); {
		case m.Key == nil:
			entry.MessageGroupId = aws.String(keylessPrefix + hashed([]byte(id)))
		case plainID.MatchString(key) && !strings.HasPrefix(key, groupPrefix):
			entry.MessageGroupId, man.Key = &key, nil
		default:
			entry.MessageGroupId = aws.String(hashedPrefix + hashed(m.Key))
		}
	}

	if man.Body == "" && man.Key == nil && len(m.Properties) == 0 {
		if attributes, ok := exactAttributes(m.Headers); ok {
			entry.MessageAttributes = attributes
			return entry, nil
		}
	}

	entry.MessageAttributes = map[string]types.MessageAttributeValue{}
	for _, h := range m.Headers {
		f := field{Name: blob(h.Key), Type: typeBlob(h.Type), Value: h.Value}
		_, taken := entry.MessageAttributes[h.Key]
		if value, ok := attribute(h); ok && !taken && len(entry.MessageAttributes) < maxAttributes-1 {
			entry.MessageAttributes[h.Key] = value
			f.Value, f.Attribute = nil, true
		}
		man.Headers = append(man.Headers, f)
	}
	for _, p := range m.Properties {
		man.Properties = append(man.Properties, field{Name: blob(p.Key), Type: typeBlob(p.Type), Value: p.Value})
	}
	text, err := json.Marshal(man)
	if err != nil {
		return entry, fmt.Errorf("sqs: write the %s attribute: %w", manifestName, err)
	}
	entry.MessageAttributes[manifestName] = types.MessageAttributeValue{DataType: aws.String("String"), StringValue: aws.String(string(text))}
	return entry, nil
}

func typeBlob(name string) blob {
	if name == "" {
		return nil
	}
	return blob(name)
}

// exactAttributes converts headers if reading them back, which sorts them by
// name, gives the same list.
func exactAttributes(headers []transport.Header) (map[string]types.MessageAttributeValue, bool) {
	if len(headers) == 0 || len(headers) > maxAttributes {
		return nil, len(headers) == 0
	}
	attributes := make(map[string]types.MessageAttributeValue, len(headers))
	for i, h := range headers {
		value, ok := attribute(h)
		if !ok || headerType(*value.DataType) != h.Type || i > 0 && headers[i-1].Key >= h.Key {
			return nil, false
		}
		attributes[h.Key] = value
	}
	return attributes, true
}

// attribute converts h if SQS takes its name and keeps its value unchanged.
func attribute(h transport.Header) (types.MessageAttributeValue, bool) {
	if len(h.Value) == 0 || len(h.Key) > 256 || h.Key == manifestName || !attributeName.MatchString(h.Key) || reservedName.MatchString(h.Key) {
		return types.MessageAttributeValue{}, false
	}
	kind, own := strings.CutPrefix(h.Type, typePrefix)
	if !own || !attributeType.MatchString(kind) {
		kind = "String"
	}
	switch {
	case strings.HasPrefix(kind, "Binary"):
		return types.MessageAttributeValue{DataType: &kind, BinaryValue: h.Value}, true
	case !isText(h.Value):
		return types.MessageAttributeValue{DataType: aws.String("Binary"), BinaryValue: h.Value}, true
	case strings.HasPrefix(kind, "Number") && (len(h.Value) > 38 || !plainNumber.Match(h.Value)):
		kind = "String"
	}
	return types.MessageAttributeValue{DataType: &kind, StringValue: aws.String(string(h.Value))}, true
}

func headerType(dataType string) string {
	if dataType == "String" {
		return ""
	}
	return typePrefix + dataType
}

// entrySize is what SQS counts against its limits.
func entrySize(entry *types.SendMessageBatchRequestEntry) int {
	n := len(*entry.MessageBody)
	for name, value := range entry.MessageAttributes {
		n += len(name) + len(*value.DataType) + len(aws.ToString(value.StringValue)) + len(value.BinaryValue)
	}
	return n
}
