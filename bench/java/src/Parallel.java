import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Confluent's Parallel Consumer in key order. It has no DLQ, so the handler sends the poison to one. */
public final class Parallel {
  public static void main(String[] args) {
    Meter.run(args, Parallel::start);
  }

  private static AutoCloseable start(Job job, Meter meter) {
    var producer = new KafkaProducer<byte[], byte[]>(job.producer());
    var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<byte[], byte[]>builder()
        .consumer(new KafkaConsumer<>(job.consumer()))
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .commitMode(ParallelConsumerOptions.CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
        .maxConcurrency(job.concurrency())
        // Bezoar's window. The default buffer starts small and takes many seconds to grow.
        .messageBufferSize(10_000)
        .build());
    processor.subscribe(List.of(job.topic()));
    processor.poll(context -> {
      try {
        meter.handle(context.value());
      } catch (Meter.Poison poison) {
        try {
          producer.send(new ProducerRecord<>(job.dlq(), context.key(), context.value())).get();
        } catch (InterruptedException | ExecutionException e) {
          throw new IllegalStateException(e);
        }
      }
    });
    return () -> {
      processor.closeDontDrainFirst();
      producer.close();
    };
  }
}
