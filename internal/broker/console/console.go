// Package console is the broker's HTTP listener: the pages for a browser, /readyz, /status and /metrics.
//
// Nothing that a broker does depends on it. It answers from before the broker's other parts exist, so it is handed
// them all at once, by SetServing, and until then shows only why the broker is not ready.
//
// The invariant is that a visitor sees and does no more than the ACLs would allow a Kafka client of the same principal,
// and that one who has not signed in to a broker with ACLs sees no record and changes nothing. routes.go lists every
// route with what it needs, and visitor.go decides who the visitor is. Each page_NAME.go gathers what its template in
// pages/ shows. Pages read the catalog that all brokers share, so each broker shows the whole cluster.
package console

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/tables/restcatalog"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/monitor"
)

// Starting is the reason that /readyz gives during the start, unless SetStarting has named another.
const Starting = "starting"

const (
	maxPages    = 16
	maxSearches = 2
)

// Options say who may use the listener, and for what.
type Options struct {
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Auth has visitors sign in as the broker's users.
	Auth bool
	// Exposed says that other machines reach the listener, and that the operator has not allowed them everything.
	Exposed bool
	// Hosts are the names that visitors who do not sign in may know the listener by, beside localhost and IP addresses.
	Hosts []string
	// Writes turns on the forms that change something, and Pprof turns on /debug/pprof/.
	Writes bool
	Pprof  bool
}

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

	options Options // set by Serve
	history *history
	surveys surveys
	// These bound the pages that are being made, and the searches of records among them.
	pageSlots, searchSlots *semaphore.Weighted
	// denialLog keeps strangers from flooding the log.
	denialLog *rate.Limiter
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
	Server  *protocol.Server
	Schemas *schema.Cache
	// Iceberg is nil for an attached bucket.
	Iceberg *restcatalog.Server
	// RemoteSchemas says that Schemas come from another registry, and not from the catalog.
	RemoteSchemas bool
	// Migrations describes every migration, from the catalog alone. It is nil if there can be none.
	Migrations func(context.Context) ([]migration.Status, error)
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
		history:  newHistory(),

		pageSlots:   semaphore.NewWeighted(maxPages),
		searchSlots: semaphore.NewWeighted(maxSearches),
		denialLog:   rate.NewLimiter(rate.Every(time.Second), 50),
	}
	c.SetStarting(Starting)
	return c
}

// Serve answers HTTP requests on address until stop is called.
func (c *Console) Serve(ctx context.Context, address string, options Options) (stop func(), err error) {
	c.options = options
	c.Registry.MustRegister(collector{console: c})
	monitor.RegisterProcessMetrics(c.Registry, func() bool { return c.unready(c.broker.Load()) == nil })

	stopListening, err := monitor.Serve(ctx, address, options.TLS, c.router(), c.log)
	if err != nil {
		return nil, err
	}

	sampling, stopSampling := context.WithCancel(ctx)
	var sampler sync.WaitGroup
	sampler.Go(func() { c.sampleUntilDone(sampling) })
	return func() {
		stopListening()
		stopSampling()
		sampler.Wait()
	}, nil
}

// NoteOffsets takes in partitions' new offsets, from which the topics' rates follow.
func (c *Console) NoteOffsets(partitions []catalog.Partition) { c.history.appends.note(partitions) }

// SetStarting says what the start is doing or waiting for. It has no effect once the broker serves.
func (c *Console) SetStarting(reason string) { c.startingReason.Store(&reason) }

// SetServing says that the start is over.
func (c *Console) SetServing(b *Broker) { c.broker.Store(b) }

// SetDraining makes /readyz fail from now on.
func (c *Console) SetDraining() { c.draining.Store(true) }

// ReportDamage records that some stored records cannot be read.
func (c *Console) ReportDamage(err error) { c.damage.report(err) }
