package broker

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	// handOverTime is how long a broker that has left the cluster goes on serving, while its clients move to the others.
	handOverTime = 2 * time.Second
	// flushTime is how long a broker that stops tries to bring the bucket up to date.
	flushTime = 3 * time.Second
	// startStepTimeout bounds one try at a step of the start, such as waiting for another broker's migration.
	startStepTimeout = time.Minute
	// catalogRetryPause is the time between two such tries.
	catalogRetryPause = time.Second
)

// A clustered broker shares a catalog in PostgreSQL with others. Its WAL is in the bucket or in the catalog, where they can all read it.
type clustered struct {
	storage
}

func newClustered(p *process) *clustered { return &clustered{storage: storage{process: p}} }

func (c *clustered) open(ctx, work context.Context) (*backend, error) {
	if err := c.startStep(ctx, c.openCatalog); err != nil {
		return nil, err
	}
	if err := c.startStep(ctx, c.loadCatalog); err != nil {
		return nil, err
	}
	if err := c.openBucket(ctx, c.setClaimed); err != nil {
		return nil, err
	}
	log := c.openRemoteWAL(ctx)
	c.wal = guardedWAL{Log: log, all: []wal.Log{log}, suspended: c.catalog.Suspended}

	if err := c.join(ctx); err != nil {
		return nil, err
	}
	c.watchUpgrade(work)
	c.startLogs(work)
	c.inBackground(context.WithoutCancel(work), c.logs.Follow)
	c.startJanitor(work)
	return c.backend(), nil
}

func (c *clustered) openCatalog(ctx context.Context) error {
	opened, err := catalog.OpenPostgres(ctx, c.Database)
	if err != nil {
		return err
	}
	c.catalog = opened
	c.closeCatalogAtEnd(opened)
	return nil
}

func (c *clustered) setClaimed(ctx context.Context, identity catalog.Identity) error {
	return c.startStep(ctx, func(ctx context.Context) error { return c.catalog.SetClaimed(ctx, identity) })
}

// startStep repeats step until it succeeds, fails in a way that waiting cannot mend, or ctx ends.
func (c *clustered) startStep(ctx context.Context, step func(context.Context) error) error {
	defer c.console.SetStarting(console.Starting)
	for {
		try, cancel := context.WithTimeout(ctx, startStepTimeout)
		err := step(try)
		cancel()
		if err == nil || ctx.Err() != nil || catalog.IsPermanent(err) {
			return err
		}
		c.log.Warn("waiting for the catalog", "cause", err)
		c.console.SetStarting("waiting for the catalog: " + err.Error())
		_ = deadline.Sleep(ctx, catalogRetryPause)
	}
}

// join registers the broker and starts its heartbeats.
func (c *clustered) join(ctx context.Context) error {
	if replicated, err := c.catalog.Replicated(ctx); err == nil && !replicated {
		c.log.Warn("PostgreSQL names no synchronous standby; "+
			"unless its storage is replicated, a failover loses acknowledged records", "catalog", c.Database)
	}
	err := c.startStep(ctx, func(ctx context.Context) (err error) {
		c.member, err = cluster.Join(ctx, c.catalog, c.self, c.log)
		return err
	})
	if err != nil {
		return err
	}
	// The heartbeats go on during the drain, since they are also what finds the catalog again after a failure.
	c.inBackground(context.WithoutCancel(ctx), c.member.Run)
	return nil
}

func (c *clustered) startJobs(work context.Context, server *protocol.Server, groups *group.Coordinator) {
	c.inBackground(work, func(ctx context.Context) {
		for c.member.AwaitHeartbeat(ctx) {
			groups.UnloadForeignGroups()
			// If this fails, it is tried again after the next heartbeat.
			_ = server.ReloadIfChanged(ctx, c.member.Metadata())
		}
	})
	c.inBackground(work, func(ctx context.Context) { c.catalog.ExchangeNotifications(ctx, c.onNotification) })
	c.startOffsetExpiry(groups)
	c.startTables(work, server)
	c.startMigrations(work, server)
}

// onNotification acts on a change that another broker has made.
func (c *clustered) onNotification(notification catalog.Notification) {
	if notification.Partitions {
		c.logs.Notify()
	}
	if notification.Membership {
		c.member.HeartbeatNow()
	}
}

// drain first sends the clients to the other brokers. No record depends on its last uploads, which any other broker can make.
func (c *clustered) drain(ctx context.Context, server *protocol.Server) {
	c.stopTables()
	c.stopMigrations()
	othersRemain := c.member.Leave(ctx)
	if othersRemain {
		_ = deadline.Sleep(ctx, min(handOverTime, c.DrainTimeout/2))
	}
	server.Close(ctx)
	c.logs.Close()
	c.janitor.Close()

	flushing, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	if err := c.flush(flushing); err != nil && !othersRemain {
		c.log.Warn("the bucket's journal is behind the catalog; the next broker that starts sends the rest", "cause", err)
	}
	c.finishGuard(ctx)
	c.log.Info("stopped")
}
