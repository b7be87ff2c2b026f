// Package monitor is what both front doors show an operator: how the store is faring, and the HTTP listener.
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

// troubleMemory is how long a failed request counts when no other has followed it.
const troubleMemory = time.Minute

const keptFailures = 10

// A Store keeps count of a bucket's requests, and remembers whether they are failing.
type Store struct {
	requests        *prometheus.HistogramVec
	failures, bytes *prometheus.CounterVec

	mu sync.Mutex
	// A store may refuse writes and still serve reads.
	writes, reads trouble
	recent        []Failure
}

type trouble struct {
	err         error
	since, last time.Time
}

// NewStore registers its metrics.
func NewStore(registry prometheus.Registerer) *Store {
	with := promauto.With(registry)
	s := &Store{
		requests: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "yarder_store_request_duration_seconds", Help: "Time of each request to the store.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"op"}),
		failures: with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_store_request_errors_total", Help: "Requests to the store that failed."}, []string{"op", "class"}),
		bytes:    with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_store_bytes_total", Help: "Bytes sent to and asked of the store."}, []string{"op"}),
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "yarder_store_failing", Help: "Whether the store's last answer to a read or a write was a failure."},
		func() float64 { return Flag(s.LastError() != nil) })
	return s
}

// Flag returns a gauge's value for a condition.
func Flag(set bool) float64 { return map[bool]float64{true: 1}[set] }

// Withdrawn reports whether a request failed only because its sender gave it up.
func Withdrawn(ctx context.Context, o store.Outcome) bool {
	return o.Err != nil && errors.Is(context.Cause(ctx), context.Canceled)
}

// Observe is for store.Observed.
func (s *Store) Observe(ctx context.Context, o store.Outcome) {
	if Withdrawn(ctx, o) {
		return
	}
	s.requests.WithLabelValues(string(o.Op)).Observe(o.Took.Seconds())
	class := store.ClassOf(o.Err)
	if o.Err != nil {
		s.failures.WithLabelValues(string(o.Op), class.String()).Inc()
	} else if o.Bytes > 0 {
		s.bytes.WithLabelValues(string(o.Op)).Add(float64(o.Bytes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.Err != nil && class != store.NotFound && class != store.OutOfRange {
		failure := Failure{time.Now(), "a request to the store: " + string(o.Op), cmp.Or(context.Cause(ctx), o.Err).Error()}
		s.recent = slices.DeleteFunc(s.recent, func(f Failure) bool { return f.What == failure.What && f.Cause == failure.Cause })
		s.recent = append([]Failure{failure}, s.recent[:min(len(s.recent), keptFailures-1)]...)
	}
	var t *trouble
	switch o.Op {
	case store.OpPut, store.OpPart, store.OpCreate, store.OpComplete:
		t = &s.writes
	case store.OpGet, store.OpHead:
		t = &s.reads
	default:
		return
	}
	if o.Err == nil || class == store.NotFound || class == store.OutOfRange {
		*t = trouble{}
		return
	}
	if t.current() == nil {
		t.since = time.Now()
	}
	t.err, t.last = fmt.Errorf("%s: %w", o.Op, cmp.Or(context.Cause(ctx), o.Err)), time.Now()
}

func (t *trouble) current() error {
	if t.err == nil || time.Since(t.last) > troubleMemory {
		return nil
	}
	return fmt.Errorf("the store has been failing for %s: %w", time.Since(t.since).Round(time.Second), t.err)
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
