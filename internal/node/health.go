package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/yarder-project/yarder/internal/store"
)

const (
	// troubleMemory is how long a failed request counts when no other has followed it.
	troubleMemory = time.Minute
	keptDamage    = 20
)

// health keeps what has gone wrong lately.
type health struct {
	log      *slog.Logger
	requests *prometheus.HistogramVec
	failures *prometheus.CounterVec
	bytes    *prometheus.CounterVec
	damages  prometheus.Counter

	mu sync.Mutex
	// A store may refuse writes and still serve reads.
	writes, reads trouble
	damage        []string
}

type trouble struct {
	err         error
	since, last time.Time
}

func newHealth(log *slog.Logger, registry prometheus.Registerer) *health {
	with := promauto.With(registry)
	return &health{
		log: log,
		requests: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "yarder_store_request_duration_seconds", Help: "Time of each request to the store.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"op"}),
		failures: with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_store_request_errors_total", Help: "Requests to the store that failed."}, []string{"op", "class"}),
		bytes:    with.NewCounterVec(prometheus.CounterOpts{Name: "yarder_store_bytes_total", Help: "Bytes sent to and asked of the store."}, []string{"op"}),
		damages:  with.NewCounter(prometheus.CounterOpts{Name: "yarder_damage_total", Help: "Times that stored records were found damaged or missing."}),
	}
}

func (h *health) observe(ctx context.Context, o store.Outcome) {
	if o.Err != nil && errors.Is(context.Cause(ctx), context.Canceled) { // we gave it up ourselves
		return
	}
	h.requests.WithLabelValues(string(o.Op)).Observe(o.Took.Seconds())
	class := store.ClassOf(o.Err)
	if o.Err != nil {
		h.failures.WithLabelValues(string(o.Op), class.String()).Inc()
	} else if o.Bytes > 0 {
		h.bytes.WithLabelValues(string(o.Op)).Add(float64(o.Bytes))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	var t *trouble
	switch o.Op {
	case store.OpPut, store.OpPart, store.OpCreate, store.OpComplete:
		t = &h.writes
	case store.OpGet, store.OpHead:
		t = &h.reads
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
	t.err, t.last = fmt.Errorf("%s: %w", o.Op, o.Err), time.Now()
	if cause := context.Cause(ctx); cause != nil {
		t.err = fmt.Errorf("%s: %w", o.Op, cause)
	}
}

func (t *trouble) current() error {
	if t.err == nil || time.Since(t.last) > troubleMemory {
		return nil
	}
	return fmt.Errorf("the store has been failing for %s: %w", time.Since(t.since).Round(time.Second), t.err)
}

// storeTrouble returns nil unless the store's last answer to a write or to a read was a failure.
func (h *health) storeTrouble() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.writes.current(); err != nil {
		return err
	}
	return h.reads.current()
}

// damaged logs each of the last few findings once, since consumers come back to them.
func (h *health) damaged(err error) {
	h.damages.Inc()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.damage, err.Error()) {
		h.damage = append(h.damage[max(0, len(h.damage)-keptDamage+1):], err.Error())
		h.log.Error("stored records are damaged; they are neither served nor skipped", "cause", err)
	}
}

func (h *health) damageFound() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return append([]string{}, h.damage...)
}
