package offline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// walCacheBytes holds the blocks of WAL files that neighbouring partitions share.
const walCacheBytes = 64 << 20

// findJournal lists the journal's files and snapshots.
func (w *WAL) findJournal(ctx context.Context) (*journal.Source, error) {
	inPostgres, err := w.catalogIsInPostgres(ctx)
	if err != nil {
		return nil, err
	}
	w.journalListedAt = time.Now()

	var listing []store.Info
	for _, prefix := range []string{journal.FilePrefix, journal.SnapshotPrefix} {
		found, err := w.archive.ListObjects(ctx, prefix)
		if err != nil {
			return nil, err
		}
		for _, info := range found {
			info.Key = strings.TrimPrefix(info.Key, w.archive.Prefix)
			listing = append(listing, info)
		}
	}
	w.inPostgres = inPostgres
	return journal.NewSource(w.bucket(), retry.New(archive.DownloadPolicy), listing, inPostgres, w.archive.Log), nil
}

func (w *WAL) bucket() store.Bucket { return store.Under(w.archive.Bucket, w.archive.Prefix) }

// loadCatalog makes the newest state of the catalog in a temporary directory.
func (w *WAL) loadCatalog(ctx context.Context, source *journal.Source) error {
	a := w.archive
	a.Progress.Begin("reading the catalog's journal", 0)
	dir, err := os.MkdirTemp("", "yarder-snapshot-")
	if err != nil {
		return fmt.Errorf("%w (set TMPDIR)", err)
	}
	w.dir = dir

	opened, state, err := source.Load(ctx, filepath.Join(dir, "catalog.sqlite"), journal.Target{})
	if err != nil {
		return err
	}
	objects, err := opened.Inventory(ctx)
	if err != nil {
		return errors.Join(err, opened.Close())
	}

	w.catalog = opened
	w.state = state
	w.Snapshot = a.Prefix + state.Snapshot.Key
	w.AsOf = time.UnixMilli(state.Header.Time).UTC()
	w.addProblems(state.Problems)
	w.objects = map[string]catalog.Object{}
	for _, object := range objects {
		w.objects[object.Key] = object
	}
	// The reader looks in dir first, where there is no WAL file, and then in the bucket.
	w.reader = wal.NewReader(dir, w.bucket(), archive.DownloadPolicy, walCacheBytes, a.Log)
	return nil
}

func (w *WAL) addProblems(problems []journal.Problem) {
	for _, p := range problems {
		kind := archive.Damaged
		if p.Missing {
			kind = archive.Missing
		}
		w.journalProblems = append(w.journalProblems, archive.Problem{Kind: kind, Object: w.archive.Prefix + p.Key, Cause: p.Cause})
	}
}

// stateStillHolds reports whether a broker cannot have deleted any object that the loaded state uses.
func (w *WAL) stateStillHolds(ctx context.Context) (bool, error) {
	if len(w.state.Problems) > 0 {
		return false, nil
	}
	if time.Since(w.journalListedAt).Milliseconds() < w.state.Header.GraceMillis {
		return true, nil
	}

	hasLaterFile, err := w.archive.Exists(ctx, w.archive.Prefix+journal.FileKey(w.state.Header.Number+1))
	if err != nil || hasLaterFile {
		return false, err
	}
	// The later file may have come and gone, but not before the snapshot did.
	return w.archive.Exists(ctx, w.Snapshot)
}
