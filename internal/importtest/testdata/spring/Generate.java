import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.springframework.context.annotation.*;
import org.springframework.kafka.annotation.*;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.*;
import org.springframework.kafka.listener.*;
import org.springframework.kafka.support.serializer.ErrorHandlingDeserializer;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** Lets Spring Kafka dead-letter some records, and saves them as message files. */
@EnableKafka
@Configuration(proxyBeanMethods = false)
public class Generate {
  static final String ORDERS = "spring-orders", PAYMENTS = "spring-payments";

  static Map<String, Object> config() {
    return Map.of("bootstrap.servers", System.getProperty("kafka"), "auto.offset.reset", "earliest");
  }

  @KafkaListener(topics = ORDERS, groupId = "spring-billing")
  public void charge(byte[] body) {
    throw new IllegalStateException("no such account: 7");
  }

  @RetryableTopic(attempts = "3", backOff = @BackOff(delay = 100, multiplier = 2), numPartitions = "3", autoStartDltHandler = "false")
  @KafkaListener(topics = PAYMENTS, groupId = "spring-ledger")
  public void book(byte[] body) {
    throw new ArithmeticException("amount overflows");
  }

  /** Refuses what does not start like a JSON object. */
  static byte[] decode(String topic, byte[] body) {
    if (body[0] != '{') throw new IllegalArgumentException("not JSON");
    return body;
  }

  @Bean
  KafkaAdmin admin() { return new KafkaAdmin(config()); }

  @Bean
  ThreadPoolTaskScheduler scheduler() { return new ThreadPoolTaskScheduler(); }

  @Bean
  KafkaTemplate<String, byte[]> kafkaTemplate() {
    return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(config(), new StringSerializer(), new ByteArraySerializer()));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, byte[]> kafkaListenerContainerFactory(KafkaTemplate<String, byte[]> template) {
    var factory = new ConcurrentKafkaListenerContainerFactory<String, byte[]>();
    factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(config(), new StringDeserializer(), new ErrorHandlingDeserializer<byte[]>(Generate::decode)));
    factory.setCommonErrorHandler(new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 1)));
    return factory;
  }

  public static void main(String[] args) throws Exception {
    try (var admin = Admin.create(config())) {
      admin.createTopics(List.of(ORDERS, ORDERS + "-dlt", PAYMENTS).stream().map(t -> new NewTopic(t, 3, (short) 1)).toList()).all().get();
    }
    try (var context = new AnnotationConfigApplicationContext(Generate.class)) {
      @SuppressWarnings("unchecked")
      KafkaTemplate<String, byte[]> template = context.getBean(KafkaTemplate.class);
      for (var topic : List.of(ORDERS, PAYMENTS)) {
        for (var body : List.of("{\"n\":1}".getBytes(StandardCharsets.UTF_8), new byte[] {(byte) 0xff, 0, 1})) {
          var record = new ProducerRecord<>(topic, 2, 1714557600000L, "customer-7", body);
          record.headers().add("trace", "t".getBytes(StandardCharsets.UTF_8));
          template.send(record).get();
        }
      }
      save(ORDERS + "-dlt", "recoverer.jsonl");
      save(PAYMENTS + "-dlt", "retry-topics.jsonl");
    }
  }

  static void save(String topic, String file) throws Exception {
    var base64 = Base64.getEncoder();
    var lines = new ArrayList<String>();
    try (var consumer = new KafkaConsumer<>(config(), new StringDeserializer(), new ByteArrayDeserializer())) {
      consumer.assign(List.of(new TopicPartition(topic, 2)));
      while (lines.size() < 2) {
        for (var r : consumer.poll(Duration.ofSeconds(1))) {
          var headers = new StringJoiner(",");
          r.headers().forEach(h -> headers.add("{\"key\":\"%s\",\"value_base64\":\"%s\"}".formatted(h.key(), base64.encodeToString(h.value()))));
          lines.add("{\"key\":\"%s\",\"timestamp\":%d,\"body_base64\":\"%s\",\"headers\":[%s]}"
              .formatted(r.key(), r.timestamp(), base64.encodeToString(r.value()), headers));
        }
      }
    }
    Files.write(Path.of(file), lines);
  }
}
