import java.util.stream.IntStream;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.TopicPartitionOffset;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka with DefaultErrorHandler and a dead-letter topic, and a consumer for each partition. */
public final class Spring {
  public static void main(String[] args) {
    Meter.run(args, Spring::start);
  }

  private static AutoCloseable start(Job job, Meter meter) {
    // Assigned partitions keep the rebalances of a growing group out of the measurement.
    var properties = new ContainerProperties(IntStream.range(0, job.partitions())
        .mapToObj(p -> new TopicPartitionOffset(job.topic(), p)).toArray(TopicPartitionOffset[]::new));
    properties.setMessageListener((MessageListener<byte[], byte[]>) record -> meter.handle(record.value()));
    properties.setAckMode(ContainerProperties.AckMode.BATCH);
    properties.setSyncCommits(false);
    properties.setStopImmediate(true);

    var producers = new DefaultKafkaProducerFactory<byte[], byte[]>(job.producer());
    var deadLetters = new DeadLetterPublishingRecoverer(new KafkaTemplate<>(producers),
        (record, error) -> new TopicPartition(job.dlq(), record.partition()));
    deadLetters.setVerifyPartition(false);
    var errors = new DefaultErrorHandler(deadLetters, new FixedBackOff(200, 3));
    errors.addNotRetryableExceptions(Meter.Poison.class);
    // By default each failure throws the rest of the poll away and fetches it again.
    errors.setSeekAfterError(false);

    var container = new ConcurrentMessageListenerContainer<byte[], byte[]>(new DefaultKafkaConsumerFactory<>(job.consumer()), properties);
    container.setConcurrency(job.partitions());
    container.setCommonErrorHandler(errors);
    container.start();
    return () -> {
      container.stop();
      producers.destroy();
    };
  }
}
