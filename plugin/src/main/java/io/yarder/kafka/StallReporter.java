package io.yarder.kafka;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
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
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;

/** Tells the daemon's stall watch what only Kafka knows: which partitions it leads, where they are, and which it is meant to copy. */
final class StallReporter {
    private static final String CLIENT_PREFIX = "yarder.kafka.";
    /** How many topics are named in the log because they may not be described. */
    private static final int MAX_REFUSALS = 20;

    private final Supervisor supervisor;
    private final Map<String, Object> client = new HashMap<>();
    private final Set<String> refused = new HashSet<>();
    private final Thread thread = Threads.persistent("yarder-lookout", this::run);
    private volatile boolean closed;

    private long pauseMs = 1000;
    private boolean led;
    private Map<String, Boolean> meant = Map.of();
    private Map<String, Boolean> enabled = Map.of();
    private Admin admin;
    private String trouble;

    private StallReporter(Supervisor supervisor, Map<String, String> settings) {
        this.supervisor = supervisor;
        settings.forEach((key, value) -> {
            if (key.startsWith(CLIENT_PREFIX)) {
                client.put(key.substring(CLIENT_PREFIX.length()), value);
            }
        });
    }

    static StallReporter start(Supervisor supervisor, Map<String, String> settings) {
        StallReporter stallReporter = new StallReporter(supervisor, settings);
        stallReporter.thread.start();
        return stallReporter;
    }

    void close() {
        closed = true;
        thread.interrupt();
    }

    private void run() {
        while (!closed) {
            LockSupport.parkNanos(pauseMs * 1_000_000);
            try {
                look();
                trouble = null;
            } catch (IOException e) {
                // The supervisor reports on the daemon.
            } catch (InterruptedException e) {
                // Only close() interrupts this thread.
            } catch (JMException | ExecutionException | RuntimeException e) {
                closeAdmin(); // The next one reads its key stores anew.
                if (!closed && !e.toString().equals(trouble)) {
                    trouble = e.toString();
                    Log.PLUGIN.warn("cannot ask Kafka whether tiering has stalled; check rsm.config." + CLIENT_PREFIX + "*", e);
                }
            }
        }
        closeAdmin();
    }

    private void closeAdmin() {
        Admin open = admin;
        admin = null;
        if (open != null) {
            Thread.interrupted(); // Closing waits for the client's thread.
            open.close(Duration.ZERO);
        }
    }

    private void look() throws IOException, JMException, ExecutionException, InterruptedException {
        List<Map<String, Object>> leaders = leaders();
        if (leaders.isEmpty() && !led) {
            return;
        }
        Map<String, Object> report = Map.of(
            "logDirs", logDirs(),
            "copyErrors", byTopic("RemoteCopyErrorsPerSec", "Count"),
            "copyLag", byTopic("RemoteCopyLagSegments", "Value"),
            "enabled", enabled);
        WaitBudget budget = new WaitBudget(30_000);
        Connection connection = supervisor.connect(budget);
        String[] reply;
        try {
            connection.send(Json.line(Map.of("op", "watch", "leaders", leaders, "meant", meant, "report", report)), budget);
            connection.nextFrame(budget);
            reply = Connection.textAt(connection.payload(budget), 0).split(" ");
        } finally {
            connection.close();
        }
        // The calls go on when nothing is led any more: a copy may outlast its leadership, and its partition must then be forgotten.
        led = true;
        pauseMs = Long.parseLong(reply[0]);
        meant = new HashMap<>();
        enabled = new HashMap<>();
        if (reply.length > 1 && !client.isEmpty()) {
            describe(List.of(reply).subList(1, reply.length));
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

    /** The plugin is not given log.dirs, but Kafka has a gauge for each. */
    private static List<String> logDirs() throws JMException {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        List<String> dirs = new ArrayList<>();
        for (ObjectName name : server.queryNames(new ObjectName("kafka.log:type=LogManager,name=LogDirectoryOffline,*"), null)) {
            String dir = name.getKeyProperty("logDirectory");
            if (dir != null) {
                dirs.add(dir.startsWith("\"") ? ObjectName.unquote(dir) : dir);
            }
        }
        return dirs;
    }

    /** Returns one of Kafka's metrics for each topic where it is above zero. */
    private static Map<String, Long> byTopic(String metric, String attribute) throws JMException {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        Map<String, Long> values = new HashMap<>();
        for (ObjectName name : server.queryNames(new ObjectName("kafka.server:type=BrokerTopicMetrics,name=" + metric + ",topic=*"), null)) {
            try {
                long value = ((Number) server.getAttribute(name, attribute)).longValue();
                if (value > 0) {
                    values.put(name.getKeyProperty("topic"), value);
                }
            } catch (InstanceNotFoundException e) {
                // It has just gone.
            }
        }
        return values;
    }

    private static long gauge(MBeanServer server, String name) throws JMException {
        return ((Number) server.getAttribute(new ObjectName(name), "Value")).longValue();
    }

    /** Learns whether each topic tiers, and whether it is set to be copied as soon as its segments close. */
    private void describe(List<String> topics) throws ExecutionException, InterruptedException {
        if (admin == null) {
            admin = Admin.create(client);
        }
        List<ConfigResource> resources = topics.stream().map(topic -> new ConfigResource(ConfigResource.Type.TOPIC, topic)).toList();
        for (var entry : admin.describeConfigs(resources, new DescribeConfigsOptions().timeoutMs(10_000)).values().entrySet()) {
            String topic = entry.getKey().name();
            try {
                Config config = entry.getValue().get();
                boolean tiers = is(config, "remote.storage.enable", "true");
                boolean undelayed = is(config, "remote.copy.lag.ms", "0") || is(config, "remote.copy.lag.bytes", "0");
                enabled.put(topic, tiers);
                meant.put(topic, tiers && undelayed && is(config, "remote.log.copy.disable", "false"));
            } catch (ExecutionException e) {
                if (e.getCause() instanceof TopicAuthorizationException) {
                    noteRefusal(topic);
                } else if (!(e.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw e;
                }
            }
        }
    }

    /** The client may have been given rights to the tiered topics alone, so a refusal keeps no other topic from being described. */
    private void noteRefusal(String topic) {
        if (refused.size() < MAX_REFUSALS && refused.add(topic)) {
            Log.PLUGIN.warn("rsm.config." + CLIENT_PREFIX + "* lacks DescribeConfigs on a topic; "
                + "if it tiers, it can be reported as behind but never as stalled topic=" + topic, null);
        }
    }

    /** A setting that this Kafka does not have passes. */
    private static boolean is(Config config, String name, String value) {
        ConfigEntry entry = config.get(name);
        return entry == null || value.equals(entry.value());
    }
}
