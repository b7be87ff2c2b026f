package wal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	// uploadTimeout ends a file's first call of the engine, so that a long outage is logged. Later calls get longer.
	uploadTimeout = 10 * time.Minute
	uploadPause   = time.Second
	// A lane sends one file at a time. If that one is not up within slowUpload, the next starts beside it.
	slowUpload     = 10 * time.Second
	uploadsPerLane = 2
)

// uploadAll sends the files that next chooses to the bucket, until ctx ends. next runs under mu.
//
// There are two such lanes: one for files that have not been tried, and one for those that have
// failed. So a file that the store refuses, or never answers for, does not hold up the others.
func (d *Disk) uploadAll(ctx context.Context, next func() *localFile) {
	slots := make(chan struct{}, uploadsPerLane)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		f := d.take(ctx, next)
		if f == nil {
			return
		}
		finished := make(chan struct{})
		d.uploader.Go(func() {
			defer func() { <-slots }()
			d.tryUpload(ctx, f)
			close(finished)
		})
		select {
		case <-finished:
		case <-time.After(slowUpload):
		}
	}
}

// take waits until next chooses a file, and marks it as taken. It returns nil once ctx has ended.
func (d *Disk) take(ctx context.Context, next func() *localFile) *localFile {
	var f *localFile
	err := d.await(ctx, func() bool {
		f = next()
		if f != nil {
			f.uploading = true
		}
		return f != nil
	})
	if err != nil || ctx.Err() != nil {
		return nil
	}
	return f
}

// nextUntried returns the oldest sealed file that has not been tried, or nil.
func (d *Disk) nextUntried() *localFile {
	for _, f := range d.files {
		if f.sealed && !f.uploading && f.failures == 0 {
			return f
		}
	}
	return nil
}

// nextFailed returns the file that has waited longest since it failed, or nil.
func (d *Disk) nextFailed() *localFile {
	var next *localFile
	for _, f := range d.files {
		if f.failures > 0 && !f.uploading && (next == nil || f.failedAt.Before(next.failedAt)) {
			next = f
		}
	}
	return next
}

// tryUpload drops a file that has been uploaded, and leaves one that has failed to be tried again, after a pause.
func (d *Disk) tryUpload(ctx context.Context, f *localFile) {
	log, started := d.Log.With("file", f.Key), time.Now()
	err := panics.Catch(func() error { return d.upload(ctx, f) })
	if err == nil {
		log.Debug("WAL upload finished", "bytes", f.Size, "took", time.Since(started))
	} else if ctx.Err() == nil {
		log.Error("WAL upload failed; it will be tried again", "took", time.Since(started), "cause", err)
		d.spares.drop() // the disk may be too full for the catalog
		_ = deadline.Sleep(ctx, uploadPause*time.Duration(min(f.failures+1, 5)))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		d.files = slices.DeleteFunc(d.files, func(other *localFile) bool { return other == f })
		d.bytes -= f.Size
	} else {
		f.uploading = false
		f.failures++
		f.failedAt = time.Now()
	}
	d.announce()
}

// upload deletes the file before it tells the catalog, since on a full disk the
// catalog cannot be written until then. So a missing file has been uploaded.
func (d *Disk) upload(ctx context.Context, f *localFile) error {
	timeout := uploadTimeout << min(f.failures, 2) // on a slow link, the lanes' uploads may share the bandwidth
	ctx, timeLimit := deadline.With(ctx, timeout, fmt.Errorf("not finished within %s", timeout))
	defer timeLimit.Stop()
	if f.Size == 0 {
		if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return d.Catalog.Discard(ctx, catalog.Local, f.Object)
	}
	if f.recovered && d.Owns != nil {
		if err := d.Owns(ctx); err != nil {
			return err
		}
	}
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = d.Bucket.Head(ctx, f.Key); store.ClassOf(err) == store.NotFound {
			d.reportDamage(ctx, f, nil, fmt.Errorf("WAL file %s is neither on the disk nor in the bucket, where a copy belongs as %s", f.path, f.Key))
			err = nil
		}
	} else if err == nil {
		if err = errors.Join(d.send(ctx, f, file), file.Close()); err == nil {
			err = d.spares.retire(f.path)
		}
	}
	if err != nil {
		return err
	}
	return d.Catalog.SetState(ctx, catalog.Local, catalog.Stored, f.Object)
}

// send uploads even a damaged file, whose other frames may be sound. Every read checks what it takes.
func (d *Disk) send(ctx context.Context, f *localFile, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if f.recovered || info.Size() < f.Size {
		if err := Verify(bufio.NewReaderSize(io.NewSectionReader(file, 0, f.Size), 256<<10), f.Size); err != nil {
			d.reportDamage(ctx, f, file, fmt.Errorf("WAL file %s is damaged: %w", f.path, err))
		}
		f.recovered = false
	}
	_, err = d.Engine.Upload(ctx, d.Log, f.Key, upload.File{Data: file, Size: min(f.Size, info.Size())})
	return err
}
