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

/**
 * Tells the daemon's stall detector what only Kafka knows: which partitions this broker leads, where
 * they are on disk, and which topics are set to be copied. internal/tier/stall/doc.go explains the alarm.
 *
 * <p>Most of that comes from the broker's own MBeans. The topics' configs take an Admin client, which
 * exists only if {@code rsm.config.yarder.kafka.*} is set. The daemon's reply to each report names the
 * topics to describe for the next.
 */
final class StallReporter {
    private static final String CLIENT_PREFIX = "yarder.kafka.";
    /** At most this many topics are named in the log because the client may not describe them. */
    private static final int MAX_DENIED_TOPICS = 20;
    private static final long REPORT_TIMEOUT_MS = 30_000;
    private static final int DESCRIBE_TIMEOUT_MS = 10_000;

    private final Supervisor supervisor;
    private final Map<String, Object> clientConfig = new HashMap<>();
    private final Set<String> deniedTopics = new HashSet<>();
    private final Thread thread = Threads.persistent("yarder-lookout", this::run);
    private volatile boolean closed;

    // Only the reporter's thread uses the remaining fields.

    /** This is the time between reports. The daemon sets it in each reply. */
    private long intervalMs = 1000;
    /** The broker has led a partition at some time, so the daemon has been sent a report. */
    private boolean hasLed;
    /** This says, of each topic last described, whether it is set to be copied as soon as its segments close. */
    private Map<String, Boolean> copiesAtOnce = Map.of();
    /** This holds remote.storage.enable of each topic last described. */
    private Map<String, Boolean> enabled = Map.of();
    private Admin admin;
    /** This is the failure that was last logged, so that one that persists is logged once. */
    private String lastWarning;

    private StallReporter(Supervisor supervisor, Map<String, String> settings) {
        this.supervisor = supervisor;
        settings.forEach((key, value) -> {
            if (key.startsWith(CLIENT_PREFIX)) {
                clientConfig.put(key.substring(CLIENT_PREFIX.length()), value);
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
            LockSupport.parkNanos(intervalMs * 1_000_000);
            try {
                report();
                lastWarning = null;
            } catch (IOException e) {
                // The daemon did not answer, which is for the supervisor to report.
            } catch (InterruptedException e) {
                // Only close() interrupts this thread.
            } catch (JMException | ExecutionException | RuntimeException e) {
                // A new client reads its key stores again, and they may have been renewed.
                closeAdmin();
                if (!closed && !e.toString().equals(lastWarning)) {
                    lastWarning = e.toString();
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
            // Closing waits for the client's thread, which a pending interrupt would prevent.
            Thread.interrupted();
            open.close(Duration.ZERO);
        }
    }

    private void report() throws IOException, JMException, ExecutionException, InterruptedException {
        List<Map<String, Object>> leaders = leaders();
        // Reports go on when nothing is led any more: a copy may outlast its leadership, and its partition must then be forgotten.
        if (leaders.isEmpty() && !hasLed && !supervisor.hasCopied) {
            return;
        }

        Map<String, Object> report = Map.of(
            "logDirs", logDirs(),
            "copyErrors", byTopic("RemoteCopyErrorsPerSec", "Count"),
            "copyLag", byTopic("RemoteCopyLagSegments", "Value"),
            "enabled", enabled);
        String[] reply = send(Requests.watch(leaders, copiesAtOnce, report)).split(" ");

        // The reply is the interval, and then the topics to describe.
        hasLed = true;
        intervalMs = Long.parseLong(reply[0]);
        copiesAtOnce = new HashMap<>();
        enabled = new HashMap<>();
        if (reply.length > 1 && !clientConfig.isEmpty()) {
            describe(List.of(reply).subList(1, reply.length));
        }
    }

    private String send(Map<String, Object> request) throws IOException {
        WaitBudget budget = new WaitBudget(REPORT_TIMEOUT_MS);
        Connection connection = supervisor.connect(budget);
        try {
            connection.send(Json.line(request), budget);
            connection.nextFrame(budget);
            return Connection.textAt(connection.payload(budget), 0);
        } finally {
            connection.close();
        }
    }

    /** Returns the partitions that this broker leads and that can tier, each with its last stable offset. */
    private static List<Map<String, Object>> leaders() throws JMException {
        MBeanServer server = ManagementFactory.getPlatformMBeanServer();
        List<Map<String, Object>> leaders = new ArrayList<>();
        for (ObjectName name : server.queryNames(new ObjectName("kafka.cluster:type=Partition,name=ReplicasCount,*"), null)) {
            String topic = name.getKeyProperty("topic");
            String partition = name.getKeyProperty("partition");
            String tags = ",topic=" + topic + ",partition=" + partition;
            try {
                // A follower counts no replicas.
                boolean leads = gauge(server, name.toString()) > 0;
                // With too few replicas in sync, nothing new becomes stable.
                if (leads && gauge(server, "kafka.cluster:type=Partition,name=UnderMinIsr" + tags) == 0) {
                    long end = gauge(server, "kafka.log:type=Log,name=LogEndOffset" + tags);
                    long lag = gauge(server, "kafka.cluster:type=Partition,name=LastStableOffsetLag" + tags);
                    leaders.add(Map.of("topic", topic, "partition", Integer.valueOf(partition), "stable", end - lag));
                }
            } catch (InstanceNotFoundException e) {
                // The partition has just come or gone, and has only some of its MBeans.
            }
        }
        return leaders;
    }

    /** Returns the broker's log.dirs. The plugin is not given that setting, but Kafka has a gauge for each directory. */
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
        ObjectName pattern = new ObjectName("kafka.server:type=BrokerTopicMetrics,name=" + metric + ",topic=*");
        for (ObjectName name : server.queryNames(pattern, null)) {
            try {
                long value = ((Number) server.getAttribute(name, attribute)).longValue();
                if (value > 0) {
                    values.put(name.getKeyProperty("topic"), value);
                }
            } catch (InstanceNotFoundException e) {
                // The topic has just gone.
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
            admin = Admin.create(clientConfig);
        }
        List<ConfigResource> resources = topics.stream().map(topic -> new ConfigResource(ConfigResource.Type.TOPIC, topic)).toList();
        DescribeConfigsOptions options = new DescribeConfigsOptions().timeoutMs(DESCRIBE_TIMEOUT_MS);
        for (var entry : admin.describeConfigs(resources, options).values().entrySet()) {
            String topic = entry.getKey().name();
            try {
                Config config = entry.getValue().get();
                boolean tiers = isOrAbsent(config, "remote.storage.enable", "true");
                boolean undelayed = isOrAbsent(config, "remote.copy.lag.ms", "0") || isOrAbsent(config, "remote.copy.lag.bytes", "0");
                enabled.put(topic, tiers);
                copiesAtOnce.put(topic, tiers && undelayed && isOrAbsent(config, "remote.log.copy.disable", "false"));
            } catch (ExecutionException e) {
                if (e.getCause() instanceof TopicAuthorizationException) {
                    warnDenied(topic);
                } else if (!(e.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw e;
                }
            }
        }
    }

    /** The client may have rights to the tiered topics alone, so a denial is only a warning, and other topics are still described. */
    private void warnDenied(String topic) {
        if (deniedTopics.size() < MAX_DENIED_TOPICS && deniedTopics.add(topic)) {
            Log.PLUGIN.warn("rsm.config." + CLIENT_PREFIX + "* lacks DescribeConfigs on a topic; "
                + "if it tiers, it can be reported as behind but never as stalled topic=" + topic, null);
        }
    }

    /** Returns whether a config has this value. One that this version of Kafka lacks counts as having it. */
    private static boolean isOrAbsent(Config config, String name, String value) {
        ConfigEntry entry = config.get(name);
        return entry == null || value.equals(entry.value());
    }
}
