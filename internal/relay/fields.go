// Package relay holds the handlers behind `bezoar run`, which pass each message
// to an HTTP service or to a command.
package relay

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/core"
)

// field is one fact about a message, as an HTTP header and as a variable.
type field struct{ header, variable string }

func (f field) with(value string) fieldValue { return fieldValue{f, value} }

type fieldValue struct {
	field
	value string
}

var (
	fieldID        = field{"Bezoar-Id", "BEZOAR_MESSAGE_ID"}
	fieldTopic     = field{"Bezoar-Topic", "BEZOAR_MESSAGE_TOPIC"}
	fieldAttempt   = field{"Bezoar-Attempt", "BEZOAR_MESSAGE_ATTEMPT"}
	fieldKey       = field{"Bezoar-Key", "BEZOAR_MESSAGE_KEY"}
	fieldHeaders   = field{"Bezoar-Headers", "BEZOAR_MESSAGE_HEADERS"}
	fieldProps     = field{"Bezoar-Properties", "BEZOAR_MESSAGE_PROPERTIES"}
	fieldPartition = field{"Bezoar-Partition", "BEZOAR_MESSAGE_PARTITION"}
	fieldOffset    = field{"Bezoar-Offset", "BEZOAR_MESSAGE_OFFSET"}
	fieldTimestamp = field{"Bezoar-Timestamp", "BEZOAR_MESSAGE_TIMESTAMP"}
	fieldTombstone = field{"Bezoar-Tombstone", "BEZOAR_MESSAGE_TOMBSTONE"}
)

// describe lists what a service learns beside the body. Every value is
// printable ASCII, whatever bytes the message has.
func describe(m *core.Message, attempt int) []fieldValue {
	fields := append(make([]fieldValue, 0, 10),
		fieldID.with(escape(m.ID)), fieldTopic.with(escape(m.Topic)), fieldAttempt.with(strconv.Itoa(attempt)))
	if m.Key != nil {
		fields = append(fields, fieldKey.with(escape(string(m.Key))))
	}
	if len(m.Headers) > 0 {
		fields = append(fields, fieldHeaders.with(query(m.Headers)))
	}
	if len(m.Properties) > 0 {
		fields = append(fields, fieldProps.with(query(m.Properties)))
	}
	if m.Positioned {
		fields = append(fields, fieldPartition.with(strconv.Itoa(int(m.Partition))), fieldOffset.with(strconv.FormatInt(m.Offset, 10)))
	}
	if !m.Timestamp.IsZero() {
		fields = append(fields, fieldTimestamp.with(m.Timestamp.UTC().Format(time.RFC3339Nano)))
	}
	if m.Body == nil {
		fields = append(fields, fieldTombstone.with("true"))
	}
	return fields
}

// escape never writes "+", so that path and query decoders read it alike.
func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// query keeps the order, case and duplicates that separate HTTP headers would lose.
func query(headers []core.Header) string {
	pairs := make([]string, len(headers))
	for i, h := range headers {
		pairs[i] = escape(h.Key) + "=" + escape(string(h.Value))
	}
	return strings.Join(pairs, "&")
}

func attemptNumber(ctx context.Context) int {
	attempt, _ := core.AttemptFrom(ctx)
	return max(attempt.Number, 1)
}
