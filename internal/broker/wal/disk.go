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
	// A file is sealed, and leaves for the bucket, at this size or age.
	FileBytes int64
	FileAge   time.Duration
	// MaxBytes caps what waits on the disk.
	MaxBytes int64

	Catalog *catalog.Catalog
	Bucket  store.Bucket
	Engine  *upload.Engine
	Create  func(path string) (File, error)
	Log     *slog.Logger
	// Damaged is told of a file that does not verify.
	Damaged func(error)
	// Owns, if set, is asked before a file of an earlier process is uploaded. In a copy of a data directory,
	// such a file may be a shorter copy of one that the original has uploaded under the same key.
	Owns func(context.Context) error
}

// A localFile is a WAL file that is not known to be in the bucket.
type localFile struct {
	catalog.Object // Size is what has been synced
	path           string
	born           time.Time
	sealed         bool
	// recovered says that an earlier process wrote it.
	recovered bool

	// These change only under the Disk's mu.
	uploading bool
	failures  int // of its uploads
	failedAt  time.Time
}

// Disk is a Log that syncs frames to local files, and uploads each file once it is sealed.
type Disk struct {
	DiskOptions
	stop     context.CancelFunc
	uploader sync.WaitGroup

	writing sync.Mutex // held across a write and its sync; taken before mu
	current *localFile
	file    File
	next    []catalog.Object // reserved for a file that could not be made
	spares  spares

	mu        sync.Mutex
	files     []*localFile // the oldest first
	bytes     int64
	changed   chan struct{} // closed and replaced when a file is sealed, has failed to upload, or has left
	refusing  error
	refusedAt time.Time
}

// OpenDisk takes over the files that an earlier process left, and starts uploading.
func OpenDisk(ctx context.Context, opts DiskOptions) (*Disk, error) {
	d := &Disk{DiskOptions: opts, changed: make(chan struct{})}
	if err := d.recover(ctx); err != nil {
		return nil, fmt.Errorf("recover the WAL in %s: %w", d.Dir, err)
	}
	ctx, d.stop = context.WithCancel(context.WithoutCancel(ctx))
	d.uploader.Go(func() { d.uploadAll(ctx, d.nextUntried) })
	d.uploader.Go(func() { d.uploadAll(ctx, d.nextFailed) })
	return d, nil
}

// recover reads no data, so it is quick however much is waiting. A torn or
// uncommitted tail lies past the size that the catalog has, and is never looked at.
func (d *Disk) recover(ctx context.Context) error {
	if err := errors.Join(os.MkdirAll(d.Dir, 0o700), SyncDir(filepath.Dir(d.Dir))); err != nil {
		return err
	}
	objects, err := d.Catalog.Objects(ctx, catalog.WAL, catalog.Local, math.MaxInt32)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, o := range objects {
		known[path.Base(o.Key)] = true
		d.files = append(d.files, &localFile{Object: o, path: localPath(d.Dir, o.Key), born: time.UnixMilli(o.Since), sealed: true, recovered: true})
		d.bytes += o.Size
	}
	entries, err := os.ReadDir(d.Dir)
	for _, entry := range entries {
		if path.Ext(entry.Name()) == spareSuffix {
			d.spares.paths = append(d.spares.paths, filepath.Join(d.Dir, entry.Name()))
		} else if !known[entry.Name()] {
			d.Log.Warn("leaving alone a file in the WAL's directory that the catalog does not expect there", "file", filepath.Join(d.Dir, entry.Name()))
		}
	}
	return err
}

func localPath(dir, key string) string { return filepath.Join(dir, path.Base(key)) }

// Pace implements Log: the next flush starts as soon as the last one ends.
func (d *Disk) Pace() (int, time.Duration) { return 1, 0 }

// Append implements Log.
func (d *Disk) Append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error) {
	d.writing.Lock()
	defer d.writing.Unlock()
	frame, err := d.append(ctx, appends)
	if err != nil {
		d.spares.drop() // the disk may be full
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refusing, d.refusedAt = err, time.Now()
	return frame, err
}

var errFull = errors.New("the WAL is full")

func (d *Disk) full() error {
	if d.bytes < d.MaxBytes {
		return nil
	}
	return fmt.Errorf("%w: %d bytes wait for the store, and the cap is %d", errFull, d.bytes, d.MaxBytes)
}

func (d *Disk) append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error) {
	d.mu.Lock()
	err := d.full()
	d.mu.Unlock()
	if err == nil && d.current == nil {
		err = d.begin(ctx)
	}
	if err != nil {
		return catalog.Frame{}, err
	}
	f := d.current
	pieces, end := encode(appends, f.Size)
	if err = d.file.Write(pieces); err == nil {
		err = d.file.Sync()
	}
	if err != nil {
		// After a failed sync the kernel may report the lost pages as clean, so this file takes no more.
		d.seal()
		return catalog.Frame{}, fmt.Errorf("write the WAL: %w", err)
	}
	d.mu.Lock()
	d.bytes, f.Size = d.bytes+end-f.Size, end
	isFull := d.full() != nil
	d.mu.Unlock()
	if end >= d.FileBytes || isFull {
		d.seal()
	}
	return catalog.Frame{File: f.Object, End: end, Appends: appends}, nil
}

func (d *Disk) begin(ctx context.Context) (err error) {
	if len(d.next) == 0 {
		if d.next, err = d.Catalog.Reserve(ctx, catalog.WAL, catalog.Local, 1, newKey); err != nil {
			d.next = nil
			return err
		}
	}
	f := &localFile{Object: d.next[0], path: localPath(d.Dir, d.next[0].Key), born: time.Now()}
	d.spares.reuse(f.path)
	if d.file, err = d.Create(f.path); err != nil {
		return fmt.Errorf("write the WAL: %w", err)
	}
	d.current, d.next = f, nil
	d.mu.Lock()
	d.files = append(d.files, f)
	d.mu.Unlock()
	time.AfterFunc(d.FileAge, func() {
		d.writing.Lock()
		defer d.writing.Unlock()
		if d.current == f {
			d.seal()
		}
	})
	return nil
}

// seal hands the current file to the uploader. The caller holds writing.
func (d *Disk) seal() {
	if d.current == nil {
		return
	}
	_ = d.file.Close() // all that counts has been synced
	d.mu.Lock()
	defer d.mu.Unlock()
	d.current.sealed, d.current = true, nil
	d.announce()
}

func (d *Disk) announce() {
	close(d.changed)
	d.changed = make(chan struct{})
}

// await returns once ready, which runs under mu, is true.
func (d *Disk) await(ctx context.Context, ready func() bool) error {
	for {
		d.mu.Lock()
		done, changed := ready(), d.changed
		d.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Drain implements Log.
func (d *Disk) Drain(ctx context.Context) error {
	d.writing.Lock()
	d.seal()
	d.mu.Lock()
	waiting := slices.Clone(d.files)
	d.mu.Unlock()
	d.writing.Unlock()
	return d.await(ctx, func() bool {
		return len(waiting) == 0 || len(d.files) == 0 || d.files[0].ID > waiting[len(waiting)-1].ID
	})
}

// refusalMemory is how long a failed append counts when no other has been tried,
// so that a broker that was taken out of service for it gets another chance.
const refusalMemory = 15 * time.Second

// Status implements Log.
func (d *Disk) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := Status{Files: len(d.files), Bytes: d.bytes, Refusing: d.full()}
	if s.Refusing == nil && time.Since(d.refusedAt) < refusalMemory && !errors.Is(d.refusing, errFull) {
		s.Refusing = d.refusing
	}
	if len(d.files) > 0 {
		s.Oldest = d.files[0].born
	}
	return s
}

// Close implements Log. Files that have not left stay for the next process.
func (d *Disk) Close() {
	d.writing.Lock()
	d.seal()
	d.writing.Unlock()
	d.stop()
	d.uploader.Wait()
	d.spares.drop()
}
