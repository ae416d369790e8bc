import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.*;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.*;

/** Runs each job on its input with KafkaConsumer or KafkaShareConsumer, as measure.go does with the Go clients, and prints the report. */
public class Consume {
    static final Duration POLL = Duration.ofMillis(500);
    static final long WARM_UP = 1_000_000_000L, TAIL = 1_500_000_000L, COMMITS = 1_000_000_000L;
    static final long IDLE_WARM_UP = 11_000_000_000L, IDLE = 10_000_000_000L;
    static final long RESPONSE_GAP = 100_000_000L, MAX_EXTENSION = 1_000_000_000L;
    static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    final JsonNode job;
    final String task, commit;
    final long start = System.nanoTime(), cpuAtStart = SYSTEM.getProcessCpuTime();
    KafkaConsumer<?, ?> consumer; // null in a share group
    KafkaShareConsumer<?, ?> shareConsumer;
    final List<Map<String, Long>> consumed = new ArrayList<>();
    long records, checksum;

    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            var compiler = ManagementFactory.getCompilationMXBean();
            long compilerMillis = compiler.getTotalCompilationTime();
            var run = new Consume(json.readTree(line));
            var sample = new HashMap<>(run.measure());
            sample.put("jit", (compiler.getTotalCompilationTime() - compilerMillis) * 1e6);
            if (run.consumer == null) run.shareConsumer.close();
            else run.consumer.close(CloseOptions.timeout(Duration.ZERO)); // or it would wait for a fetch in flight
            System.out.println(json.writeValueAsString(Map.of("Sample", sample, "Consumed", run.consumed)));
        }
    }

    Consume(JsonNode job) {
        this.job = job;
        task = job.get("Task").asText();
        commit = job.get("Commit").asText();
        if (commit.equals("share")) {
            Map<String, Object> config = Map.of("bootstrap.servers", getStrings("Brokers"), "receive.buffer.bytes", -1,
                    "group.id", job.get("Group").asText(), "max.poll.records", job.get("PollRecords").asInt());
            shareConsumer = new KafkaShareConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
            shareConsumer.subscribe(getStrings("Topics"));
            return;
        }
        consumer = job.get("Typed").asBoolean()
                ? new KafkaConsumer<>(config(), new LongDeserializer(), new StringDeserializer())
                : new KafkaConsumer<>(config(), new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var partitions = new ArrayList<TopicPartition>();
        for (String topic : getStrings("Topics")) {
            for (int p = 0; p < job.get("Partitions").asInt(); p++) partitions.add(new TopicPartition(topic, p));
        }
        if (commit.isEmpty()) consumer.assign(partitions);
        else consumer.subscribe(getStrings("Topics"));
    }

    Map<String, Object> config() {
        var config = new HashMap<String, Object>();
        config.put("bootstrap.servers", getStrings("Brokers"));
        config.put("receive.buffer.bytes", -1); // the system's, which is faster than the default of 64 KiB
        config.put("auto.offset.reset", task.equals("tail") || task.equals("idle") ? "latest" : "earliest");
        config.put("enable.auto.commit", commit.equals("auto"));
        if (!commit.isEmpty()) config.put("group.id", job.get("Group").asText());
        if (job.get("PollRecords").asInt() > 0) config.put("max.poll.records", job.get("PollRecords").asInt());
        if (job.get("ReadCommitted").asBoolean()) config.put("isolation.level", "read_committed");
        if (!job.get("CAFile").asText().isEmpty()) {
            config.put("security.protocol", "SSL");
            config.put("ssl.truststore.type", "PEM");
            config.put("ssl.truststore.location", job.get("CAFile").asText());
        }
        return config;
    }

    List<String> getStrings(String field) {
        var texts = new ArrayList<String>();
        job.get(field).forEach(text -> texts.add(text.asText()));
        return texts;
    }

    Map<String, Double> measure() throws IOException {
        return switch (task) {
            case "timed" -> measureTimedDrain();
            case "start" -> measureFirstRecord();
            case "tail" -> measureTailLatency();
            case "commits" -> measureCommitRate();
            case "idle" -> measureIdleCPU();
            case "share" -> measureShareDrain();
            default -> measureDrain();
        };
    }

    long elapsed() { return System.nanoTime() - start; }

    Map<String, Double> measureDrain() throws IOException {
        long expected = job.at("/Expected/Records").asLong();
        while (records < expected) {
            var polled = consumer.poll(POLL);
            if (polled.isEmpty()) continue;
            for (var r : polled) add(r);
            if (commit.equals("sync")) consumer.commitSync();
            if (commit.equals("async")) consumer.commitAsync();
        }
        double nanos = elapsed(), cpu = SYSTEM.getProcessCpuTime() - cpuAtStart;
        checkTotals();
        String peak = Files.readString(Path.of("/proc/self/status")).replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1");
        return Map.of("rate", records * 1e9 / nanos, "cpu", cpu / records, "rss", Double.parseDouble(peak) * 1024);
    }

    void checkTotals() {
        boolean matches = records == job.at("/Expected/Records").asLong() && checksum == job.at("/Expected/Checksum").asLong();
        if (!matches) throw new IllegalStateException("checksum mismatch");
    }

    ConsumerRecords<?, ?> pollUntilRecords() {
        while (true) {
            var polled = consumer == null ? shareConsumer.poll(POLL) : consumer.poll(POLL);
            if (!polled.isEmpty()) return polled;
        }
    }

    Map<String, Double> measureShareDrain() {
        long expected = job.at("/Expected/Records").asLong();
        var first = pollUntilRecords();
        long firstAt = elapsed(), cpuAtFirst = SYSTEM.getProcessCpuTime();
        for (var r : first) add(r);
        while (records < expected) {
            for (var r : pollUntilRecords()) add(r);
        }
        double nanos = elapsed() - firstAt, cpu = SYSTEM.getProcessCpuTime() - cpuAtFirst;
        checkTotals();
        return Map.of("rate", records * 1e9 / nanos, "cpu", cpu / records);
    }

    Map<String, Double> measureTimedDrain() {
        int partitionCount = job.get("Partitions").asInt();
        long[] recordCounts = new long[partitionCount], checksums = new long[partitionCount], nextOffsets = new long[partitionCount];
        long expected = job.at("/Expected/Records").asLong(), timeLimit = job.get("TimeLimit").asLong();
        long byteCount = 0, lastRecordAt = 0, latestStopAt = Long.MAX_VALUE, stopAt = Long.MAX_VALUE;
        while (records < expected && elapsed() < stopAt) {
            var polled = consumer.poll(Duration.ofNanos(Math.clamp(stopAt - elapsed(), 0, POLL.toNanos())));
            if (polled.isEmpty()) continue;
            for (var r : polled) {
                if (r.offset() < nextOffsets[r.partition()]) throw new IllegalStateException("offset " + r.offset() + " is out of order");
                nextOffsets[r.partition()] = r.offset() + 1;
                checksum = 0;
                add(r);
                checksums[r.partition()] += checksum;
                recordCounts[r.partition()]++;
                byteCount += r.serializedKeySize() + r.serializedValueSize();
            }
            lastRecordAt = elapsed();
            if (lastRecordAt > timeLimit) {
                latestStopAt = Math.min(latestStopAt, lastRecordAt + MAX_EXTENSION);
                stopAt = Math.min(latestStopAt, lastRecordAt + RESPONSE_GAP);
            }
        }
        for (int p = 0; p < partitionCount; p++) consumed.add(Map.of("Records", recordCounts[p], "Checksum", checksums[p]));
        return Map.of("throughput", byteCount * 1e9 / lastRecordAt, "cpu", (double) (SYSTEM.getProcessCpuTime() - cpuAtStart) / records);
    }

    void add(ConsumerRecord<?, ?> r) {
        records++;
        checksum += r.offset() + r.serializedKeySize();
        checksum += r.value() instanceof String text ? text.length() + text.charAt(text.length() / 2) : digest((byte[]) r.value());
        for (Header h : r.headers()) checksum += h.key().length() + digest(h.value());
    }

    static int digest(byte[] value) { return value.length + value[value.length / 2]; }

    Map<String, Double> measureFirstRecord() {
        pollUntilRecords();
        return Map.of("first", (double) elapsed());
    }

    Map<String, Double> measureTailLatency() {
        var latencies = LongStream.builder();
        while (elapsed() < WARM_UP + TAIL) {
            for (var r : consumer.poll(POLL)) {
                long now = ChronoUnit.NANOS.between(Instant.EPOCH, Instant.now());
                if (elapsed() > WARM_UP) latencies.add(now - ByteBuffer.wrap((byte[]) r.key()).getLong());
            }
        }
        long[] sorted = latencies.build().sorted().toArray();
        return Map.of("p50", (double) sorted[sorted.length / 2], "p99", (double) sorted[sorted.length * 99 / 100]);
    }

    Map<String, Double> measureCommitRate() {
        while (elapsed() < WARM_UP + COMMITS) {
            if (consumer.poll(POLL).isEmpty()) continue;
            consumer.commitSync();
            if (elapsed() > WARM_UP) records++;
        }
        return Map.of("commits", records * 1e9 / (elapsed() - WARM_UP));
    }

    Map<String, Double> measureIdleCPU() {
        while (elapsed() < IDLE_WARM_UP) consumer.poll(POLL);
        long cpu = SYSTEM.getProcessCpuTime(), from = elapsed();
        consumer.poll(Duration.ofNanos(IDLE));
        return Map.of("idle", (double) (SYSTEM.getProcessCpuTime() - cpu) / (elapsed() - from));
    }
}
