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

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/upload"
	"github.com/yarder-project/yarder/internal/verdict"
)

const (
	// uploadTimeout ends one call of the engine, so that a long outage is logged. Another follows.
	uploadTimeout = 10 * time.Minute
	uploadPause   = time.Second
)

// uploadAll sends sealed files to the bucket, the oldest first. One that fails
// does not hold up the others.
func (d *Disk) uploadAll(ctx context.Context) {
	var after int64
	var f *localFile
	next := func() bool {
		for _, from := range []int64{after, 0} {
			if i := slices.IndexFunc(d.files, func(f *localFile) bool { return f.sealed && f.ID > from }); i >= 0 {
				f = d.files[i]
				return true
			}
		}
		return false
	}
	for failures := 0; ctx.Err() == nil && d.await(ctx, next) == nil; {
		log, started := d.Log.With("file", f.Key), time.Now()
		if err := verdict.Catch(func() error { return d.upload(ctx, f) }); err != nil {
			if ctx.Err() == nil {
				log.Error("WAL upload failed; it will be tried again", "took", time.Since(started), "cause", err)
			}
			d.spares.drop() // the disk may be too full for the catalog
			after, failures = f.ID, failures+1
			_ = verdict.Sleep(ctx, uploadPause*time.Duration(min(failures, 5)))
			continue
		}
		log.Debug("WAL upload finished", "bytes", f.Size, "took", time.Since(started))
		failures = 0
		d.mu.Lock()
		d.files, d.bytes = slices.DeleteFunc(d.files, func(other *localFile) bool { return other == f }), d.bytes-f.Size
		d.announce()
		d.mu.Unlock()
	}
}

// upload deletes the file before it tells the catalog, since on a full disk the
// catalog cannot be written until then. So a missing file has been uploaded.
func (d *Disk) upload(ctx context.Context, f *localFile) error {
	ctx, deadline := verdict.WithDeadline(ctx, uploadTimeout, fmt.Errorf("not finished within %s", uploadTimeout))
	defer deadline.Stop()
	if f.Size == 0 {
		if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return d.Catalog.Discard(ctx, catalog.Local, f.Object)
	}
	file, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err = d.Bucket.Head(ctx, f.Key); store.ClassOf(err) == store.NotFound {
			d.Damaged(fmt.Errorf("WAL file %s is neither on the disk nor in the bucket", f.path))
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
	return d.Catalog.Advance(ctx, catalog.Local, catalog.Stored, f.Object)
}

// send uploads even a damaged file, whose other frames may be sound. Every read checks what it takes.
func (d *Disk) send(ctx context.Context, f *localFile, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if f.recovered || info.Size() < f.Size {
		if err := Verify(bufio.NewReaderSize(io.NewSectionReader(file, 0, f.Size), 256<<10), f.Size); err != nil {
			d.Damaged(fmt.Errorf("WAL file %s is damaged: %w", f.path, err))
		}
		f.recovered = false
	}
	_, err = d.Engine.Upload(ctx, d.Log, f.Key, upload.File{Data: file, Size: min(f.Size, info.Size())})
	return err
}
