import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** What the harness tells a peer. Times are in milliseconds. */
record Job(String server, String topic, String group, String dlq, String warmDlq,
    int messages, int keys, int partitions, int concurrency, int work, int warm, int time, int warmJvm) {

  static Job parse(String[] args) {
    int[] n = java.util.Arrays.stream(args).skip(5).mapToInt(Integer::parseInt).toArray();
    return new Job(args[0], args[1], args[2], args[3], args[4], n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]);
  }

  /** A pass for the JIT: another group and DLQ, and no sleep, so that the code gets hot. */
  Job rehearsal(int pass) {
    return new Job(server, topic, group + "_" + pass, warmDlq, warmDlq, messages, keys, partitions, concurrency, 0, warm, time, warmJvm);
  }

  Map<String, Object> consumer() {
    return new HashMap<>(Map.of(
        "bootstrap.servers", server, "group.id", group, "auto.offset.reset", "earliest", "enable.auto.commit", false,
        "key.deserializer", ByteArrayDeserializer.class, "value.deserializer", ByteArrayDeserializer.class,
        "max.poll.records", 5000, "receive.buffer.bytes", -1));
  }

  /** Each dead letter is awaited, so lingering would only add to the wait. */
  Map<String, Object> producer() {
    return Map.of(
        "bootstrap.servers", server, "acks", "all", "linger.ms", 0,
        "key.serializer", ByteArraySerializer.class, "value.serializer", ByteArraySerializer.class);
  }
}
