package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

func (n *node) openCatalog(ctx context.Context) (err error) {
	if n.catalog != nil {
		return nil
	}
	if n.Database != nil {
		n.catalog, err = catalog.OpenPostgres(ctx, n.Database)
	} else {
		n.catalog, err = catalog.OpenSQLite(ctx, n.dir.catalog())
	}
	if err != nil {
		return err
	}
	n.onClose(func() { _ = n.catalog.Close() }) // every commit has been synced
	if n.Database != nil {
		return nil
	}
	// Whatever an earlier process reserved, it will never put to use.
	return n.catalog.Abandon(ctx, -time.Second)
}

// loadCatalog opens the catalog, and reads what stays the same for as long as a broker may serve it.
func (n *node) loadCatalog(ctx context.Context) (identity catalog.Identity, err error) {
	if err := n.openCatalog(ctx); err != nil {
		return identity, err
	}
	identity, err = n.catalog.Identity(ctx)
	if err != nil {
		return identity, err
	}
	n.epochs, err = n.catalog.LeaderEpochs(ctx)
	if err != nil {
		return identity, err
	}
	return identity, n.catalog.BeginOwnership(ctx)
}

func (n *node) openStorage(ctx context.Context) (err error) {
	var identity catalog.Identity
	if err := n.persist(ctx, func(ctx context.Context) (err error) {
		identity, err = n.loadCatalog(ctx)
		return err
	}); err != nil {
		return err
	}
	bucket, err := n.Store.Open(ctx, !identity.Claimed)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	n.onClose(bucket.Close)
	n.bucket = store.Observed(bucket, n.health.Observe)
	n.cluster = identity.Cluster
	if err := n.startGuard(ctx, identity); err != nil {
		return err
	}
	// The journal orders deletes, so it is opened only once the bucket is known to be ours.
	journal, err := upload.OpenJournal(n.dir.journal(n.epochs.Current), n.log)
	if err != nil {
		return err
	}
	n.onClose(func() { _ = journal.Close() }) // its lock ends with the process anyway
	n.engine = upload.New(n.bucket, upload.Options{MaxAge: n.UploadMaxAge, Journal: journal, Log: n.log})
	n.onClose(n.engine.Close)

	if n.Database != nil {
		files := wal.NewBucket(n.catalog, n.engine, n.log)
		n.wal = guardedLog{Log: files, behind: files, catalog: n.catalog}
		n.onClose(files.Close)
		return n.join(ctx)
	}
	// A disk WAL is opened in either case, for what an earlier run may have left on it.
	disk, err := wal.OpenDisk(ctx, wal.DiskOptions{
		Dir: n.dir.wal(), FileBytes: n.WALFileBytes, FileAge: n.WALFileAge, MaxBytes: n.WALMaxBytes,
		Catalog: n.catalog, Bucket: n.bucket, Engine: n.engine, Create: wal.CreateFile, Log: n.log, Damaged: n.damage.report,
		Owns: n.guard.AwaitConfirmed,
	})
	if err != nil {
		return err
	}
	n.onClose(disk.Close)
	guarded := guardedLog{Log: disk, behind: disk, catalog: n.catalog}
	if n.BucketWAL {
		guarded.Log = wal.NewBucket(n.catalog, n.engine, n.log)
		n.onClose(guarded.Close)
	}
	n.wal = guarded
	return nil
}

// A guardedLog takes no appends once the bucket has passed to another broker.
type guardedLog struct {
	wal.Log
	behind  wal.Log // has what is not in the bucket yet
	catalog *catalog.Catalog
}

func (g guardedLog) Append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error) {
	if err := g.catalog.Suspended(); err != nil {
		return catalog.Frame{}, err
	}
	return g.Log.Append(ctx, appends)
}

func (g guardedLog) Drain(ctx context.Context) error { return g.behind.Drain(ctx) }

func (g guardedLog) Status() wal.Status {
	status := g.behind.Status()
	status.Refusing = cmp.Or(g.catalog.Suspended(), g.Log.Status().Refusing)
	return status
}
