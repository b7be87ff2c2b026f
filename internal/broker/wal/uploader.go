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
	// uploadTimeout ends a file's first upload, so that a long outage is logged. It doubles with each failure,
	// up to maxTimeoutDoublings times, because on a slow link several uploads may be sharing the bandwidth.
	uploadTimeout       = 10 * time.Minute
	maxTimeoutDoublings = 2
	// The pause after a failed upload grows by retryPause with each failure, up to maxRetryPause.
	retryPause    = time.Second
	maxRetryPause = 5 * time.Second
	// An upload loop sends one file at a time. If that takes longer than slowUpload, the next starts beside it.
	slowUpload     = 10 * time.Second
	uploadsPerLoop = 2

	verifyBufferSize = 256 << 10
)

// uploadLoop sends the files that next chooses to the bucket, until ctx ends. next runs under mu.
//
// There are two such loops: one for files that have not been tried, and one for those that have
// failed. So a file that the store refuses, or never answers for, does not hold up the others.
func (d *Disk) uploadLoop(ctx context.Context, next func() *localFile) {
	slots := make(chan struct{}, uploadsPerLoop)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		f := d.claimFile(ctx, next)
		if f == nil {
			return
		}

		finished := make(chan struct{})
		d.uploads.Go(func() {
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

// claimFile waits until next chooses a file, and marks it as uploading. It returns nil once ctx has ended.
func (d *Disk) claimFile(ctx context.Context, next func() *localFile) *localFile {
	var f *localFile
	err := d.mu.waitUntil(ctx, func() bool {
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
		if f.failures == 0 || f.uploading {
			continue
		}
		if next == nil || f.failedAt.Before(next.failedAt) {
			next = f
		}
	}
	return next
}

// tryUpload uploads a file and forgets it. If that fails, it leaves the file to be tried again after a pause.
func (d *Disk) tryUpload(ctx context.Context, f *localFile) {
	log := d.Log.With("file", f.Key)
	started := time.Now()
	err := panics.Catch(func() error { return d.upload(ctx, f) })
	switch {
	case err == nil:
		log.Debug("WAL upload finished", "bytes", f.Size, "took", time.Since(started))
	case ctx.Err() == nil:
		log.Error("WAL upload failed; it will be tried again", "took", time.Since(started), "cause", err)
		// The cause may be a disk that is too full for the catalog to be written.
		d.recycler.removeAll()
		_ = deadline.Sleep(ctx, min(retryPause*time.Duration(f.failures+1), maxRetryPause))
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
	d.mu.broadcast()
}

// upload moves a file from the disk to the bucket, and then tells the catalog. The file is removed
// first because, on a full disk, the catalog cannot be written until that has freed some space.
// A crash before the removal only makes the next process upload the same file again.
func (d *Disk) upload(ctx context.Context, f *localFile) error {
	timeout := uploadTimeout << min(f.failures, maxTimeoutDoublings)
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
	if err := d.moveToBucket(ctx, f); err != nil {
		return err
	}
	return d.Catalog.SetState(ctx, catalog.Local, catalog.Stored, f.Object)
}

func (d *Disk) moveToBucket(ctx context.Context, f *localFile) error {
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return d.checkUploaded(ctx, f)
	}
	if err != nil {
		return err
	}

	sendErr := d.send(ctx, f, file)
	if err := errors.Join(sendErr, file.Close()); err != nil {
		return err
	}
	return d.recycler.recycle(f.path)
}

// checkUploaded handles a file that is missing from the disk. An earlier attempt should have uploaded it, and
// failed only to tell the catalog. If the bucket lacks it too, it is lost: that is reported, and not tried again.
func (d *Disk) checkUploaded(ctx context.Context, f *localFile) error {
	_, err := d.Bucket.Head(ctx, f.Key)
	if store.ClassOf(err) != store.NotFound {
		return err
	}
	lost := fmt.Errorf("WAL file %s is neither on the disk nor in the bucket, where a copy belongs as %s", f.path, f.Key)
	d.reportDamage(ctx, f, nil, lost)
	return nil
}

// send uploads a file. It verifies one that an earlier process wrote, or that is shorter than it should be.
// Even a damaged file is uploaded, since its other frames may be intact, and every read verifies the batches that it takes.
func (d *Disk) send(ctx context.Context, f *localFile, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if f.recovered || info.Size() < f.Size {
		frames := bufio.NewReaderSize(io.NewSectionReader(file, 0, f.Size), verifyBufferSize)
		if err := Verify(frames, f.Size); err != nil {
			d.reportDamage(ctx, f, file, fmt.Errorf("WAL file %s is damaged: %w", f.path, err))
		}
		f.recovered = false
	}

	_, err = d.Engine.Upload(ctx, d.Log, f.Key, upload.File{Data: file, Size: min(f.Size, info.Size())})
	return err
}
