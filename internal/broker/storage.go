package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// maxOffsetExpiryInterval is the longest time between two searches for group offsets that have expired.
const maxOffsetExpiryInterval = 10 * time.Minute

// storage is the parts of a broker that keeps logs of its own, whether alone or in a cluster.
// The fields are listed in the order in which they are set.
type storage struct {
	*process

	catalog  *catalog.Catalog
	identity catalog.Identity
	epochs   catalog.LeaderEpochs

	bucket    store.Bucket
	guard     *ownership.Guard
	stopGuard func()
	engine    *upload.Engine

	wal    wal.Log
	member *cluster.Member

	walFiles *wal.Reader
	segments *segment.Reader
	logs     *partitionlog.Logs
	janitor  *janitor.Janitor
}

// loadCatalog reads what stays the same for as long as a broker may serve the catalog.
func (s *storage) loadCatalog(ctx context.Context) (err error) {
	s.identity, err = s.catalog.Identity(ctx)
	if err != nil {
		return err
	}
	s.epochs, err = s.catalog.LeaderEpochs(ctx)
	if err != nil {
		return err
	}
	return s.catalog.BeginOwnership(ctx)
}

// openBucket opens the store, makes sure that the catalog may own it, and starts the upload engine.
// If the catalog is new, setClaimed is called to record that it now has a bucket.
func (s *storage) openBucket(ctx context.Context, setClaimed func(context.Context, catalog.Identity) error) error {
	isNew := !s.identity.Claimed
	bucket, err := s.Store.Open(ctx, isNew)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	s.onClose(bucket.Close)
	s.bucket = store.Observed(bucket, s.console.Store.Observe)

	if err := s.checkOwnership(ctx); err != nil {
		return err
	}
	if isNew {
		if err := setClaimed(ctx, s.identity); err != nil {
			return err
		}
	}
	// The guard outlasts ctx, since the last snapshot may have to wait for it.
	s.stopGuard = s.inBackground(context.WithoutCancel(ctx), s.guard.Run)

	// The journal lists deletes to be finished, so it is opened only once the bucket is known to be this catalog's.
	journal, err := upload.OpenJournal(s.dir.Journal(s.epochs.Current), s.log)
	if err != nil {
		return err
	}
	// An error in closing it does not matter, since its lock ends with the process.
	s.onClose(func() { _ = journal.Close() })
	s.engine = upload.New(s.bucket, upload.Options{MaxAge: s.UploadMaxAge, Journal: journal, Log: s.log})
	s.onClose(s.engine.Close)
	return nil
}

// walBlockCacheBytes is for the few reads of a WAL file that has left the disk since they were planned.
const walBlockCacheBytes = 4 << 20

// startLogs gives half of CacheBytes to packs and WAL files, a quarter to segments, and a quarter to the newest batches.
func (s *storage) startLogs(work context.Context) {
	reads := store.Hedged(s.bucket)
	s.walFiles = wal.NewReader(s.dir.WAL(), reads, readPolicy, walBlockCacheBytes, s.log)
	downloads := download.New(reads, readPolicy, s.CacheBytes/2, s.log)
	s.onClose(downloads.Close)
	s.segments = segment.NewReader(reads, segment.ReaderOptions{LogCache: s.CacheBytes / 4, Retry: readPolicy})
	s.onClose(s.segments.Close)

	s.logs = partitionlog.New(work, partitionlog.Options{
		Catalog:   s.catalog,
		Epochs:    s.epochs,
		WAL:       s.wal,
		Files:     s.walFiles,
		Downloads: downloads,
		Segments:  s.segments,
		TailBytes: s.CacheBytes / 4,
		Linger:    s.WALLinger,
		Log:       s.log,
	})
	s.onClose(s.logs.Close)
}

func (s *storage) startJanitor(work context.Context) {
	s.janitor = janitor.Start(work, janitor.Options{
		Policy:    s.Janitor,
		Catalog:   s.catalog,
		Cluster:   s.member,
		Engine:    s.engine,
		WAL:       s.wal,
		Files:     s.walFiles,
		Bucket:    s.bucket,
		Segments:  s.segments,
		Scratch:   s.dir.Scratch(),
		Defaults:  s.Broker.Defaults,
		Log:       s.log,
		Damaged:   s.console.ReportDamage,
		Epochs:    s.epochs,
		Owns:      s.guard.AwaitConfirmed,
		MayDelete: s.guard.MayDelete,
	})
	s.onClose(s.janitor.Close)
}

func (s *storage) startOffsetExpiry(groups *group.Coordinator) {
	s.janitor.Every("offsets", min(maxOffsetExpiryInterval, s.OffsetRetention), func(ctx context.Context) error {
		return groups.Expire(ctx, s.OffsetRetention)
	})
}

// backend returns the parts, once they have all been started.
func (s *storage) backend() *backend {
	return &backend{
		clusterID: s.identity.Cluster,
		storeName: s.bucket.Name(),
		walKind:   s.walKind(),
		catalog:   s.catalog,
		member:    s.member,
		logs:      s.logs,
		ownLogs:   s.logs,
		consoleLogs: console.OwnLogs{
			Logs:        s.logs,
			Segments:    s.segments,
			WAL:         s.wal,
			WALKind:     s.walKind(),
			WALMaxBytes: s.WALMaxBytes,
			Janitor:     s.janitor,
			Engine:      s.engine,
		},
	}
}

func (s *storage) walKind() string {
	if s.BucketWAL {
		return "bucket"
	}
	return "disk"
}
