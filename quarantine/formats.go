package quarantine

// The names of the formats that Import counts, beside those in the table.
const (
	// FormatBezoar is a copy with our own dlq.* headers.
	FormatBezoar = "bezoar"
	// FormatUnknown is a message with no headers that Import knows.
	FormatUnknown = "unknown"
)

// fact is something that a dead letter's headers can tell.
type fact int

const (
	// Where a header is repeated, the first tells of the origin.
	factTopic fact = iota
	factPartition
	factOffset
	factTimestamp
	factGroup
	factExchange
	factRoutingKey
	// Of the failure, the last one tells.
	factType
	factText
	factStack
	factSummary
	factAttempts
	factRetries
	factNextAttempt
	factFailedAt
	factClass
	factFingerprint
	factRecordID
	factCount
)

// encoding is how a header's value is written.
type encoding int

const (
	asText      encoding = iota // also decimal numbers, and times in Unix milliseconds
	asBigEndian                 // two's complement, of any length up to 8
	asNanos                     // Unix nanoseconds in decimal
	asDate                      // RFC 3339, or with a space and a colon before the fraction
	asLastPart                  // the end of a URI or an ARN
)

// column reads one header. Of several for one fact, the first that is there wins.
type column struct {
	fact     fact
	header   string
	encoding encoding
}

// format is one tool's dead-letter headers. Names match in any letter case.
type format struct {
	name string
	// A message is in this format if it has any of marks, and all of needs.
	marks, needs []string
	columns      []column
	// The headers of the columns, and those that start with one of these, are the
	// tool's own: they are left out of the archive.
	own []string
	// pointer: a dead letter without key and body only points at the message.
	pointer bool
}

// formats is in order of precedence. A message can be in several, as when a
// library's failure went through a broker's dead-letter exchange; later ones
// then fill in what earlier ones do not tell.
var formats = []format{
	{
		name: FormatBezoar, marks: []string{HeaderID, HeaderFingerprint, HeaderSourceTopic},
		columns: []column{
			{factTopic, HeaderSourceTopic, asText}, {factPartition, HeaderSourcePartition, asText},
			{factOffset, HeaderSourceOffset, asText}, {factTimestamp, HeaderSourceTimestamp, asText},
			{factGroup, HeaderConsumerGroup, asText}, {factType, HeaderExceptionClass, asText},
			{factSummary, HeaderStackSummary, asText}, {factAttempts, HeaderAttempts, asText},
			{factFailedAt, HeaderQuarantinedAt, asText}, {factClass, HeaderFailureClass, asText},
			{factFingerprint, HeaderFingerprint, asText}, {factRecordID, HeaderID, asText},
		},
	},
	spring("spring-kafka", "kafka_dlt-"),
	spring("spring-kafka-retry", "kafka_"),
	{
		name: "kafka-connect", marks: []string{"__connect.errors.topic", "__connect.errors.stage"}, own: []string{"__connect.errors."},
		columns: append(located("__connect.errors."),
			column{factGroup, "__connect.errors.connector.name", asText}, column{factType, "__connect.errors.exception.class.name", asText},
			column{factText, "__connect.errors.exception.message", asText}, column{factStack, "__connect.errors.exception.stacktrace", asText}),
	},
	{
		name: "kafka-streams", marks: []string{"__streams.errors.exception"}, own: []string{"__streams.errors."},
		columns: append(located("__streams.errors."),
			column{factType, "__streams.errors.exception", asText}, column{factText, "__streams.errors.message", asText},
			column{factStack, "__streams.errors.stacktrace", asText}),
	},
	{
		name: "kafka-share-group", marks: []string{"__dlq.errors.offset"}, own: []string{"__dlq.errors."}, pointer: true,
		columns: append(located("__dlq.errors."),
			column{factGroup, "__dlq.errors.group", asText}, column{factAttempts, "__dlq.errors.delivery.count", asText},
			column{factText, "__dlq.errors.message", asText}),
	},
	{
		name: "watermill", marks: []string{"reason_poisoned", "topic_poisoned"},
		own: []string{"subscriber_poisoned", "_watermill_delayed_"},
		columns: []column{
			{factTopic, "topic_poisoned", asText}, {factGroup, "handler_poisoned", asText},
			{factText, "reason_poisoned", asText}, {factRetries, "_watermill_requeuer_retries", asText},
		},
	},
	{
		name: "masstransit", marks: []string{"MT-Fault-Message", "MT-Fault-ExceptionType", "MT-Fault-InputAddress"},
		own: []string{"MT-Fault-", "MT-Host-", "MT-Reason", "MT-Redelivery-Count"},
		columns: []column{
			{factTopic, "MT-Fault-InputAddress", asLastPart}, {factGroup, "MT-Fault-ConsumerType", asText},
			{factType, "MT-Fault-ExceptionType", asText}, {factText, "MT-Fault-Message", asText},
			{factStack, "MT-Fault-StackTrace", asText}, {factRetries, "MT-Fault-RetryCount", asText},
			{factFailedAt, "MT-Fault-Timestamp", asDate},
		},
	},
	{
		name: "nservicebus", marks: []string{"NServiceBus.FailedQ"}, own: []string{"NServiceBus.ExceptionInfo.", "NServiceBus.Retries."},
		columns: []column{
			{factTopic, "NServiceBus.FailedQ", asText}, {factType, "NServiceBus.ExceptionInfo.ExceptionType", asText},
			{factText, "NServiceBus.ExceptionInfo.Message", asText}, {factStack, "NServiceBus.ExceptionInfo.StackTrace", asText},
			{factRetries, "NServiceBus.Retries", asText}, {factFailedAt, "NServiceBus.TimeOfFailure", asDate},
		},
	},
	karafka("source_"), karafka("original_"), karafka("original-"),
	{
		name: "kafka-konsumer", marks: []string{"x-error-message", "x-produce-time"},
		columns: []column{
			{factText, "x-error-message", asText}, {factRetries, "x-retry-count", asText},
			{factRetries, "x-retry-attempt-count", asText}, {factFailedAt, "x-produce-time", asNanos},
		},
	},
	{
		name: "spring-amqp", marks: []string{"x-exception-stacktrace", "x-exception-message"},
		columns: []column{
			{factExchange, "x-original-exchange", asText}, {factRoutingKey, "x-original-routingKey", asText},
			{factTopic, "x-original-routingKey", asText},
			{factText, "x-exception-message", asText}, {factStack, "x-exception-stacktrace", asText},
		},
	},
	{
		// The x-death.* names are the fields of the first death.
		name: "rabbitmq", marks: []string{deathHeader, "x-first-death-queue"},
		own: []string{deathHeader, "x-first-death-", "x-last-death-", "x-delivery-count", "x-acquired-count"},
		columns: []column{
			{factTopic, "x-death.queue", asText}, {factTopic, "x-first-death-queue", asText},
			{factType, "x-death.reason", asText}, {factType, "x-first-death-reason", asText},
			{factExchange, "x-death.exchange", asText}, {factRoutingKey, "x-death.routing-keys", asText},
			{factAttempts, "x-death.count", asText}, {factFailedAt, "x-death.time", asDate},
		},
	},
	{
		name: "sqs", marks: []string{"sqs.DeadLetterQueueSourceArn"}, own: []string{sqsCounters},
		columns: []column{
			{factTopic, "sqs.DeadLetterQueueSourceArn", asLastPart}, {factAttempts, "sqs.ApproximateReceiveCount", asText},
			{factFailedAt, "sqs.ApproximateFirstReceiveTimestamp", asText},
		},
	},
}

const (
	deathHeader = "x-death"
	// sqsCounters starts the properties that browsing a queue changes.
	sqsCounters = "sqs.Approximate"
	sqsFault    = "sqs.Fault"
)

func located(prefix string) []column {
	return []column{{factTopic, prefix + "topic", asText}, {factPartition, prefix + "partition", asText}, {factOffset, prefix + "offset", asText}}
}

// spring reads the cause's class first, because the exception itself is mostly
// the listener's wrapper.
func spring(name, prefix string) format {
	return format{
		name: name, marks: []string{prefix + "original-topic", prefix + "exception-fqcn", prefix + "key-exception-fqcn"},
		own: []string{prefix + "original-", prefix + "exception-", prefix + "key-exception-", "retry_topic-", "springDeserializerException"},
		columns: []column{
			{factTopic, prefix + "original-topic", asText}, {factPartition, prefix + "original-partition", asBigEndian},
			{factOffset, prefix + "original-offset", asBigEndian}, {factTimestamp, prefix + "original-timestamp", asBigEndian},
			{factTimestamp, "retry_topic-original-timestamp", asBigEndian}, {factGroup, "kafka_dlt-original-consumer-group", asText},
			{factType, prefix + "exception-cause-fqcn", asText}, {factType, prefix + "exception-fqcn", asText},
			{factType, prefix + "key-exception-fqcn", asText},
			{factText, prefix + "exception-message", asText}, {factText, prefix + "key-exception-message", asText},
			{factStack, prefix + "exception-stacktrace", asText}, {factStack, prefix + "key-exception-stacktrace", asText},
			{factNextAttempt, "retry_topic-attempts", asBigEndian},
		},
	}
}

func karafka(prefix string) format {
	return format{
		name: "karafka", marks: []string{prefix + "topic"}, needs: []string{prefix + "partition", prefix + "offset"}, own: []string{prefix + "trace_id"},
		columns: append(located(prefix), column{factGroup, prefix + "consumer_group", asText}, column{factAttempts, prefix + "attempts", asText}),
	}
}
