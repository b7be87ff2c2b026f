package protocol

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	requestDuration    *prometheus.HistogramVec
	requestErrors      *prometheus.CounterVec
	droppedConnections *prometheus.CounterVec
	throttledSeconds   *prometheus.CounterVec
	producedBytes      prometheus.Counter
	producedRecords    prometheus.Counter
	fetchedBytes       prometheus.Counter
	fetchesUnloaded    prometheus.Counter
	fetchesNotWaiting  prometheus.Counter
	shareDeliveries    prometheus.Counter
	shareGivenUp       prometheus.Counter
}

func newMetrics(s *Server) metrics {
	factory := promauto.With(s.Metrics)
	registerGauges(factory, s)
	s.Metrics.MustRegister(s.topics.traffic)

	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return metrics{
		requestDuration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "yarder_request_duration_seconds",
			Help:    "Time from a request's arrival to its answer, long polls included.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 4, 9),
		}, []string{"api"}),
		requestErrors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_request_errors_total",
			Help: "Error codes sent to clients.",
		}, []string{"api", "error"}),
		droppedConnections: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_connections_dropped_total",
			Help: "Connections that the broker closed.",
		}, []string{"reason"}),
		throttledSeconds: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_throttled_seconds_total",
			Help: "Time that clients were told to wait, because they were over a quota.",
		}, []string{"quota"}),
		shareDeliveries: counter("yarder_share_deliveries_total", "Records delivered to members of share groups, repeats included."),
		shareGivenUp:    counter("yarder_share_records_given_up_total", "Records that share groups passed over at their delivery limit."),
		producedBytes:   counter("yarder_produced_bytes_total", "Bytes of record batches appended."),
		producedRecords: counter("yarder_produced_records_total", "Records appended."),
		fetchedBytes:    counter("yarder_fetched_bytes_total", "Bytes of record batches sent to consumers."),
		fetchesUnloaded: counter("yarder_fetches_unloaded_total",
			"Times that a slow client's unsent records were dropped, to be read again."),
		fetchesNotWaiting: counter("yarder_fetches_not_waiting_total",
			"Fetches that were answered at once because too many were waiting."),
	}
}

// registerGauges registers the metrics that are read from the server at each scrape.
func registerGauges(factory promauto.Factory, s *Server) {
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_connections",
		Help: "Open client connections.",
	}, func() float64 { return float64(s.Connections()) })

	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_fetch_session_partitions",
		Help: "Partitions in all fetch sessions and share sessions.",
	}, func() float64 { return float64(s.sessionPartitions.Load()) })

	for label, budget := range s.memory.byLabel() {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "yarder_buffer_bytes",
			Help:        "Bytes of requests and answers in memory.",
			ConstLabels: prometheus.Labels{"buffer": label},
		}, func() float64 { return float64(budget.inUse()) })
	}

	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_group_metadata_bytes",
		Help: "Bytes of this broker's groups' members, subscriptions and assignments.",
	}, func() float64 { return float64(s.Groups.Bytes()) })
}
