package janitor

// Snapshots
//
// A lone broker's catalog is an SQLite file on its disk. A snapshot is a compressed copy of that file in the
// bucket, from which the broker is restored if the disk is lost. PostgreSQL has its own backups, and gets none.
//
// Every object that a snapshot refers to is in the bucket for as long as the snapshot may be restored:
//
//   - The snapshot's id is reserved before the catalog is copied. A WAL file or a segment that falls
//     out of use from then on is not deleted before the snapshot is (garbage.go).
//   - The copy may refer to WAL files that are still on the disk, so the WAL is drained after the copy
//     is made and before it is uploaded.
//
// If the broker dies on the way, the catalog still counts as unsaved, and the next process takes another
// snapshot. The reservation is abandoned, and whatever was uploaded under it is deleted as garbage.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// SnapshotPrefix is what the key of every snapshot begins with.
const SnapshotPrefix = "snapshots/"

const (
	snapshotTimeLayout = "20060102T150405.000Z"
	// keptSnapshots is more than one so that a restore has something to fall back on.
	keptSnapshots = 3
	// snapshotWindow is zstd's window, and so bounds the memory that compression takes.
	snapshotWindow = 1 << 20
)

var snapshotKeyPattern = regexp.MustCompile(`^` + SnapshotPrefix + `(\d{20})-(.*)\.v1\.sqlite\.zst$`)

func snapshotKey(id int64, taken time.Time) string {
	return fmt.Sprintf("%s%020d-%s.v1.sqlite.zst", SnapshotPrefix, id, taken.UTC().Format(snapshotTimeLayout))
}

// ParseSnapshotKey returns a snapshot's id and the time that it was begun.
func ParseSnapshotKey(key string) (id int64, taken time.Time, err error) {
	match := snapshotKeyPattern.FindStringSubmatch(key)
	if match == nil {
		return 0, taken, fmt.Errorf("%s is not a snapshot of version 1", key)
	}
	id, idErr := strconv.ParseInt(match[1], 10, 64)
	taken, err = time.Parse(snapshotTimeLayout, match[2])
	return id, taken, errors.Join(idErr, err)
}

func (j *Janitor) snapshotIfDue(ctx context.Context) error {
	if time.Now().Before(j.nextSnapshot) {
		return nil
	}
	return j.Snapshot(ctx)
}

// Snapshot saves the catalog to the bucket, if it has changed since the last snapshot.
func (j *Janitor) Snapshot(ctx context.Context) (err error) {
	state, err := j.Catalog.Unsaved(ctx)
	if state == 0 || err != nil {
		return err
	}
	// A copy that is made during an outage of the store would be stale by the time that it could be uploaded.
	if j.isWALBehind() {
		if err := j.WAL.Drain(ctx); err != nil {
			return err
		}
	}

	started := time.Now()
	keyOf := func(_ int, id int64) string { return snapshotKey(id, started) }
	reserved, err := j.Catalog.Reserve(ctx, catalog.Snapshot, catalog.Reserved, 1, keyOf)
	if err != nil {
		return err
	}
	snapshot := reserved[0]
	defer func() {
		// This does nothing to a snapshot that has been saved, since that is no longer reserved.
		err = errors.Join(err, j.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, snapshot))
	}()

	file, size, err := j.copyCatalog(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	j.nextSnapshot = started.Add(max(j.SnapshotInterval, restFactor*time.Since(started)))

	if err := j.WAL.Drain(ctx); err != nil {
		return err
	}
	// If the bucket has become another catalog's, a restore must not take this snapshot for the newest.
	if err := j.Owns(ctx); err != nil {
		return err
	}
	if _, err := j.Engine.Upload(ctx, j.Log, snapshot.Key, upload.File{Data: file, Size: size}); err != nil {
		return err
	}
	j.Log.Debug("saved a snapshot", "key", snapshot.Key, "bytes", size, "took", time.Since(started))
	return j.Catalog.Saved(ctx, snapshot, state)
}

// isWALBehind reports whether WAL files have been piling up on the disk for longer than the time between snapshots.
func (j *Janitor) isWALBehind() bool {
	status := j.WAL.Status()
	return status.Files > 1 && time.Since(status.Oldest) > j.SnapshotInterval
}

// copyCatalog returns a compressed copy of the catalog, in a file that has been unlinked. The caller must close it.
func (j *Janitor) copyCatalog(ctx context.Context) (_ *os.File, size int64, err error) {
	path := filepath.Join(j.Scratch, "snapshot.sqlite")
	defer os.Remove(path)
	if err := j.Catalog.CopyTo(ctx, path); err != nil {
		return nil, 0, err
	}
	plain, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer plain.Close()

	compressed, err := os.CreateTemp(j.Scratch, "snapshot-")
	if err != nil {
		return nil, 0, err
	}
	defer os.Remove(compressed.Name())
	size, err = compress(compressed, plain)
	if err != nil {
		return nil, 0, errors.Join(err, compressed.Close())
	}
	return compressed, size, nil
}

// compress fills an empty file, and returns its size.
func compress(to *os.File, from io.Reader) (size int64, err error) {
	encoder, err := zstd.NewWriter(to,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(snapshotWindow))
	if err != nil {
		return 0, err
	}
	_, copyErr := io.Copy(encoder, from)
	if err := errors.Join(copyErr, encoder.Close()); err != nil {
		return 0, err
	}
	return to.Seek(0, io.SeekCurrent)
}

// discardOldSnapshots makes garbage of the snapshots that are no longer kept, the oldest first.
func (j *Janitor) discardOldSnapshots(ctx context.Context) error {
	snapshots, err := j.Catalog.Objects(ctx, catalog.Snapshot, catalog.Stored, math.MaxInt32)
	if err != nil {
		return err
	}
	var old []catalog.Object
	for i, snapshot := range snapshots {
		if j.keepsSnapshot(snapshot, len(snapshots)-1-i) {
			break
		}
		old = append(old, snapshot)
	}
	if len(old) == 0 {
		return nil
	}
	return j.Catalog.Discard(ctx, catalog.Stored, old...)
}

// keepsSnapshot reports whether a snapshot is kept, given how many newer ones there are.
func (j *Janitor) keepsSnapshot(snapshot catalog.Object, newer int) bool {
	switch {
	case newer == 0:
		return true
	case newer >= keptSnapshots:
		return false
	default:
		return j.Catalog.Now().Sub(time.UnixMilli(snapshot.Since)) <= j.Grace
	}
}
