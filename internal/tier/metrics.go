package tier

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/yarder-project/yarder/internal/monitor"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxRecentCalls is how many outcomes /status shows.
const maxRecentCalls = 50

// A callOutcome says how a call ended, as /status shows it.
type callOutcome struct {
	At        time.Time `json:"at"`
	Op        string    `json:"op"`
	Partition string    `json:"partition"`
	Segment   string    `json:"segment"`
	Millis    int64     `json:"millis"`
	Error     string    `json:"error,omitempty"`
}

// metrics is all that the daemon records of its calls and its requests to the store, for Prometheus, JMX and /status.
type metrics struct {
	registry *prometheus.Registry
	store    *monitor.Store
	calls    *prometheus.HistogramVec
	jmx      jmxEvents

	mu sync.Mutex
	// recent holds the latest copies, deletes and failed reads, the oldest first.
	recent []callOutcome
}

// setUpMetrics registers the metrics, and wraps the daemon's bucket so that its requests are counted.
func (d *daemon) setUpMetrics() {
	m := &d.metrics
	m.registry = prometheus.NewRegistry()
	m.jmx.detailed = d.settings.PartitionMetrics
	m.store = monitor.NewStore(m.registry)
	m.calls = promauto.With(m.registry).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "yarder_tier_call_duration_seconds",
		Help:    "Time of each call of Kafka's, by its verdict.",
		Buckets: prometheus.ExponentialBuckets(0.004, 4, 10),
	}, []string{"op", "outcome"})

	// The failures start at zero, so that Prometheus sees the first one as an increase.
	for _, op := range []string{opCopy, opFetch, opIndex, opDelete} {
		m.calls.WithLabelValues(op, "failure")
	}

	d.bucket = store.Observed(d.bucket, m.store.Observe)
	if d.settings.S3 != nil {
		m.jmx.declareS3()
		d.bucket = store.Observed(d.bucket, m.jmx.observeS3)
	}
}

// recordOutcome counts a call that has ended.
func (c *call) recordOutcome(took time.Duration, err error) {
	if c.isRoutine(err) {
		err = nil
	}

	label := "success"
	if err != nil {
		label = "failure"
	}
	c.metrics.calls.WithLabelValues(c.Op, label).Observe(took.Seconds())
	c.metrics.jmx.callEnded(c.request, took, err)

	// Successful reads are so many that they would push everything else out of the list.
	if c.isRead() && err == nil {
		return
	}
	outcome := callOutcome{
		At:        time.Now(),
		Op:        c.Op,
		Partition: c.partitionName(),
		Segment:   c.Segment.ID,
		Millis:    took.Milliseconds(),
	}
	if err != nil {
		outcome.Error = c.redact(err.Error())
	}
	c.metrics.addRecent(outcome)
}

// isRoutine reports whether err is no failure: Kafka closes most streams early, and asks for indexes that do not exist.
func (c *call) isRoutine(err error) bool {
	closedEarly := c.isRead() && errors.Is(err, errCallerLeft)
	return closedEarly || errors.Is(err, segment.ErrNoIndex)
}

func (m *metrics) addRecent(outcome callOutcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recent = append(m.recent, outcome)
	if len(m.recent) > maxRecentCalls {
		m.recent = m.recent[1:]
	}
}

// recentCalls returns the newest first. The result is never nil, so that it is a list in JSON.
func (m *metrics) recentCalls() []callOutcome {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcomes := append([]callOutcome{}, m.recent...)
	slices.Reverse(outcomes)
	return outcomes
}
