package broker

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	requests                            *prometheus.HistogramVec
	errors, dropped                     *prometheus.CounterVec
	producedBytes, produced, fetchBytes prometheus.Counter
}

func newMetrics(b *Broker) metrics {
	with := promauto.With(b.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "yarder_connections", Help: "Open client connections."}, func() float64 { return float64(b.Connections()) })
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
	}
}
