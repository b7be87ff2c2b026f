package protocol

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	requests                            *prometheus.HistogramVec
	errors, dropped                     *prometheus.CounterVec
	producedBytes, produced, fetchBytes prometheus.Counter
	unloaded, unwaited                  prometheus.Counter
}

func newMetrics(b *Server) metrics {
	with := promauto.With(b.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "yarder_connections", Help: "Open client connections."}, func() float64 { return float64(b.Connections()) })
	for name, budget := range b.memory.byName() {
		with.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "yarder_buffer_bytes", Help: "Bytes of requests and answers in memory.", ConstLabels: prometheus.Labels{"buffer": name},
		}, func() float64 { return float64(budget.inUse()) })
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_group_metadata_bytes", Help: "Bytes of this broker's groups' members, subscriptions and assignments.",
	}, func() float64 { return float64(b.Groups.Bytes()) })
	return metrics{
		requests: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "yarder_request_duration_seconds", Help: "Time from a request's arrival to its answer, long polls included.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
		}, []string{"api"}),
		errors:        with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_request_errors_total", Help: "Error codes sent to clients."}, []string{"api", "error"}),
		dropped:       with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_connections_dropped_total", Help: "Connections that the broker closed."}, []string{"reason"}),
		producedBytes: counter("yarder_produced_bytes_total", "Bytes of record batches appended."),
		produced:      counter("yarder_produced_records_total", "Records appended."),
		fetchBytes:    counter("yarder_fetched_bytes_total", "Bytes of record batches sent to consumers."),
		unloaded:      counter("yarder_fetches_unloaded_total", "Times that a slow client's unsent records were dropped, to be read again."),
		unwaited:      counter("yarder_fetches_not_waiting_total", "Fetches that were answered at once because too many were waiting."),
	}
}
