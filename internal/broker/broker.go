// Package broker starts and stops the parts of `yarder serve`. The work itself is done in the packages below it.
//
// There are four kinds of broker, each in a file of its own:
//
//   - lone.go: one broker, with a SQLite catalog in its data directory.
//   - clustered.go: one of several brokers that share a catalog in PostgreSQL.
//   - attached.go: a read-only broker for a bucket that Kafka tiers to.
//   - past.go: a read-only broker for a cluster as it was at an earlier time.
//
// The first two keep logs of their own, and storage.go starts what they both need for that.
//
// A part is started only after the parts that it uses, and parts are closed in the reverse order. A stop begins with
// a drain, which answers the requests under way and sends to the bucket what is not there yet. No acknowledged record
// depends on the drain: a broker that is killed finds them all in its WAL and its catalog at the next start.
package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/tables/restcatalog"
	"github.com/yarder-project/yarder/internal/version"
)

// A kind is what differs between a lone broker, a cluster's and an attached bucket's.
// The methods are listed in the order in which they are first called.
type kind interface {
	// open starts everything that the Kafka server needs. It gives up when ctx ends, and what it starts runs under work.
	open(ctx, work context.Context) (*backend, error)
	// startStep runs a step of the start that uses the catalog. It repeats the step if the catalog may only be down.
	startStep(ctx context.Context, step func(context.Context) error) error
	// startJobs starts the background work that needs the server or the group coordinator.
	startJobs(work context.Context, server *protocol.Server, groups *group.Coordinator)
	// drain closes the server and finishes the work under way. It gives up when ctx ends.
	drain(ctx context.Context, server *protocol.Server)
}

// A backend is what a kind has opened for the Kafka server and the console.
type backend struct {
	clusterID string
	storeName string
	walKind   string
	catalog   *catalog.Catalog
	member    *cluster.Member
	logs      protocol.Logs
	// ownLogs takes producers' records. It is nil for an attached bucket, which is read-only.
	ownLogs     *partitionlog.Logs
	consoleLogs console.Logs
	iceberg     *restcatalog.Server
}

// Serve runs a broker until ctx ends, and then drains it.
func Serve(ctx context.Context, config Config, log *slog.Logger) error {
	p := &process{Config: config, log: log, console: console.New(log)}
	p.console.Store.Bill.SetPrices(config.Prices)
	k := newKind(p)

	// The parts run under work, which outlasts ctx by up to DrainTimeout so that they can drain.
	work, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer p.close()

	server, err := start(ctx, work, p, k)
	if err != nil {
		if ctx.Err() != nil {
			log.Info("stopped before it was ready")
			return nil
		}
		return err
	}
	<-ctx.Done()

	p.console.SetDraining()
	log.Info("draining", "timeout", config.DrainTimeout)
	timeout := time.AfterFunc(config.DrainTimeout, abort)
	defer timeout.Stop()
	k.drain(work, server)
	return nil
}

func newKind(p *process) kind {
	switch {
	case p.Attach != nil && !p.Attach.At.IsZero():
		return newPast(p)
	case p.Attach != nil:
		return newAttached(p)
	case p.Database != nil:
		return newClustered(p)
	default:
		return newLone(p)
	}
}

// start returns once the broker serves clients. It gives up when ctx ends, and what it starts runs under work.
func start(ctx, work context.Context, p *process, k kind) (*protocol.Server, error) {
	if err := p.lockDataDir(); err != nil {
		return nil, err
	}
	listeners, err := p.listen(ctx)
	if err != nil {
		return nil, err
	}
	// The console comes before the catalog and the store, so that /readyz can say what the start is waiting for.
	if err := p.serveConsole(ctx); err != nil {
		return nil, err
	}
	b, err := k.open(ctx, work)
	if err != nil {
		return nil, err
	}
	p.console.Registry.MustRegister(b.catalog.Metrics())
	p.openSchemas(b)

	groups := group.New(work, group.Options{
		Catalog:      b.catalog,
		InitialDelay: p.GroupInitialDelay,
		Coordinates:  b.member.Coordinates,
		Log:          p.log,
	})
	var server *protocol.Server
	err = k.startStep(ctx, func(context.Context) (err error) {
		server, err = protocol.Start(work, protocol.Options{
			Settings:     p.Broker,
			Security:     p.Security,
			Listeners:    listeners,
			Cluster:      b.member,
			ClusterID:    b.clusterID,
			Catalog:      b.catalog,
			Logs:         b.logs,
			OwnLogs:      b.ownLogs,
			Groups:       groups,
			Log:          p.log,
			Metrics:      p.console.Registry,
			ReportDamage: p.console.ReportDamage,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := p.serveRegistry(ctx, b, server); err != nil {
		server.Close(ctx)
		return nil, err
	}
	k.startJobs(work, server, groups)

	p.console.SetServing(&console.Broker{
		ClusterID:  b.clusterID,
		Advertised: p.advertised(),
		Store:      b.storeName,
		Catalog:    b.catalog,
		Member:     b.member,
		Logs:       b.consoleLogs,
		Iceberg:    b.iceberg,
		Server:     server,
		Schemas:    p.schemas,
		Migrations: p.migrations,

		RemoteSchemas: p.RemoteSchemas != nil,
	})
	p.logListeners(listeners)
	p.log.Info("ready",
		"listen", listeners[0].Socket.Addr().String(), "advertise", p.advertised(), "broker", b.member.Self.ID,
		"security", listeners[0].SecurityProtocol(), "store", b.storeName, "wal", b.walKind,
		"data", p.dir.Path, "cluster", b.clusterID, "version", version.String())
	return server, nil
}
