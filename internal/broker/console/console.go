// Package console shows an operator how a broker is doing: the status page, /readyz, /status and /metrics.
//
// It only reads, and nothing that a broker does depends on it. It answers from before the broker's other parts exist,
// so it is handed them all at once, by SetServing, and until then shows only why the broker is not ready.
package console

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/monitor"
)

// Starting is the reason that /readyz gives during the start, unless SetStarting has named another.
const Starting = "starting"

// A Console is safe for concurrent use.
type Console struct {
	// Registry is where the broker's parts register their metrics.
	Registry *prometheus.Registry
	// Store must be told of every request to the store.
	Store *monitor.Store

	log     *slog.Logger
	started time.Time
	damage  *damage

	startingReason atomic.Pointer[string]
	broker         atomic.Pointer[Broker] // nil until the broker serves
	draining       atomic.Bool
}

// A Broker is the parts of a serving broker that the console reads.
type Broker struct {
	ClusterID  string
	Advertised string
	// Store is the bucket's name.
	Store   string
	Catalog Catalog
	Member  *cluster.Member
	Logs    Logs
	// Connections counts the Kafka clients' connections.
	Connections func() int64
}

// New returns the console of a broker that is starting.
func New(log *slog.Logger) *Console {
	registry := prometheus.NewRegistry()
	c := &Console{
		Registry: registry,
		Store:    monitor.NewStore(registry),
		log:      log,
		started:  time.Now(),
		damage:   newDamage(log, registry),
	}
	c.SetStarting(Starting)
	return c
}

// Serve answers HTTP requests on address until stop is called.
func (c *Console) Serve(ctx context.Context, address string) (stop func(), err error) {
	c.Registry.MustRegister(collector{console: c})
	pages := monitor.Pages{
		Registry: c.Registry,
		Ready:    c.readiness,
		Status:   func() any { return c.status(c.broker.Load()) },
		Page:     c.page,
	}
	return monitor.Serve(ctx, address, pages, c.log)
}

// SetStarting says what the start is doing or waiting for. It has no effect once the broker serves.
func (c *Console) SetStarting(reason string) { c.startingReason.Store(&reason) }

// SetServing says that the start is over.
func (c *Console) SetServing(b *Broker) { c.broker.Store(b) }

// SetDraining makes /readyz fail from now on.
func (c *Console) SetDraining() { c.draining.Store(true) }

// ReportDamage records that some stored records cannot be read.
func (c *Console) ReportDamage(err error) { c.damage.report(err) }
