package quarantine

import (
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bezoar-go/bezoar/failure"
	"github.com/bezoar-go/bezoar/park"
	"github.com/bezoar-go/bezoar/transport"
)

// letter is a dead letter, read by the table of formats.
type letter struct {
	format string
	// reference: it points at a message, and does not hold it.
	reference bool
	// recordID is the record that one of our own copies was made from.
	recordID string
	entry    park.Entry
	failure  park.Failure
}

// facts are what the headers tell, as text. Times are in Unix milliseconds.
type facts [factCount]string

func (f *facts) number(which fact) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(f[which]), 10, 64)
	return n, err == nil && n >= 0
}

// readLetter never fails: a header that makes no sense tells nothing. The
// letter shares m's bytes.
func readLetter(m *transport.Message, now time.Time) *letter {
	values := map[string][][]byte{}
	for _, h := range slices.Concat(m.Headers, m.Properties) {
		name := strings.ToLower(h.Key)
		values[name] = append(values[name], h.Value)
	}
	addFirstDeath(values)
	has := func(name string) bool { return values[strings.ToLower(name)] != nil }
	lacks := func(name string) bool { return !has(name) }

	l := &letter{reference: has(HeaderReference), entry: park.Entry{Message: *m, Unreadable: has(sqsFault)}}
	msg := &l.entry.Message
	var told facts
	for i := range formats {
		f := &formats[i]
		if !slices.ContainsFunc(f.marks, has) || slices.ContainsFunc(f.needs, lacks) {
			continue
		}
		l.format = cmp.Or(l.format, f.name)
		l.reference = l.reference || f.pointer && m.Key == nil && m.Body == nil
		for _, c := range f.columns {
			if all := values[strings.ToLower(c.header)]; told[c.fact] == "" && all != nil {
				if c.fact >= factType {
					all = all[len(all)-1:]
				}
				told[c.fact] = c.encoding.decode(all[0])
			}
		}
		msg.Headers, msg.Properties = f.strip(msg.Headers), f.strip(msg.Properties)
	}
	l.format, l.recordID = cmp.Or(l.format, FormatUnknown), told[factRecordID]
	l.entry.Group = clip(told[factGroup], auditText)
	told.restoreOrigin(msg)
	l.failure = told.failure(l.format, msg, m.Timestamp, now)
	return l
}

func (f *format) strip(headers []transport.Header) []transport.Header {
	return slices.DeleteFunc(slices.Clone(headers), func(h transport.Header) bool {
		return slices.ContainsFunc(f.columns, func(c column) bool { return strings.EqualFold(c.header, h.Key) }) ||
			slices.ContainsFunc(f.own, func(p string) bool { return strings.EqualFold(p, h.Key[:min(len(p), len(h.Key))]) })
	})
}

// addFirstDeath spreads the first death in RabbitMQ's x-death, which the driver
// gives as JSON whose scalars read "type:text", over names of their own.
func addFirstDeath(values map[string][][]byte) {
	var deaths []map[string]json.RawMessage
	if all := values[deathHeader]; all == nil || json.Unmarshal(all[0], &deaths) != nil || len(deaths) == 0 {
		return
	}
	scalar := func(raw json.RawMessage) (string, bool) {
		list := []string{""}
		if json.Unmarshal(raw, &list[0]) != nil && (json.Unmarshal(raw, &list) != nil || len(list) == 0) {
			return "", false
		}
		kind, text, ok := strings.Cut(list[0], ":")
		return text, ok && kind != "string64" && kind != "bytes"
	}
	// The list is by latest death, so in a retry loop the first can be anywhere.
	death := deaths[len(deaths)-1]
	if queue := values["x-first-death-queue"]; queue != nil {
		for _, d := range deaths {
			if name, _ := scalar(d["queue"]); name == string(queue[0]) {
				death = d
			}
		}
	}
	for name, raw := range death {
		if text, ok := scalar(raw); ok {
			values[deathHeader+"."+name] = [][]byte{[]byte(text)}
		}
	}
}

// colonDate is NServiceBus's form of a time.
var colonDate = regexp.MustCompile(`^(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d):(\d+) Z$`)

func (e encoding) decode(value []byte) string {
	text := string(value)
	switch e {
	case asBigEndian:
		if len(value) == 0 || len(value) > 8 {
			return ""
		}
		n := int64(int8(value[0]))
		for _, b := range value[1:] {
			n = n<<8 | int64(b)
		}
		return strconv.FormatInt(n, 10)
	case asNanos:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return strconv.FormatInt(n/1e6, 10)
		}
		return ""
	case asDate:
		if t, err := time.Parse(time.RFC3339Nano, colonDate.ReplaceAllString(text, "${1}T${2}.${3}Z")); err == nil {
			return strconv.FormatInt(t.UnixMilli(), 10)
		}
		return ""
	case asLastPart:
		text, _, _ = strings.Cut(text, "?")
		return text[strings.LastIndexAny(text, "/:")+1:]
	default:
		return text
	}
}

// restoreOrigin makes the message read as it did before it was dead-lettered.
func (f *facts) restoreOrigin(m *transport.Message) {
	if f[factTopic] != "" {
		m.Topic, m.Partition, m.Offset, m.Positioned = clip(f[factTopic], 255), 0, 0, false
		partition, ok := f.number(factPartition)
		if offset, both := f.number(factOffset); ok && both && partition <= math.MaxInt32 {
			m.Partition, m.Offset, m.Positioned = int32(partition), offset, true
		}
	}
	if ms, ok := f.number(factTimestamp); ok {
		m.Timestamp = time.UnixMilli(ms)
	}
	if f[factRoutingKey] == "" {
		return
	}
	for _, p := range []transport.Header{{Key: "amqp.exchange", Value: []byte(f[factExchange])}, {Key: "amqp.routing_key", Value: []byte(f[factRoutingKey])}} {
		m.Properties = slices.DeleteFunc(slices.Clone(m.Properties), func(h transport.Header) bool { return h.Key == p.Key })
		if len(p.Value) > 0 {
			m.Properties = append(m.Properties, p)
		}
	}
}

// A cause's type and frame go into logs, so only what looks like code is kept.
var (
	typeName   = regexp.MustCompile("^[\\w.$*/+`\\[\\]-]{1,200}$")
	frameName  = regexp.MustCompile(`^[\w.$*/+()\[\]-]{1,200}( [\w./@-]{1,200}:\d{1,9})?$`)
	stackFrame = regexp.MustCompile(`(?m)^\s+at ([\w.$/<>+]{1,200})\(`)
	stackType  = regexp.MustCompile(`^((?:[\w$]+\.)+[\w$]+)(?::|\r?\n|$)`)
)

func (f *facts) failure(format string, m *transport.Message, written, now time.Time) park.Failure {
	// A Java trace ends with its root cause.
	const causedBy = "\nCaused by: "
	stack, text := f[factStack], f[factText]
	root := strings.LastIndex(stack, causedBy)
	if root >= 0 {
		stack = stack[root+len(causedBy):]
	}
	stack = stack[:min(len(stack), 16<<10)]
	headline, _, _ := strings.Cut(stack, "\n")
	// A wrapper's text, such as "failed to deserialize", may not say why.
	if _, why, _ := strings.Cut(strings.TrimSpace(headline), ": "); root >= 0 && text != "" && !strings.Contains(text, why) {
		text += ": " + why
	}
	c := failure.Cause{Class: failure.ClassUnknown, Type: format, Text: failure.CleanText(cmp.Or(text, headline))}
	if name := cmp.Or(f[factType], group(stackType, stack)); typeName.MatchString(name) {
		c.Type = name
	}
	if _, frame, _ := strings.Cut(f[factSummary], " at "); frameName.MatchString(frame) {
		c.Frame = frame
	} else {
		c.Frame = group(stackFrame, stack)
	}
	// Our own copies carry no text, so only their fingerprint tells bugs apart.
	if class, err := failure.ParseClass(f[factClass]); err == nil {
		c.Class = class
		c.Fingerprint, _ = parseFingerprint(f[factFingerprint])
	}
	if c.Fingerprint == "" {
		c.Fingerprint = Fingerprint(c, m)
	}

	at := written
	if ms, ok := f.number(factFailedAt); ok {
		at = time.UnixMilli(ms)
	}
	if at.Unix() <= 0 || at.Unix() > now.Unix() {
		at = now
	}
	attempts, ok := f.number(factAttempts)
	if retries, counted := f.number(factRetries); !ok && counted {
		attempts = min(retries, math.MaxInt32) + 1
	} else if next, counted := f.number(factNextAttempt); !ok && counted {
		attempts = next - 1
	}
	return park.Failure{Cause: c, Topic: m.Topic, First: at, Last: at, QuarantinedAt: at, Attempts: int(min(max(attempts, 1), math.MaxInt32))}
}

func group(re *regexp.Regexp, text string) string {
	if match := re.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}
