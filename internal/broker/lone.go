package broker

import (
	"context"
	"errors"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// A lone broker has its catalog in SQLite, in its data directory. The bucket gets a journal of that catalog.
type lone struct {
	storage
}

func newLone(p *process) *lone { return &lone{storage: storage{process: p}} }

func (l *lone) open(ctx, work context.Context) (*backend, error) {
	if err := l.openCatalog(ctx); err != nil {
		return nil, err
	}
	if err := l.loadCatalog(ctx); err != nil {
		return nil, err
	}
	if err := l.openBucket(ctx, l.catalog.SetClaimed); err != nil {
		return nil, err
	}
	if err := l.openWAL(ctx); err != nil {
		return nil, err
	}
	l.member = cluster.Alone(l.self)
	l.startLogs(work)
	l.startJanitor(work)
	return l.backend(), nil
}

func (l *lone) openCatalog(ctx context.Context) error {
	c, err := catalog.OpenSQLite(ctx, l.dir.Catalog())
	if err != nil {
		return err
	}
	l.catalog = c
	l.closeCatalogAtEnd(c)
	if err := c.BeginCapture(ctx); err != nil {
		return err
	}

	// No other process has this catalog open, so the objects that an earlier one reserved will never be put to use.
	// A negative age gives up every reservation, however recent.
	return c.Abandon(ctx, -time.Second)
}

// openWAL opens the disk WAL whatever --wal says, since an earlier run may have left files on it.
func (l *lone) openWAL(ctx context.Context) error {
	disk, err := wal.OpenDisk(ctx, wal.DiskOptions{
		Dir:       l.dir.WAL(),
		FileBytes: l.WALFileBytes,
		FileAge:   l.WALFileAge,
		MaxBytes:  l.WALMaxBytes,
		Catalog:   l.catalog,
		Bucket:    l.bucket,
		Engine:    l.engine,
		Create:    wal.CreateFile,
		Log:       l.log,
		Damaged:   l.console.ReportDamage,
		Owns:      l.guard.AwaitConfirmed,
	})
	if err != nil {
		return err
	}
	l.onClose(disk.Close)

	logs := []wal.Log{disk}
	if l.WAL == BucketWAL || l.WAL == CatalogWAL {
		logs = []wal.Log{l.openRemoteWAL(ctx), disk}
	}
	l.wal = guardedWAL{Log: logs[0], all: logs, suspended: l.catalog.Suspended}
	return nil
}

// startStep tries once, since the catalog is a local file.
func (l *lone) startStep(ctx context.Context, step func(context.Context) error) error {
	return step(ctx)
}

func (l *lone) startJobs(work context.Context, server *protocol.Server, groups *group.Coordinator) {
	l.startOffsetExpiry(groups)
	l.startTables(work, server)
	l.startMigrations(work, server)
	l.inBackground(work, func(ctx context.Context) { checkCatalogFile(ctx, l.catalog, l.log) })
}

// drain also uploads the WAL and the last of the journal if the store allows, so that the data directory is no longer needed.
func (l *lone) drain(ctx context.Context, server *protocol.Server) {
	l.stopTables()
	l.stopMigrations()
	server.Close(ctx)
	l.logs.Close()
	l.janitor.Close()

	err := l.flush(ctx)
	l.finishGuard(ctx)

	if err != nil {
		l.log.Warn("stopped, and the bucket is behind; keep the data directory, and the next start sends the rest",
			"walBytes", l.wal.Status().Bytes, "cause", errors.Join(l.console.Store.LastError(), err))
		return
	}
	l.log.Info("stopped; the bucket holds everything")
}
