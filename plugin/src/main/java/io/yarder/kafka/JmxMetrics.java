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
 * The MBeans that dashboards for Aiven's plugin read. They are fed from the events that the daemon's
 * jmx.go describes, on the supervisor's thread, so they cost a call nothing and outlast any one daemon.
 */
final class JmxMetrics {
    private static final String DOMAIN = "aiven.kafka.server.tieredstorage";

    private final Map<String, String> settings;
    private final Map<String, Metrics> byGroup = new HashMap<>();

    /** The daemon checks the settings before any event comes. */
    JmxMetrics(Map<String, String> settings) {
        this.settings = settings;
    }

    synchronized void record(String events) {
        for (String line : events.split("\n")) {
            String[] fields = line.split("\t");
            if (fields.length >= 4) {
                Sensor sensor = sensor(fields);
                long value = Long.parseLong(fields[3]);
                if (value >= 0) {
                    sensor.record(value);
                }
            }
        }
    }

    private Sensor sensor(String[] fields) {
        String group = fields[0];
        String name = fields[2];
        Map<String, String> tags = new LinkedHashMap<>();
        for (int i = 4; i < fields.length; i++) {
            String[] tag = fields[i].split("=", 2);
            tags.put(tag[0], tag[tag.length - 1]);
        }
        Metrics metrics = byGroup.computeIfAbsent(group, this::newMetrics);
        Sensor sensor = metrics.getSensor(name + tags);
        if (sensor == null) {
            boolean time = fields[1].equals("time");
            sensor = metrics.sensor(name + tags);
            sensor.add(new MetricName(name + (time ? "-avg" : "-rate"), group, "", tags), time ? new Avg() : new Rate());
            sensor.add(new MetricName(name + (time ? "-max" : "-total"), group, "", tags), time ? new Max() : new CumulativeSum());
        }
        return sensor;
    }

    private Metrics newMetrics(String group) {
        Metrics metrics = new Metrics(new MetricConfig()
            .samples(Integer.parseInt(settings.getOrDefault("metrics.num.samples", "2").trim()))
            .timeWindow(Long.parseLong(settings.getOrDefault("metrics.sample.window.ms", "30000").trim()), TimeUnit.MILLISECONDS));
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
