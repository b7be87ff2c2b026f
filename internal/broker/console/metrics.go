package console

import (
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/monitor"
)

// A collector reads the broker's state at each scrape.
type collector struct{ console *Console }

// Describe declares nothing, since which metrics there are depends on that state.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	b := c.console.broker.Load()
	if b == nil {
		return
	}
	out := metricSink(metrics)
	s := c.console.status(b)

	out.gauge("yarder_cluster_brokers", "Brokers that are alive, as this one sees it.", float64(len(s.Brokers)))
	catalogFailing := b.Member.HeartbeatError() != nil || b.Catalog.Damage() != nil
	out.gauge("yarder_catalog_failing", "1 while PostgreSQL does not answer, or a SQLite catalog is damaged.",
		monitor.Flag(catalogFailing))

	if err := b.collectLag(out); err != nil && !catalogFailing {
		c.console.log.Warn("cannot read consumer lag for the metrics", "cause", err)
	}
	if !catalogFailing {
		if err := c.console.collectMigrations(out, b); err != nil {
			c.console.log.Warn("cannot read the migrations for the metrics", "cause", err)
		}
	}
	b.Logs.collect(out, s)
}

// collectLag covers only the groups that this broker coordinates, so that the figures of a cluster's brokers add up.
func (b *Broker) collectLag(out metricSink) error {
	type series struct{ group, topic string }

	lags, err := b.lags()
	totals := map[series]int64{}
	for _, l := range lags {
		if coordinates, _ := b.Member.Coordinates(l.Group); coordinates {
			totals[series{group: labelValue(l.Group), topic: l.Topic}] += l.offsets
		}
	}
	for key, offsets := range totals {
		out.emit(prometheus.GaugeValue, "yarder_consumer_group_lag",
			"Offsets of a topic past those that a group has committed.", float64(offsets),
			prometheus.Labels{"group": key.group, "topic": key.topic})
	}
	return err
}

// labelValue quotes a group's name if it is not UTF-8, which Prometheus requires of a label.
func labelValue(group string) string {
	if utf8.ValidString(group) {
		return group
	}
	return strconv.Quote(group)
}

// A metricSink takes the metrics of one scrape.
type metricSink chan<- prometheus.Metric

func (out metricSink) emit(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
}

func (out metricSink) gauge(name, help string, value float64) {
	out.emit(prometheus.GaugeValue, name, help, value, nil)
}
