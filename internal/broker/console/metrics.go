package broker

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/monitor"
)

// A collector reads the broker's state at each scrape.
type collector struct{ *node }

// Describe declares nothing, since which metrics there are depends on that state.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	gauge := func(name, help string, value float64) { emit(prometheus.GaugeValue, name, help, value, nil) }
	s := c.status()
	if s.Cluster == "" {
		return
	}
	gauge("yarder_cluster_brokers", "Brokers that are alive, as this one sees it.", float64(len(s.Brokers)))
	failing := c.member.HeartbeatError() != nil || c.catalog.Damage() != nil
	gauge("yarder_catalog_failing", "1 while PostgreSQL does not answer, or a SQLite catalog is damaged.", monitor.Flag(failing))
	lags, err := c.lags()
	if err != nil && !failing {
		c.log.Warn("cannot read consumer lag for the metrics", "cause", err)
	}
	byTopic := map[[2]string]int64{}
	for _, l := range lags {
		if held, _ := c.member.Coordinates(l.Group); !held { // so that the brokers' figures add up
			continue
		} else if !utf8.ValidString(l.Group) {
			l.Group = strconv.Quote(l.Group)
		}
		byTopic[[2]string{l.Group, l.Topic}] += l.offsets
	}
	for key, offsets := range byTopic {
		emit(prometheus.GaugeValue, "yarder_consumer_group_lag", "Offsets of a topic past those that a group has committed.", float64(offsets),
			prometheus.Labels{"group": key[0], "topic": key[1]})
	}
	if s.Attached != nil {
		gauge("yarder_attached_listing_timestamp_seconds", "When the attached bucket was last listed to its end.", float64(s.Attached.Listed.Unix()))
		return
	}
	gauge("yarder_wal_backlog_bytes", "Bytes on the disk WAL that are not in the bucket yet.", float64(s.WAL.Bytes))
	gauge("yarder_wal_max_bytes", "The backlog at which producers are refused.", float64(s.WAL.MaxBytes))
	gauge("yarder_wal_backlog_age_seconds", "Age of the oldest WAL file that is not in the bucket yet.", monitor.Flag(s.WAL.Files > 0)*time.Since(s.WAL.Oldest).Seconds())
	for name, job := range s.Jobs {
		labels := prometheus.Labels{"task": name}
		emit(prometheus.CounterValue, "yarder_janitor_failures_total", "Runs of a background job that failed.", float64(job.Failures), labels)
		emit(prometheus.GaugeValue, "yarder_janitor_last_success_timestamp_seconds", "When a background job last ran to its end.", float64(job.LastSuccess.Unix()), labels)
	}
}
