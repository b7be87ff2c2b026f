package broker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/attach"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// An Attachment is how a tiered bucket is served. The Store's prefix is that of its segments.
type Attachment struct {
	Keys     segment.KeyRing
	SkipGaps bool
	Interval time.Duration
}

// openAttached returns once the bucket has been listed.
func (n *node) openAttached(ctx context.Context) (err error) {
	if n.catalog, err = catalog.OpenSQLite(ctx, n.dir.attachedCatalog()); err != nil {
		return err
	}
	n.onClose(func() { _ = n.catalog.Close() }) // every commit has been synced
	identity, err := n.catalog.Identity(ctx)
	if err != nil {
		return err
	}
	whole, err := n.Store.Whole(ctx)
	if err != nil {
		return fmt.Errorf("open the store: %w", err)
	}
	n.onClose(whole.Close)
	n.bucket, n.cluster = store.Under(whole, n.Store.Prefix), identity.Cluster
	a := archive.Open(store.Hedged(store.Observed(whole, n.health.Observe)), n.Store.Prefix,
		segment.ReaderOptions{Keys: n.Attach.Keys, LogCache: n.CacheBytes, Retry: readPolicy}, n.log)
	n.onClose(a.Close)
	n.segments = a.Reader
	n.attached = attach.New(attach.Options{Archive: a, Catalog: n.catalog, SkipGaps: n.Attach.SkipGaps, Interval: n.Attach.Interval})
	for err = n.attached.Refresh(ctx); err != nil; err = n.attached.Refresh(ctx) {
		if ctx.Err() != nil {
			return err
		}
		n.log.Warn("waiting for the store", "store", n.bucket.Name(), "cause", err)
		_ = deadline.Sleep(ctx, 2*time.Second)
	}
	if status := n.attached.Status(); status.Segments == 0 {
		n.log.Warn("the bucket holds no segment yet", "store", n.bucket.Name())
	} else {
		n.log.Info("listed the bucket", "topics", status.Topics, "segments", status.Segments)
	}
	return nil
}

// inBackground runs work until the node closes, or until stop is called.
func (n *node) inBackground(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	n.onClose(stop)
	return stop
}
