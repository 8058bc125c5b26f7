package sqs

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/bezoar-go/bezoar/transport"
)

const (
	// manifestName is the one attribute that the driver reserves.
	manifestName    = "bezoar.manifest"
	manifestVersion = 1

	bodyNil    = "nil"
	bodyEmpty  = "empty"
	bodyBase64 = "base64"
	// noBody stands in for a nil or empty body, which SQS refuses.
	noBody = "-"
)

// manifest holds what SQS has no place for.
type manifest struct {
	Version int `json:"v"`
	// Key is nil if the message has none, or if it is the group ID.
	Key blob `json:"key,omitzero"`
	// Body says how the body is written. Empty means as it is.
	Body string `json:"body,omitempty"`
	// Headers lists every header, in order.
	Headers    []field `json:"headers,omitempty"`
	Properties []field `json:"properties,omitempty"`
}

type field struct {
	Name  blob `json:"name"`
	Type  blob `json:"type,omitzero"`
	Value blob `json:"value,omitzero"`
	// Attribute means that the value is in the message attribute of this name.
	Attribute bool `json:"attribute,omitempty"`
}

func (f field) header() transport.Header {
	return transport.Header{Key: string(f.Name), Type: string(f.Type), Value: f.Value}
}

// blob is written as a JSON string if it is text, or else as {"base64": "..."}.
type blob []byte

type binaryBlob struct {
	Base64 []byte `json:"base64"`
}

func (b blob) MarshalJSON() ([]byte, error) {
	if len(b) == 0 || isText(b) {
		return json.Marshal(string(b))
	}
	return json.Marshal(binaryBlob{b})
}

func (b *blob) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		var text string
		err := json.Unmarshal(data, &text)
		*b = append(blob{}, text...)
		return err
	}
	var binary binaryBlob
	err := json.Unmarshal(data, &binary)
	*b = binary.Base64
	return err
}

// applyManifest turns m, as SQS gave it, into the message that was sent. On an
// error it leaves m as it was. Its errors quote nothing from the message.
func applyManifest(m *transport.Message) error {
	text, ok := m.Header(manifestName)
	if !ok {
		return nil
	}
	bad := func(what string) error { return errors.New("sqs: the " + manifestName + " attribute " + what) }
	var man manifest
	if json.Unmarshal(text, &man) != nil {
		return bad("is not the JSON that Bezoar writes")
	}
	if man.Version != manifestVersion {
		return bad(fmt.Sprintf("is not of version %d", manifestVersion))
	}
	sent := *m
	switch man.Body {
	case "":
	case bodyNil:
		sent.Body = nil
	case bodyEmpty:
		sent.Body = []byte{}
	case bodyBase64:
		var err error
		if sent.Body, err = base64.StdEncoding.AppendDecode(nil, m.Body); err != nil {
			return bad("says that the body is base64, and it is not")
		}
	default:
		return bad("names an unknown form of body")
	}
	if man.Key != nil {
		sent.Key = man.Key
	}
	sent.Headers = nil
	used := []string{manifestName}
	for _, f := range man.Headers {
		h := f.header()
		if f.Attribute {
			if h.Value, ok = m.Header(h.Key); !ok {
				return bad("lists an attribute that the message lacks")
			}
			used = append(used, h.Key)
		}
		sent.Headers = append(sent.Headers, h)
	}
	// Middleware on the sender's client, such as tracing, may have added some.
	for _, h := range m.Headers {
		if !slices.Contains(used, h.Key) {
			sent.Headers = append(sent.Headers, h)
		}
	}
	for _, f := range man.Properties {
		sent.Properties = append(sent.Properties, f.header())
	}
	*m = sent
	return nil
}
