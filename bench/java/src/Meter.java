import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;

/** The handler of every Java peer. It counts, checks and measures as meter.go does. */
final class Meter {
  private static final long MILLI = 1_000_000, PATIENCE = 60_000 * MILLI;
  private static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

  interface Peer {
    /** Starts consuming, and returns what stops it. */
    AutoCloseable start(Job job, Meter meter);
  }

  static final class Poison extends RuntimeException {
    Poison() {
      super("this message can never succeed");
    }
  }

  private record Sample(long at, long done, long cpu) {}

  private final Job job;
  private final AtomicIntegerArray next;
  private final LongAdder done = new LongAdder(), poison = new LongAdder(), disorder = new LongAdder();

  private Meter(Job job) {
    this.job = job;
    this.next = new AtomicIntegerArray(job.keys());
  }

  void handle(byte[] body) {
    ByteBuffer stamp = ByteBuffer.wrap(body);
    int key = stamp.getInt(4), seq = stamp.getInt(8), expected = next.get(key);
    if (seq > expected) {
      disorder.increment();
    }
    if (job.work() > 0) {
      // A park can return early, and Thread.sleep rounds up.
      for (long end = System.nanoTime() + job.work() * MILLI, left; (left = end - System.nanoTime()) > 0; ) {
        LockSupport.parkNanos(left);
      }
    }
    boolean bad = body[20] == 1;
    if (seq >= expected) {
      next.set(key, seq + 1);
      if (bad) {
        poison.increment();
      }
      done.increment();
    }
    if (bad) {
      throw new Poison();
    }
  }

  private Sample until(Predicate<Sample> enough) throws InterruptedException {
    for (Sample moved = null; ; Thread.sleep(10)) {
      Sample s = new Sample(System.nanoTime(), done.sum(), SYSTEM.getProcessCpuTime());
      if (moved == null || s.done > moved.done) {
        moved = s;
      }
      if (disorder.sum() > 0) {
        throw new IllegalStateException(disorder + " messages ran out of their key's order");
      } else if (enough.test(s)) {
        return s;
      } else if (s.at - moved.at > PATIENCE) {
        throw new IllegalStateException("stuck at " + s.done + " of " + job.messages() + " messages");
      }
    }
  }

  private String watch() throws InterruptedException, IOException {
    long total = job.messages(), nearly = total * 9 / 10;
    Sample first = until(s -> s.done > 0);
    Sample from = until(s -> s.done >= total / 10 || s.at - first.at >= job.warm() * MILLI);
    Sample to = until(s -> s.done >= nearly || s.at - from.at >= job.time() * MILLI);
    Sample last = to.done >= nearly ? until(s -> s.done >= total) : to;
    return String.format(Locale.ROOT, "{\"Measured\":%d,\"Seconds\":%f,\"CPUSeconds\":%f,\"Done\":%d,\"Poison\":%d,\"PeakKB\":%s}",
        to.done - from.done, (to.at - from.at) / 1e9, (to.cpu - from.cpu) / 1e9, last.done, poison.sum(), peakKB());
  }

  private static String peakKB() throws IOException {
    Path status = Path.of("/proc/self/status");
    return Files.exists(status) ? Files.readString(status).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1") : "0";
  }

  /** Warms the JVM up, prints the result of one run, and exits when standard input closes. */
  static void run(String[] args, Peer peer) {
    try {
      Job job = Job.parse(args);
      long left = job.warmJvm() * MILLI;
      for (int pass = 0; left > 0 && pass < 10; pass++) {
        Meter meter = new Meter(job.rehearsal(pass));
        try (AutoCloseable running = peer.start(meter.job, meter)) {
          long began = meter.until(s -> s.done > 0).at, end = began + left;
          left -= meter.until(s -> s.done >= job.messages() || s.at >= end).at - began;
        }
      }
      System.gc();
      Meter meter = new Meter(job);
      peer.start(job, meter);
      System.out.println(meter.watch());
      System.in.readAllBytes();
      Runtime.getRuntime().halt(0);
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }
}
