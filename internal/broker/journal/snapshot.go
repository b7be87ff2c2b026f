package journal

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	// A snapshot is due once the files after the last are as large as it is, and at least minBytesPerSnapshot.
	// So snapshots at most double what the journal writes, and a restore reads at most twice the catalog's size.
	minBytesPerSnapshot = 64 << 10
	// It is also due after so many files, since each costs a restore a request.
	maxFilesPerSnapshot = 3600

	// snapshotTimeout ends the upload of a snapshot.
	snapshotTimeout = 25 * time.Minute
	// After reading the whole catalog, the Writer rests for restFactor times as long, to leave the catalog to others.
	restFactor = 20
)

// Snapshot takes a snapshot if one is due, and gives up the files and snapshots that are no longer needed.
func (w *Writer) Snapshot(ctx context.Context) error {
	if !w.IsWriter() || !w.isCapturing.Load() {
		return nil
	}
	history, err := w.Catalog.JournalHistory(ctx)
	if err != nil {
		return err
	}

	now := w.Catalog.Now()
	if isSnapshotDue(history, now, w.SnapshotInterval) && !time.Now().Before(w.nextSnapshot) {
		err := w.takeSnapshot(ctx)
		if errors.Is(err, catalog.ErrStampTaken) {
			return nil
		}
		return err
	}

	oldest, ok := oldestToKeep(history, now.Add(-w.Grace))
	if ok && (oldest > history.OldestNumber || history.HasVersion1) {
		return w.Catalog.PruneJournal(ctx, oldest)
	}
	return nil
}

func isSnapshotDue(h catalog.JournalHistory, now time.Time, interval time.Duration) bool {
	count := len(h.Snapshots)
	if count == 0 || h.Snapshots[count-1].Number < h.RestartNumber {
		return true
	}

	newest := h.Snapshots[count-1]
	switch {
	case h.LaterFiles == 0, now.Sub(time.UnixMilli(newest.Time)) < interval:
		return false
	case count == 1 || h.Snapshots[count-2].Number < h.RestartNumber:
		// A chain with only one snapshot would be lost with it.
		return true
	default:
		return h.LaterBytes >= max(newest.Size, minBytesPerSnapshot) || h.LaterFiles >= maxFilesPerSnapshot
	}
}

// oldestToKeep returns the number of the snapshot from which every state since a time can be made.
// That is never the newest, so that a restore can do without any one snapshot.
func oldestToKeep(h catalog.JournalHistory, since time.Time) (number int64, ok bool) {
	for i, snapshot := range h.Snapshots {
		if i < len(h.Snapshots)-1 && snapshot.Time <= since.UnixMilli() {
			number = snapshot.Number
			ok = true
		}
	}
	return number, ok
}

func (w *Writer) takeSnapshot(ctx context.Context) error {
	// A snapshot that is made while the store is down, or may be another catalog's, would be stale by the time that it is uploaded.
	if err := w.Owns(ctx); err != nil {
		return err
	}
	file, err := os.CreateTemp(w.Scratch, "snapshot-")
	if err != nil {
		return err
	}
	defer file.Close()
	defer os.Remove(file.Name())

	started := time.Now()
	var snapshot catalog.JournalObject
	err = w.inNextStamp(ctx, func(v *catalog.View, reserved catalog.JournalObject) error {
		snapshot = reserved
		return new(encoder).encode(file, w.headerOf(v), v.Tables)
	})
	w.nextSnapshot = time.Now().Add(restFactor * time.Since(started))
	if err != nil {
		return err
	}

	size, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	if err := w.store(ctx, snapshot, upload.File{Data: file, Size: size}, snapshotTimeout); err != nil {
		return err
	}
	w.Log.Debug("saved a snapshot", "key", snapshot.Key, "bytes", size, "took", time.Since(started))
	w.wakeUpload()
	return nil
}
