package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// An attached broker serves a bucket that Kafka tiers to. It never writes to the bucket, so it has no WAL, no janitor
// and no ownership guard. Its catalog holds the topics that it has found and the groups' offsets, and no records.
type attached struct {
	*process
	catalog *catalog.Catalog
	logs    *attach.Logs
}

func newAttached(p *process) *attached {
	p.console.SetStarting("listing the bucket")
	return &attached{process: p}
}

// open returns once the bucket has been listed.
func (a *attached) open(ctx, _ context.Context) (*backend, error) {
	c, err := catalog.OpenSQLite(ctx, a.dir.AttachedCatalog())
	if err != nil {
		return nil, err
	}
	a.catalog = c
	a.closeCatalogAtEnd(c)
	identity, err := c.Identity(ctx)
	if err != nil {
		return nil, err
	}

	bucket, err := a.Store.Whole(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	a.onClose(bucket.Close)
	storeName := store.Under(bucket, a.Store.Prefix).Name()

	reads := store.Hedged(store.Observed(bucket, a.console.Store.Observe))
	readerOptions := segment.ReaderOptions{Keys: a.Attach.Keys, LogCache: a.CacheBytes, Retry: readPolicy}
	segments := archive.Open(reads, a.Store.Prefix, readerOptions, a.log)
	a.onClose(segments.Close)

	a.logs = attach.New(attach.Options{
		Archive:  segments,
		Catalog:  c,
		SkipGaps: a.Attach.SkipGaps,
		Interval: a.Attach.Interval,
	})
	if err := a.awaitListing(ctx, storeName); err != nil {
		return nil, err
	}
	return &backend{
		clusterID:   identity.Cluster,
		storeName:   storeName,
		walKind:     "none",
		catalog:     c,
		member:      cluster.Alone(a.self),
		logs:        a.logs,
		consoleLogs: console.AttachedLogs{Logs: a.logs, Segments: segments.Reader},
	}, nil
}

// awaitListing tries to list the bucket until that succeeds or ctx ends.
func (a *attached) awaitListing(ctx context.Context, storeName string) error {
	for {
		err := a.logs.Refresh(ctx)
		if err == nil {
			break
		}
		if ctx.Err() != nil {
			return err
		}
		a.log.Warn("waiting for the store", "store", storeName, "cause", err)
		_ = deadline.Sleep(ctx, storeRetryPause)
	}

	status := a.logs.Status()
	if status.Segments == 0 {
		a.log.Warn("the bucket holds no segment yet", "store", storeName)
	} else {
		a.log.Info("listed the bucket", "topics", status.Topics, "segments", status.Segments)
	}
	return nil
}

// startStep tries once, since the catalog is a local file.
func (a *attached) startStep(ctx context.Context, step func(context.Context) error) error {
	return step(ctx)
}

func (a *attached) startJobs(work context.Context, server *protocol.Server, groups *group.Coordinator) {
	// There is no janitor to expire the groups' offsets, so that is done along with the listings.
	afterListing := func(ctx context.Context) error {
		return errors.Join(server.ReloadTopics(ctx), groups.Expire(ctx, a.OffsetRetention))
	}
	a.inBackground(work, func(ctx context.Context) { a.logs.Follow(ctx, afterListing) })
	a.inBackground(work, func(ctx context.Context) { checkCatalogFile(ctx, a.catalog, a.log) })
}

func (a *attached) drain(ctx context.Context, server *protocol.Server) {
	server.Close(ctx)
	a.log.Info("stopped")
}
