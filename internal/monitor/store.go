// Package monitor is what the broker and the plugin's daemon both show an operator: the metrics and the health of
// their requests to the store, and the HTTP listener with the status page, /metrics, /healthz, /readyz and /status.
//
// It only observes, and never sends a request to the store itself.
package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// outageMemory is how long a failed request counts as an outage when no other request has followed it.
	outageMemory = time.Minute
	// keptFailures is how many distinct failures the status page lists.
	keptFailures = 10
)

// A Store keeps count of a bucket's requests, and remembers whether they are failing.
type Store struct {
	// Bill is what the requests have cost.
	Bill Bill

	requests *prometheus.HistogramVec
	failures *prometheus.CounterVec
	bytes    *prometheus.CounterVec

	mu sync.Mutex // guards the fields below
	// Writes and reads are followed apart, because a store may refuse writes and still serve reads.
	writes outage
	reads  outage
	recent []Failure // the newest first
}

// NewStore returns a Store, and registers its metrics.
func NewStore(registry prometheus.Registerer) *Store {
	factory := promauto.With(registry)
	s := &Store{
		requests: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "yarder_store_request_duration_seconds",
			Help:    "Time of each request to the store.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"op"}),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_store_request_errors_total",
			Help: "Requests to the store that failed.",
		}, []string{"op", "class"}),
		bytes: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "yarder_store_bytes_total",
			Help: "Bytes sent to and asked of the store.",
		}, []string{"op"}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "yarder_store_failing",
		Help: "Whether the store's last answer to a read or a write was a failure.",
	}, func() float64 { return Flag(s.LastError() != nil) })
	registry.MustRegister(&s.Bill)
	return s
}

// Flag returns a gauge's value for a condition: 1 if it holds, and otherwise 0.
func Flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// Withdrawn reports whether a request failed only because its sender cancelled it.
func Withdrawn(ctx context.Context, outcome store.Outcome) bool {
	return outcome.Err != nil && errors.Is(context.Cause(ctx), context.Canceled)
}

// Observe records how one request ended. It is the function to give to store.Observed.
func (s *Store) Observe(ctx context.Context, outcome store.Outcome) {
	s.Bill.add(ctx, outcome)
	if Withdrawn(ctx, outcome) {
		return
	}
	s.count(outcome)

	s.mu.Lock()
	defer s.mu.Unlock()
	outage := s.outageOf(outcome.Op)
	if !isStoreFailure(outcome.Err) {
		if outage != nil {
			outage.end()
		}
		return
	}

	// If a time limit cut the request off, the context's cause says more than the error does.
	cause := cmp.Or(context.Cause(ctx), outcome.Err)
	s.remember(Failure{At: time.Now(), What: "a request to the store: " + string(outcome.Op), Cause: cause.Error()})
	if outage != nil {
		outage.extend(fmt.Errorf("%s: %w", outcome.Op, cause))
	}
}

// isStoreFailure is false for success, and for the correct answers that an object or a range does not exist.
func isStoreFailure(err error) bool {
	class := store.ClassOf(err)
	return err != nil && class != store.NotFound && class != store.OutOfRange
}

// count adds a request to the metrics.
func (s *Store) count(outcome store.Outcome) {
	op := string(outcome.Op)
	s.requests.WithLabelValues(op).Observe(outcome.Took.Seconds())
	switch {
	case outcome.Err != nil:
		s.failures.WithLabelValues(op, store.ClassOf(outcome.Err).String()).Inc()
	case outcome.Bytes > 0:
		s.bytes.WithLabelValues(op).Add(float64(outcome.Bytes))
	}
}

// remember puts a failure first among the recent ones, in place of an equal one. The caller holds the lock.
func (s *Store) remember(failure Failure) {
	others := slices.DeleteFunc(s.recent, func(other Failure) bool {
		return other.What == failure.What && other.Cause == failure.Cause
	})
	others = others[:min(len(others), keptFailures-1)]
	s.recent = append([]Failure{failure}, others...)
}

// outageOf returns the outage that a kind of request bears on, or nil if it is neither a write nor a read.
func (s *Store) outageOf(op store.Op) *outage {
	switch op {
	case store.OpPut, store.OpPart, store.OpCreate, store.OpComplete:
		return &s.writes
	case store.OpGet, store.OpHead:
		return &s.reads
	default:
		return nil
	}
}

// An outage is an unbroken run of failed requests. Its zero value means that the last request succeeded.
type outage struct {
	since       time.Time
	lastErr     error
	lastFailure time.Time
}

func (o *outage) end() { *o = outage{} }

// extend adds a failure to the outage, or begins one.
func (o *outage) extend(err error) {
	if o.current() == nil {
		o.since = time.Now()
	}
	o.lastErr = err
	o.lastFailure = time.Now()
}

// current describes the outage, or returns nil if there is none.
func (o *outage) current() error {
	if o.lastErr == nil || time.Since(o.lastFailure) > outageMemory {
		return nil
	}
	return fmt.Errorf("the store has been failing for %s: %w", time.Since(o.since).Round(time.Second), o.lastErr)
}

// LastError returns nil unless the store's last answer to a write or to a read was a failure.
func (s *Store) LastError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.writes.current(), s.reads.current())
}

// Failures returns the last few requests that failed in different ways, the newest first.
func (s *Store) Failures() []Failure {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.recent)
}
