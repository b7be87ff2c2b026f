package broker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/adopt"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/console"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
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
	warehouse *warehouse.Warehouse

	// inline is nil unless the WAL is in the catalog.
	inline *wal.Inline
	wal    wal.Log
	member *cluster.Member

	walFiles *wal.Reader
	segments *segment.Reader
	history  *adopt.History
	logs     *partitionlog.Logs
	janitor  *janitor.Janitor
	journal  *journal.Writer

	stopTables, stopMigrations func()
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
	// The guard outlasts ctx, since the last of the journal may have to wait for it.
	s.stopGuard = s.inBackground(context.WithoutCancel(ctx), s.guard.Run)

	// The upload journal lists deletes to be finished, so it is opened only once the bucket is known to be this catalog's.
	unfinished, err := upload.OpenJournal(s.dir.Journal(s.epochs.Current), s.log)
	if err != nil {
		return err
	}
	// An error in closing it does not matter, since its lock ends with the process.
	s.onClose(func() { _ = unfinished.Close() })
	s.engine = upload.New(s.bucket, upload.Options{MaxAge: s.UploadMaxAge, Journal: unfinished, Log: s.log})
	s.onClose(s.engine.Close)
	return s.openWarehouse()
}

// walBlockCacheBytes is for the few reads of a WAL file that has left the disk since they were planned.
const walBlockCacheBytes = 4 << 20

// startLogs gives half of CacheBytes to packs and WAL files, a quarter to segments, and a quarter to the newest batches.
func (s *storage) startLogs(work context.Context) {
	reads := store.Hedged(s.bucket)
	s.walFiles = wal.NewReader(s.dir.WAL(), reads, readPolicy, walBlockCacheBytes, s.log).WithCatalog(s.catalog.ReadInline)
	downloads := download.New(reads, readPolicy, s.CacheBytes/2, s.log)
	s.onClose(downloads.Close)
	s.segments = segment.NewReader(reads, segment.ReaderOptions{LogCache: s.CacheBytes / 4, Retry: readPolicy})
	s.onClose(s.segments.Close)
	s.openHistory()

	s.logs = partitionlog.New(work, partitionlog.Options{
		Catalog:   s.catalog,
		Epochs:    s.epochs,
		WAL:       s.wal,
		Inline:    s.inline,
		Files:     s.walFiles,
		Downloads: downloads,
		Segments:  s.segments,
		Adopted:   s.history,
		TailBytes: s.CacheBytes / 4,
		Linger:    s.WALLinger,
		Log:       s.log,
		OnOffsets: s.console.NoteOffsets,
	})
	s.onClose(s.logs.Close)
}

// openHistory gives an adopted store as much cache as the broker's own segments, which only earlier releases wrote.
func (s *storage) openHistory() {
	reader := segment.ReaderOptions{LogCache: s.CacheBytes / 4, Retry: readPolicy}
	if s.Attach != nil {
		// The journal holds no keys, so a broker that serves the past has only those that it was started with.
		reader.Keys = s.Attach.Keys
	}
	s.history = adopt.New(adopt.Options{Catalog: s.catalog, Reader: reader, Log: s.log})
	s.onClose(s.history.Close)
}

func (s *storage) startJanitor(work context.Context) {
	s.janitor = janitor.Start(work, janitor.Options{
		Policy:    s.Janitor,
		Catalog:   s.catalog,
		Cluster:   s.member,
		Engine:    s.engine,
		Files:     s.walFiles,
		Bucket:    s.bucket,
		Segments:  s.segments,
		Adopted:   s.history,
		Scratch:   s.dir.Scratch(),
		Defaults:  s.Broker.Defaults,
		Log:       s.log,
		Damaged:   s.console.ReportDamage,
		Epochs:    s.epochs,
		Owns:      s.guard.AwaitConfirmed,
		MayDelete: s.guard.MayDelete,
	})
	s.onClose(s.janitor.Close)
	s.janitor.EveryIfCoordinator("wal-move", time.Second, s.mover().MoveLeftovers)
	if s.catalog.Shared() {
		s.janitor.EveryIfCoordinator("vacuum", vacuumInterval, s.catalog.Vacuum)
	}
	s.startJournal()
}

// vacuumInterval bounds the deleted bytes that PostgreSQL holds for the journal and for --wal catalog.
const vacuumInterval = 5 * time.Second

// startJournal has the coordinator of the job that makes the files do the journal's other jobs too.
func (s *storage) startJournal() {
	isWriter := func() bool {
		held, _ := s.member.Coordinates(journal.StampJob)
		return held
	}
	s.journal = journal.NewWriter(journal.Options{
		Catalog:          s.catalog,
		Identity:         s.identity,
		Engine:           s.engine,
		Store:            s.bucket.Name(),
		Scratch:          s.dir.Scratch(),
		SnapshotInterval: s.Janitor.SnapshotInterval,
		Grace:            s.Janitor.Grace,
		DrainWAL:         s.wal.Drain,
		Owns:             s.guard.AwaitRecentlyConfirmed,
		IsWriter:         isWriter,
		Log:              s.log,
	})
	s.journal.Schedule(s.janitor.Every)
}

// openRemoteWAL returns the Log of a broker whose WAL is in the bucket or in the catalog.
func (s *storage) openRemoteWAL(ctx context.Context) wal.Log {
	files := wal.NewBucket(s.catalog, s.engine, s.log)
	s.onClose(files.Close)
	if s.WAL != CatalogWAL {
		return files
	}

	s.inline = wal.NewInline(ctx, wal.InlineOptions{
		Bucket:  files,
		Mover:   s.mover(),
		FileAge: s.WALFileAge,
		Allowed: s.catalog.IsUpgraded,
		Log:     s.log,
	})
	s.onClose(s.inline.Close)
	return s.inline
}

func (s *storage) mover() wal.Mover {
	return wal.Mover{Catalog: s.catalog, Engine: s.engine, Owns: s.guard.AwaitRecentlyConfirmed, Log: s.log}
}

// flush sends the bucket all that it lacks. The logs and the janitor must have been closed.
func (s *storage) flush(ctx context.Context) error {
	if err := s.wal.Drain(ctx); err != nil {
		return err
	}
	// An earlier process may have left WAL files in the catalog, which the journal would wait for.
	if err := s.mover().MoveLeftovers(ctx); err != nil {
		return err
	}
	return s.journal.Flush(ctx)
}

func (s *storage) startOffsetExpiry(groups *group.Coordinator) {
	s.catalog.SetOffsetRetention(s.OffsetRetention)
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
		iceberg:   s.restCatalog(),
		consoleLogs: console.OwnLogs{
			Logs:        s.logs,
			Segments:    s.segments,
			WAL:         s.wal,
			WALKind:     s.walKind(),
			WALMaxBytes: s.WALMaxBytes,
			Janitor:     s.janitor,
			Journal:     s.journal,
			Engine:      s.engine,
		},
	}
}

func (s *storage) walKind() string { return string(cmp.Or(s.WAL, DiskWAL)) }
