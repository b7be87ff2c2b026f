package io.yarder.kafka;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.metrics.JmxReporter;
import org.apache.kafka.common.metrics.KafkaMetricsContext;
import org.apache.kafka.common.metrics.MetricConfig;
import org.apache.kafka.common.metrics.Metrics;
import org.apache.kafka.common.metrics.Sensor;
import org.apache.kafka.common.metrics.stats.Avg;
import org.apache.kafka.common.metrics.stats.CumulativeSum;
import org.apache.kafka.common.metrics.stats.Max;
import org.apache.kafka.common.metrics.stats.Rate;

/**
 * The MBeans that dashboards for Aiven's plugin read. They are fed with the events that each ping
 * brings from the daemon; internal/tier/jmx.go describes those. This happens on the supervisor's thread,
 * so it costs Kafka's calls nothing, and the values outlast any one daemon.
 */
final class JmxMetrics {
    private static final String DOMAIN = "aiven.kafka.server.tieredstorage";

    // These are the positions of an event's fields.
    private static final int GROUP = 0;
    private static final int KIND = 1;
    private static final int NAME = 2;
    private static final int VALUE = 3;
    private static final int FIRST_TAG = 4;

    private final Map<String, String> settings;
    private final Map<String, Metrics> byGroup = new HashMap<>();

    /** The settings are not checked here, since the daemon has done so before any event comes. */
    JmxMetrics(Map<String, String> settings) {
        this.settings = settings;
    }

    synchronized void record(String events) {
        for (String line : events.split("\n")) {
            String[] fields = line.split("\t");
            if (fields.length <= VALUE) {
                continue;
            }
            Sensor sensor = sensor(fields);
            // A negative value only creates the sensor.
            long value = Long.parseLong(fields[VALUE]);
            if (value >= 0) {
                sensor.record(value);
            }
        }
    }

    /** Returns an event's sensor, which is created at first use. */
    private Sensor sensor(String[] fields) {
        String group = fields[GROUP];
        String name = fields[NAME];
        Map<String, String> tags = new LinkedHashMap<>();
        for (int i = FIRST_TAG; i < fields.length; i++) {
            String[] tag = fields[i].split("=", 2);
            tags.put(tag[0], tag[tag.length - 1]);
        }

        Metrics metrics = byGroup.computeIfAbsent(group, this::newMetrics);
        Sensor sensor = metrics.getSensor(name + tags);
        if (sensor != null) {
            return sensor;
        }

        sensor = metrics.sensor(name + tags);
        if (fields[KIND].equals("time")) {
            sensor.add(new MetricName(name + "-avg", group, "", tags), new Avg());
            sensor.add(new MetricName(name + "-max", group, "", tags), new Max());
        } else {
            sensor.add(new MetricName(name + "-rate", group, "", tags), new Rate());
            sensor.add(new MetricName(name + "-total", group, "", tags), new CumulativeSum());
        }
        return sensor;
    }

    private Metrics newMetrics(String group) {
        int samples = Integer.parseInt(settings.getOrDefault("metrics.num.samples", "2").trim());
        long windowMs = Long.parseLong(settings.getOrDefault("metrics.sample.window.ms", "30000").trim());
        Metrics metrics = new Metrics(new MetricConfig().samples(samples).timeWindow(windowMs, TimeUnit.MILLISECONDS));

        JmxReporter reporter = new JmxReporter();
        reporter.contextChange(new KafkaMetricsContext(group.startsWith("s3-") ? DOMAIN + ".s3" : DOMAIN));
        metrics.addReporter(reporter);
        return metrics;
    }

    synchronized void close() {
        byGroup.values().forEach(Metrics::close);
        byGroup.clear();
    }
}
