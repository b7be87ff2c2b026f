package janitor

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
	snapshotTime = "20060102T150405.000Z"
	// keptSnapshots leaves a restore something to fall back on.
	keptSnapshots = 3
)

var snapshotKey = regexp.MustCompile(`^` + SnapshotPrefix + `(\d{20})-(.*)\.v1\.sqlite\.zst$`)

// ParseSnapshotKey returns a snapshot's id and the time that it was begun.
func ParseSnapshotKey(key string) (id int64, taken time.Time, err error) {
	match := snapshotKey.FindStringSubmatch(key)
	if match == nil {
		return 0, taken, fmt.Errorf("%s is not a snapshot of version 1", key)
	}
	id, idErr := strconv.ParseInt(match[1], 10, 64)
	taken, err = time.Parse(snapshotTime, match[2])
	return id, taken, errors.Join(idErr, err)
}

type snapshotter struct{ nextSnapshot time.Time }

func (j *Janitor) snapshotIfDue(ctx context.Context) error {
	if time.Now().Before(j.nextSnapshot) {
		return nil
	}
	return j.Snapshot(ctx)
}

// Snapshot saves the catalog to the bucket if it has changed. The snapshot goes
// up after every WAL file that it refers to, so the bucket alone can serve it whole.
func (j *Janitor) Snapshot(ctx context.Context) (err error) {
	state, err := j.Catalog.Unsaved(ctx)
	if state == 0 || err != nil {
		return err
	}
	// A copy made during an outage would be stale by the time that it could go up.
	if status := j.WAL.Status(); status.Files > 1 && time.Since(status.Oldest) > j.SnapshotInterval {
		if err := j.WAL.Drain(ctx); err != nil {
			return err
		}
	}
	started := time.Now()
	reserved, err := j.Catalog.Reserve(ctx, catalog.Snapshot, catalog.Reserved, 1, func(_ int, id int64) string {
		return fmt.Sprintf("%s%020d-%s.v1.sqlite.zst", SnapshotPrefix, id, started.UTC().Format(snapshotTime))
	})
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, j.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, reserved...))
	}()
	packed, size, err := j.pack(ctx)
	if err != nil {
		return err
	}
	defer packed.Close()
	j.nextSnapshot = started.Add(max(j.SnapshotInterval, restFactor*time.Since(started)))
	if err := j.WAL.Drain(ctx); err != nil {
		return err
	}
	if err := j.Owns(ctx); err != nil { // or a restore could take this for the newest
		return err
	}
	if _, err := j.Engine.Upload(ctx, j.Log, reserved[0].Key, upload.File{Data: packed, Size: size}); err != nil {
		return err
	}
	j.Log.Debug("saved a snapshot", "key", reserved[0].Key, "bytes", size, "took", time.Since(started))
	return j.Catalog.Saved(ctx, reserved[0], state)
}

// pack returns a compressed copy of the catalog, in a file that has no name.
func (j *Janitor) pack(ctx context.Context) (_ *os.File, size int64, err error) {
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
	packed, err := os.CreateTemp(j.Scratch, "snapshot-")
	if err != nil {
		return nil, 0, err
	}
	defer os.Remove(packed.Name())
	encoder, err := zstd.NewWriter(packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	if err == nil {
		_, err = io.Copy(encoder, plain)
		err = errors.Join(err, encoder.Close())
	}
	if err == nil {
		size, err = packed.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		return nil, 0, errors.Join(err, packed.Close())
	}
	return packed, size, nil
}

// retireSnapshots gives up all but the newest few, and of those all but the newest once the grace period has passed.
func (j *Janitor) retireSnapshots(ctx context.Context) error {
	snapshots, err := j.Catalog.Objects(ctx, catalog.Snapshot, catalog.Stored, math.MaxInt32)
	retired := 0
	for retired < len(snapshots)-1 && (retired < len(snapshots)-keptSnapshots || j.Catalog.Now().Sub(time.UnixMilli(snapshots[retired].Since)) > j.Grace) {
		retired++
	}
	if err != nil || retired == 0 {
		return err
	}
	return j.Catalog.Discard(ctx, catalog.Stored, snapshots[:retired]...)
}
