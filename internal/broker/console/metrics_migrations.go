package console

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/kafka/migration"
)

// otherTopics is the label of the topics beyond --metrics-max-topics. No topic can have this name.
const otherTopics = "(other)"

// collectMigrations gives the figures of the whole cluster, so that they outlast the broker that coordinates a migration.
// The figures of several brokers are therefore combined by max, and not by sum.
func (c *Console) collectMigrations(out metricSink, b *Broker) error {
	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()
	migrations, err := c.migrations(ctx, b)

	for _, m := range migrations {
		source := labelValue(m.Source)
		if len(m.Brokers) > 0 && !m.CheckedAt.IsZero() {
			silence := max(b.Catalog.Now().Sub(m.CheckedAt), 0)
			out.emit(prometheus.GaugeValue, "yarder_migration_source_silent_seconds", "Time since the source last answered.",
				silence.Seconds(), prometheus.Labels{"source": source})
		}
		out.emit(prometheus.GaugeValue, "yarder_migration_problems", "Problems of a migration and of its topics that need an operator.",
			float64(countProblems(m)), prometheus.Labels{"source": source})
		out.migratedTopics(source, m.Topics, b.Server.MetricsMaxTopics)
	}
	return err
}

func countProblems(m migration.Status) int {
	count := len(m.Problems)
	for _, t := range m.Topics {
		if hasProblem(t) {
			count++
		}
	}
	return count
}

// migratedTopics gives the most urgent topics series of their own, and combines the others.
func (out metricSink) migratedTopics(source string, topics []migration.TopicStatus, limit int) {
	topics = byUrgency(topics)
	limit = min(limit, len(topics))
	for i, t := range topics[:limit] {
		out.migratedSeries(source, t.Name, topics[i:i+1])
	}
	if others := topics[limit:]; len(others) > 0 {
		out.migratedSeries(source, otherTopics, others)
	}
}

// migratedSeries gives the figures of some topics together, under one label.
func (out metricSink) migratedSeries(source, label string, topics []migration.TopicStatus) {
	var lag, stray, adopted, secondsLeft int64
	hasEstimate := true
	states := map[migration.State]int64{}
	for _, t := range topics {
		lag += t.Lag
		stray += t.StrayOffsets
		adopted += t.AdoptedBytes
		states[t.State]++
		if t.SecondsLeft != nil {
			secondsLeft = max(secondsLeft, *t.SecondsLeft)
		} else if t.Lag > 0 {
			hasEstimate = false
		}
	}

	gauge := func(name, help string, value int64) {
		out.emit(prometheus.GaugeValue, name, help, float64(value), prometheus.Labels{"source": source, "topic": label})
	}
	gauge("yarder_migration_lag_offsets", "Offsets of the source that have yet to be copied.", lag)
	gauge("yarder_migration_stray_offsets", "Offsets that were written to the source after the cut-over, and are not here.", stray)
	gauge("yarder_migration_adopted_bytes", "Bytes that are served from the source's bucket.", adopted)
	if hasEstimate {
		gauge("yarder_migration_left_seconds", "Time to copy the lag at the recent pace. It is absent while the lag is not falling.", secondsLeft)
	}
	for state, count := range states {
		out.emit(prometheus.GaugeValue, "yarder_migration_state", "Topics in a state: adopting, following, finished or stopped.",
			float64(count), prometheus.Labels{"source": source, "topic": label, "state": string(state)})
	}
}
