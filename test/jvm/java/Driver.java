package io.yarder.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import javax.management.MBeanAttributeInfo;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.utils.ChildFirstClassLoader;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentState;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;

/**
 * Calls a RemoteStorageManager as Kafka does, on orders from a test: one JSON object a line, each
 * run in its own thread and answered with one line. Its arguments are a class path and a class name.
 */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final RemoteStorageManager plugin;
    private final Map<Integer, Thread> threads = new ConcurrentHashMap<>();
    private final Map<Integer, InputStream> streams = new ConcurrentHashMap<>();

    private Driver(RemoteStorageManager plugin) {
        this.plugin = plugin;
    }

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        ClassLoader loader = new ChildFirstClassLoader(args[0], Driver.class.getClassLoader());
        Thread.currentThread().setContextClassLoader(loader);
        Driver driver = new Driver((RemoteStorageManager) loader.loadClass(args[1]).getConstructor().newInstance());

        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = orders.readLine(); line != null; line = orders.readLine()) {
            JsonNode order = JSON.readTree(line);
            Thread thread = new Thread(() -> driver.answer(order), "call-" + order.get("id"));
            driver.threads.put(order.get("id").asInt(), thread);
            thread.start();
        }
        System.exit(0);
    }

    private void answer(JsonNode order) {
        ObjectNode reply = JSON.createObjectNode().put("id", order.get("id").asInt());
        try {
            execute(order, reply, new Fault(order.path("fault"), reply));
        } catch (Throwable t) {
            reply.put("thrown", t.getClass().getSimpleName()).put("message", String.valueOf(t.getMessage()));
            if (t instanceof Error) {
                t.printStackTrace();
            }
        }
        threads.remove(order.get("id").asInt());
        System.out.println(reply.put("interrupted", Thread.interrupted()));
    }

    private void execute(JsonNode order, ObjectNode reply, Fault fault) throws Exception {
        int id = order.get("id").asInt();
        JsonNode spec = order.path("segment");
        RemoteLogSegmentMetadata segment = spec.isObject() ? metadata(spec) : null;
        switch (order.get("op").asText()) {
            case "configure" -> {
                Map<String, Object> settings = new HashMap<>(Map.of("broker.id", 1));
                order.get("settings").properties().forEach(entry -> settings.put(entry.getKey(), entry.getValue().asText()));
                plugin.configure(settings);
            }
            case "copy" -> {
                LogSegmentData data = files(spec);
                Optional<CustomMetadata> custom = fault.during(() -> plugin.copyLogSegmentData(segment, data));
                custom.ifPresent(metadata -> reply.put("custom", metadata.value()));
            }
            case "fetch" -> {
                int start = order.path("start").asInt();
                int end = order.path("end").asInt();
                if (order.has("end")) {
                    streams.put(id, fault.during(() -> plugin.fetchLogSegment(segment, start, end)));
                } else {
                    streams.put(id, fault.during(() -> plugin.fetchLogSegment(segment, start)));
                }
            }
            case "index" -> {
                RemoteStorageManager.IndexType type = RemoteStorageManager.IndexType.valueOf(order.get("index").asText());
                streams.put(id, fault.during(() -> plugin.fetchIndex(segment, type)));
            }
            case "read" -> {
                InputStream stream = streams.get(order.get("target").asInt());
                read(stream, order.get("limit").asLong(), Path.of(order.get("path").asText()), fault);
            }
            case "consume" -> {
                Fetches fetches = new Fetches(plugin);
                for (JsonNode each : order.get("segments")) {
                    String original = order.path("compare").asBoolean() ? each.get("base").asText() + ".log" : null;
                    fetches.read(metadata(each), order.get("start").asInt(), order.get("limit").asLong(), original);
                }
            }
            case "closeStream" -> {
                InputStream stream = streams.remove(order.get("target").asInt());
                fault.during(() -> {
                    stream.close();
                    return null;
                });
            }
            case "delete" -> fault.during(() -> {
                plugin.deleteLogSegmentData(segment);
                return null;
            });
            case "close" -> fault.during(() -> {
                plugin.close();
                return null;
            });
            case "beans" -> describeBeans(new ObjectName(order.get("path").asText()), reply);
            case "interrupt" -> threads.forEach((other, thread) -> {
                if (other != id) {
                    thread.interrupt();
                }
            });
            default -> throw new IllegalArgumentException(order.toString());
        }
    }

    private static void describeBeans(ObjectName pattern, ObjectNode reply) throws Exception {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        for (ObjectName name : server.queryNames(pattern, null)) {
            ObjectNode bean = reply.withObjectProperty("beans").putObject(name.getCanonicalName());
            for (MBeanAttributeInfo attribute : server.getMBeanInfo(name).getAttributes()) {
                bean.put(attribute.getName(), String.valueOf(server.getAttribute(name, attribute.getName())));
            }
        }
    }

    /** Appends up to limit bytes to a file. Only the first read meets the fault. */
    private static void read(InputStream stream, long limit, Path path, Fault fault) throws Exception {
        byte[] buffer = new byte[(int) Math.min(limit, 256 << 10)];
        try (OutputStream out = Files.newOutputStream(path, StandardOpenOption.CREATE, StandardOpenOption.APPEND)) {
            long left = limit;
            int n = fault.during(() -> stream.read(buffer));
            while (n > 0) {
                out.write(buffer, 0, n);
                left -= n;
                n = stream.read(buffer, 0, (int) Math.min(left, buffer.length));
            }
        }
    }

    private static RemoteLogSegmentMetadata metadata(JsonNode spec) throws IOException {
        TopicIdPartition partition = new TopicIdPartition(Uuid.fromString(spec.get("topicId").asText()), spec.get("partition").asInt(),
            spec.get("topic").asText());
        long start = spec.get("startOffset").asLong();
        Optional<CustomMetadata> custom = Optional.empty();
        if (spec.hasNonNull("custom")) {
            custom = Optional.of(new CustomMetadata(spec.get("custom").binaryValue()));
        }

        RemoteLogSegmentId id = new RemoteLogSegmentId(partition, Uuid.fromString(spec.get("id").asText()));
        long maxTimestampMs = 1_700_000_000_000L;
        long eventTimestampMs = 1_700_000_001_000L;
        int brokerId = 1;
        Map<Integer, Long> leaderEpochs = Map.of(0, start);
        boolean txnIndexEmpty = !spec.get("transactions").asBoolean();
        return new RemoteLogSegmentMetadata(id, start, spec.get("endOffset").asLong(), maxTimestampMs, brokerId, eventTimestampMs,
            spec.get("size").asInt(), custom, RemoteLogSegmentState.COPY_SEGMENT_STARTED, leaderEpochs, txnIndexEmpty);
    }

    private static LogSegmentData files(JsonNode spec) throws IOException {
        String base = spec.get("base").asText();
        return new LogSegmentData(Path.of(base + ".log"), Path.of(base + ".index"), Path.of(base + ".timeindex"),
            spec.get("transactions").asBoolean() ? Optional.of(Path.of(base + ".txnindex")) : Optional.empty(),
            Path.of(base + ".snapshot"), ByteBuffer.wrap(Files.readAllBytes(Path.of(base + ".epochs"))));
    }
}
