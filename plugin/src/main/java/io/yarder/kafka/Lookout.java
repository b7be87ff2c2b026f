package io.yarder.kafka;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.locks.LockSupport;
import javax.management.InstanceNotFoundException;
import javax.management.JMException;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeConfigsOptions;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** Tells the daemon's stall watch what only Kafka knows: which partitions it leads, and which topics it is meant to copy. */
final class Lookout {
    private static final String CLIENT_PREFIX = "yarder.kafka.";

    private final Supervisor supervisor;
    private final Map<String, Object> client = new HashMap<>();
    private final Thread thread = Threads.persistent("yarder-lookout", this::run);
    private volatile boolean closed;

    private long pauseMs = 1000;
    private boolean led;
    private Map<String, Boolean> meant = Map.of();
    private String trouble;

    private Lookout(Supervisor supervisor, Map<String, String> settings) {
        this.supervisor = supervisor;
        settings.forEach((key, value) -> {
            if (key.startsWith(CLIENT_PREFIX)) {
                client.put(key.substring(CLIENT_PREFIX.length()), value);
            }
        });
    }

    static Lookout start(Supervisor supervisor, Map<String, String> settings) {
        Lookout lookout = new Lookout(supervisor, settings);
        lookout.thread.start();
        return lookout;
    }

    void close() {
        closed = true;
        thread.interrupt();
    }

    private void run() throws InterruptedException {
        while (!closed) {
            LockSupport.parkNanos(pauseMs * 1_000_000);
            try {
                look();
                trouble = null;
            } catch (IOException e) {
                // The supervisor reports on the daemon.
            } catch (JMException | ExecutionException | RuntimeException e) {
                if (!closed && !e.toString().equals(trouble)) {
                    trouble = e.toString();
                    Log.PLUGIN.warn("cannot ask Kafka whether tiering has stalled; check rsm.config." + CLIENT_PREFIX + "*", e);
                }
            }
        }
    }

    private void look() throws IOException, JMException, ExecutionException, InterruptedException {
        List<Map<String, Object>> leaders = leaders();
        if (leaders.isEmpty() && !led) {
            return;
        }
        Patience patience = new Patience(30_000);
        Connection connection = supervisor.connect(patience);
        String[] reply;
        try {
            connection.send(Json.line(Map.of("op", "watch", "leaders", leaders, "meant", meant)), patience);
            connection.nextFrame(patience);
            reply = Connection.textAt(connection.payload(patience), 0).split(" ");
        } finally {
            connection.close();
        }
        led = !leaders.isEmpty();
        pauseMs = Long.parseLong(reply[0]);
        meant = Map.of();
        if (reply.length > 1 && !client.isEmpty()) {
            meant = describe(List.of(reply).subList(1, reply.length));
        }
    }

    private static List<Map<String, Object>> leaders() throws JMException {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        List<Map<String, Object>> leaders = new ArrayList<>();
        for (ObjectName name : server.queryNames(new ObjectName("kafka.cluster:type=Partition,name=ReplicasCount,*"), null)) {
            String topic = name.getKeyProperty("topic");
            String partition = name.getKeyProperty("partition");
            String tags = ",topic=" + topic + ",partition=" + partition;
            try {
                // A follower counts no replicas. With too few in sync, nothing new becomes stable.
                if (gauge(server, name.toString()) > 0 && gauge(server, "kafka.cluster:type=Partition,name=UnderMinIsr" + tags) == 0) {
                    long end = gauge(server, "kafka.log:type=Log,name=LogEndOffset" + tags);
                    long lag = gauge(server, "kafka.cluster:type=Partition,name=LastStableOffsetLag" + tags);
                    leaders.add(Map.of("topic", topic, "partition", Integer.valueOf(partition), "stable", end - lag));
                }
            } catch (InstanceNotFoundException e) {
                // It has just come or gone.
            }
        }
        return leaders;
    }

    private static long gauge(MBeanServer server, String name) throws JMException {
        return ((Number) server.getAttribute(new ObjectName(name), "Value")).longValue();
    }

    /** Returns whether each topic is set to be copied as soon as its segments close. */
    private Map<String, Boolean> describe(List<String> topics) throws ExecutionException, InterruptedException {
        Map<String, Boolean> answers = new HashMap<>();
        List<ConfigResource> resources = topics.stream().map(topic -> new ConfigResource(ConfigResource.Type.TOPIC, topic)).toList();
        try (Admin admin = Admin.create(client)) {
            for (var entry : admin.describeConfigs(resources, new DescribeConfigsOptions().timeoutMs(10_000)).values().entrySet()) {
                try {
                    Config config = entry.getValue().get();
                    answers.put(entry.getKey().name(), is(config, "remote.storage.enable", "true") && is(config, "remote.log.copy.disable", "false")
                        && (is(config, "remote.copy.lag.ms", "0") || is(config, "remote.copy.lag.bytes", "0")));
                } catch (ExecutionException e) {
                    if (!(e.getCause() instanceof UnknownTopicOrPartitionException)) {
                        throw e;
                    }
                }
            }
        }
        return answers;
    }

    /** A setting that this Kafka does not have passes. */
    private static boolean is(Config config, String name, String value) {
        ConfigEntry entry = config.get(name);
        return entry == null || value.equals(entry.value());
    }
}
