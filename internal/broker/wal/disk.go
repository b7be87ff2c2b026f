package wal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// DiskOptions configure a Disk.
type DiskOptions struct {
	Dir string
	// A file is sealed, and then uploaded, at this size or age.
	FileBytes int64
	FileAge   time.Duration
	// MaxBytes caps what waits on the disk.
	MaxBytes int64

	Catalog Catalog
	Bucket  store.Bucket
	Engine  *upload.Engine
	Create  func(path string) (File, error)
	Log     *slog.Logger
	// Damaged is told of a file that does not verify.
	Damaged func(error)
	// Owns, if set, fails unless the bucket is this catalog's. It is asked before a file of an earlier process
	// is uploaded. If the data directory was copied, such a file may be a shorter copy of one that the
	// original broker has uploaded under the same key, and must not overwrite it.
	Owns func(context.Context) error
}

// A localFile is a WAL file that is not known to be in the bucket.
type localFile struct {
	catalog.Object // Size is what has been synced
	path           string
	createdAt      time.Time
	// sealed says that it takes no more frames, and can be uploaded.
	sealed bool
	// recovered says that an earlier process wrote it.
	recovered bool

	// These change only under the Disk's mu.
	uploading bool
	failures  int // of its uploads
	failedAt  time.Time
}

// Disk is a Log that syncs frames to a local file, so an append does not wait for the store.
// Until the file has been uploaded, this disk holds the only copy of its records.
//
// A file goes through these steps:
//
//  1. Its key is reserved in the catalog, in the state catalog.Local, and the file is created.
//  2. Frames are appended and synced. The commit of each records in the catalog where it ends.
//  3. It is sealed: when it is large or old enough, when the WAL is full, or when a write has failed.
//  4. It is uploaded, removed from the disk, and marked catalog.Stored, in that order (uploader.go).
//
// After a crash, the catalog lists the files that are still local, each with the end of its last
// committed frame. The next process seals them at that size, and uploads them. A torn or uncommitted
// frame at the end of a file lies past that size, and is never looked at.
type Disk struct {
	DiskOptions
	stopUploads context.CancelFunc
	uploads     sync.WaitGroup
	recycler    recycler

	writeMu  sync.Mutex      // held across a write and its sync; taken before mu
	current  *localFile      // the file that takes frames, or nil
	file     File            // current, open for writing
	reserved *catalog.Object // the key for the next file, kept if that could not be created

	mu           condition    // guards the rest; broadcast when a file is sealed, has failed to upload, or has been uploaded
	files        []*localFile // the oldest first
	bytes        int64
	lastErr      error // of the last append
	lastAppendAt time.Time
}

// OpenDisk takes over the files that an earlier process left, and starts uploading.
func OpenDisk(ctx context.Context, opts DiskOptions) (*Disk, error) {
	d := &Disk{DiskOptions: opts}
	if err := d.recoverFiles(ctx); err != nil {
		return nil, fmt.Errorf("recover the WAL in %s: %w", d.Dir, err)
	}

	ctx, d.stopUploads = context.WithCancel(context.WithoutCancel(ctx))
	d.uploads.Go(func() { d.uploadLoop(ctx, d.nextUntried) })
	d.uploads.Go(func() { d.uploadLoop(ctx, d.nextFailed) })
	return d, nil
}

// recoverFiles lists the files of an earlier process. It reads none of them, so it is quick however much is waiting.
func (d *Disk) recoverFiles(ctx context.Context) error {
	if err := errors.Join(os.MkdirAll(d.Dir, 0o700), SyncDir(filepath.Dir(d.Dir))); err != nil {
		return err
	}

	objects, err := d.Catalog.Objects(ctx, catalog.WAL, catalog.Local, math.MaxInt32)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, object := range objects {
		known[path.Base(object.Key)] = true
		d.files = append(d.files, &localFile{
			Object:    object,
			path:      localPath(d.Dir, object.Key),
			createdAt: time.UnixMilli(object.Since),
			sealed:    true,
			recovered: true,
		})
		d.bytes += object.Size
	}

	entries, err := os.ReadDir(d.Dir)
	for _, entry := range entries {
		file := filepath.Join(d.Dir, entry.Name())
		switch {
		case path.Ext(entry.Name()) == recycledSuffix:
			d.recycler.paths = append(d.recycler.paths, file)
		case !known[entry.Name()]:
			d.Log.Warn("leaving alone a file in the WAL's directory that the catalog does not expect there", "file", file)
		}
	}
	return err
}

func localPath(dir, key string) string { return filepath.Join(dir, path.Base(key)) }

// Pace implements Log: the next append starts as soon as the last one ends.
func (d *Disk) Pace() (int, time.Duration) { return 1, 0 }

// Append implements Log.
func (d *Disk) Append(ctx context.Context, flush Flush) (catalog.Frame, error) {
	d.writeMu.Lock()
	defer d.writeMu.Unlock()
	frame, err := d.writeFrame(ctx, flush)
	if err != nil {
		// The disk may be full.
		d.recycler.removeAll()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastErr = err
	d.lastAppendAt = time.Now()
	return frame, err
}

var errFull = errors.New("the WAL is full")

// checkRoom fails if the WAL has reached MaxBytes. The caller holds mu.
func (d *Disk) checkRoom() error {
	if d.bytes < d.MaxBytes {
		return nil
	}
	return fmt.Errorf("%w: %d bytes wait for the store, and the cap is %d", errFull, d.bytes, d.MaxBytes)
}

// writeFrame writes a frame to the current file, and syncs it. The caller holds writeMu.
func (d *Disk) writeFrame(ctx context.Context, flush Flush) (catalog.Frame, error) {
	d.mu.Lock()
	err := d.checkRoom()
	d.mu.Unlock()
	if err != nil {
		return catalog.Frame{}, err
	}
	if d.current == nil {
		if err := d.createFile(ctx); err != nil {
			return catalog.Frame{}, err
		}
	}

	f := d.current
	pieces, end := encodeFrame(flush, f.Size)
	err = d.file.Write(pieces)
	if err == nil {
		err = d.file.Sync()
	}
	if err != nil {
		// After a failed sync the kernel may report the lost pages as clean, so this file takes no more frames.
		d.seal()
		return catalog.Frame{}, fmt.Errorf("write the WAL: %w", err)
	}

	d.mu.Lock()
	d.bytes += end - f.Size
	f.Size = end
	isFull := d.checkRoom() != nil
	d.mu.Unlock()
	if end >= d.FileBytes || isFull {
		d.seal()
	}
	return flush.frameIn(f.Object, end), nil
}

// createFile makes a new file the current one. The caller holds writeMu.
func (d *Disk) createFile(ctx context.Context) (err error) {
	if d.reserved == nil {
		objects, err := d.Catalog.Reserve(ctx, catalog.WAL, catalog.Local, 1, newKey)
		if err != nil {
			return err
		}
		d.reserved = &objects[0]
	}

	f := &localFile{Object: *d.reserved, path: localPath(d.Dir, d.reserved.Key), createdAt: time.Now()}
	d.recycler.reuse(f.path)
	d.file, err = d.Create(f.path)
	if err != nil {
		return fmt.Errorf("write the WAL: %w", err)
	}
	d.current = f
	d.reserved = nil

	d.mu.Lock()
	d.files = append(d.files, f)
	d.mu.Unlock()

	time.AfterFunc(d.FileAge, func() {
		d.writeMu.Lock()
		defer d.writeMu.Unlock()
		if d.current == f {
			d.seal()
		}
	})
	return nil
}

// seal hands the current file to the uploader. The caller holds writeMu.
func (d *Disk) seal() {
	if d.current == nil {
		return
	}
	// An error does not matter, since every frame that counts has been synced.
	_ = d.file.Close()

	d.mu.Lock()
	defer d.mu.Unlock()
	d.current.sealed = true
	d.current = nil
	d.mu.broadcast()
}

// Drain implements Log.
func (d *Disk) Drain(ctx context.Context) error {
	d.writeMu.Lock()
	d.seal()
	d.mu.Lock()
	waiting := slices.Clone(d.files)
	d.mu.Unlock()
	d.writeMu.Unlock()
	if len(waiting) == 0 {
		return nil
	}

	// Files that are created from now on have higher ids, and are not waited for.
	newest := waiting[len(waiting)-1]
	return d.mu.waitUntil(ctx, func() bool { return len(d.files) == 0 || d.files[0].ID > newest.ID })
}

// Status implements Log.
func (d *Disk) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	status := Status{Files: len(d.files), Bytes: d.bytes, Refusing: d.checkRoom()}
	// An append that found the WAL full says nothing once there is room again.
	if status.Refusing == nil && time.Since(d.lastAppendAt) < failureMemory && !errors.Is(d.lastErr, errFull) {
		status.Refusing = d.lastErr
	}
	if len(d.files) > 0 {
		status.Oldest = d.files[0].createdAt
	}
	return status
}

// Close implements Log. Files that have not been uploaded stay for the next process.
func (d *Disk) Close() {
	d.writeMu.Lock()
	d.seal()
	d.writeMu.Unlock()

	d.stopUploads()
	d.uploads.Wait()
	d.recycler.removeAll()
}
