package tables

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// tableMetrics are the figures of one table. Only the broker that writes the table reports them.
type tableMetrics struct {
	topic                     string
	lag, behindSince          atomic.Int64
	rows, deadLetters, missed atomic.Int64
	failures, upkeepFailures  atomic.Int64
}

func (m *tableMetrics) setProgress(p catalog.TableProgress) { m.behindSince.Store(p.BehindSince) }

func (m *tableMetrics) secondsBehind() float64 {
	since := m.behindSince.Load()
	if since == 0 {
		return 0
	}
	return max(time.Since(time.UnixMilli(since)), 0).Seconds()
}

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"topic"}, nil)
}

var (
	lagDesc         = describe("yarder_table_lag_offsets", "Stable offsets that the table lacked when its writer last looked.")
	behindDesc      = describe("yarder_table_behind_seconds", "For how long the table's writer has failed to catch up.")
	rowsDesc        = describe("yarder_table_rows_total", "Records that became rows, or changes of rows.")
	deadLettersDesc = describe("yarder_table_dead_letters_total", "Records that went to the dead-letter table.")
	missedDesc      = describe("yarder_table_missed_offsets_total", "Offsets that were deleted from the topic before the table had them.")
	failuresDesc    = describe("yarder_table_failures_total", "Failed tries at writing the table.")
	upkeepDesc      = describe("yarder_table_upkeep_failures_total", "Failed tries at merging, expiring or deleting the table's files.")
)

// metrics reports the tables that have a writer on this broker.
type metrics struct {
	mu      sync.Mutex
	byTopic map[string]*tableMetrics
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	m := &metrics{byTopic: map[string]*tableMetrics{}}
	registerer.MustRegister(m)
	return m
}

func (m *metrics) add(topic string) *tableMetrics {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byTopic[topic] = &tableMetrics{topic: topic}
	return m.byTopic[topic]
}

// remove leaves the figures of a later topic with the same name.
func (m *metrics) remove(table *tableMetrics) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byTopic[table.topic] == table {
		delete(m.byTopic, table.topic)
	}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagDesc, behindDesc, rowsDesc, deadLettersDesc, missedDesc, failuresDesc, upkeepDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, table := range m.byTopic {
		count := func(desc *prometheus.Desc, value *atomic.Int64) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value.Load()), topic)
		}
		out <- prometheus.MustNewConstMetric(lagDesc, prometheus.GaugeValue, float64(table.lag.Load()), topic)
		out <- prometheus.MustNewConstMetric(behindDesc, prometheus.GaugeValue, table.secondsBehind(), topic)
		count(rowsDesc, &table.rows)
		count(deadLettersDesc, &table.deadLetters)
		count(missedDesc, &table.missed)
		count(failuresDesc, &table.failures)
		count(upkeepDesc, &table.upkeepFailures)
	}
}
