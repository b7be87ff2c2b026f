package catalog

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// latency times transactions as their callers see them: with the wait for a connection, and with any retries.
type latency struct {
	all                    *prometheus.HistogramVec
	reads, writes, appends prometheus.Observer
}

func newLatency() latency {
	all := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "yarder_catalog_transaction_duration_seconds",
		Help:    "Time of each transaction of the catalog, with its wait for a connection. Producers wait for those of the kind append.",
		Buckets: prometheus.ExponentialBuckets(0.0005, 2, 15),
	}, []string{"kind"})
	return latency{
		all:     all,
		reads:   all.WithLabelValues("read"),
		writes:  all.WithLabelValues("write"),
		appends: all.WithLabelValues("append"),
	}
}

func observeSince(observer prometheus.Observer, began time.Time) {
	observer.Observe(time.Since(began).Seconds())
}

// Metrics returns the catalog's metrics, for the caller to register.
func (c *Catalog) Metrics() prometheus.Collector { return c.latency.all }
