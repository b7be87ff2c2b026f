package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// walCacheBytes holds the blocks of WAL files that neighbouring partitions share.
const walCacheBytes = 64 << 20

// findNewestSnapshot returns an empty key if the prefix has no snapshot.
func (w *WAL) findNewestSnapshot(ctx context.Context) (key string, taken time.Time, err error) {
	listing, err := w.archive.ListObjects(ctx, janitor.SnapshotPrefix)
	if err != nil {
		return "", time.Time{}, err
	}
	newestID := int64(-1)
	for _, info := range listing {
		id, at, err := janitor.ParseSnapshotKey(strings.TrimPrefix(info.Key, w.archive.Prefix))
		if err == nil && id > newestID {
			newestID = id
			key = info.Key
			taken = at
		}
	}
	return key, taken, nil
}

// openSnapshot downloads a snapshot into a temporary directory, and opens it as a catalog.
func (w *WAL) openSnapshot(ctx context.Context, key string) error {
	a := w.archive
	a.Progress.Begin("reading the catalog's snapshot", 0)
	dir, err := os.MkdirTemp("", "yarder-snapshot-")
	if err != nil {
		return fmt.Errorf("%w (set TMPDIR)", err)
	}
	w.dir = dir
	path := filepath.Join(dir, "catalog.sqlite")
	if err := a.Download(ctx, key, func(object *store.Object) error { return decompressTo(path, object) }); err != nil {
		return err
	}

	opened, err := catalog.OpenSQLite(ctx, path)
	if err != nil {
		return err
	}
	objects, err := opened.Inventory(ctx)
	if err != nil {
		return errors.Join(err, opened.Close())
	}
	w.catalog = opened
	w.objects = map[string]catalog.Object{}
	for _, object := range objects {
		w.objects[object.Key] = object
	}

	// The reader looks in dir first, where there is no WAL file, and then in the bucket.
	w.reader = wal.NewReader(dir, store.Under(a.Bucket, a.Prefix), archive.DownloadPolicy, walCacheBytes, a.Log)
	return nil
}

// decompressTo writes a snapshot's contents to a file.
func decompressTo(path string, compressed io.Reader) error {
	source := &errorTrackingReader{reader: compressed}
	decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()

	plain := &errorTrackingReader{reader: decoder}
	size, err := io.Copy(file, plain)
	switch {
	case plain.err != nil:
		return source.classify(plain.err)
	case err == nil && size == 0:
		return store.Errorf(store.Corrupt, "it is empty")
	}
	return err
}

// An errorTrackingReader remembers its reader's failure, so that a parser's error can be told from the network's.
type errorTrackingReader struct {
	reader io.Reader
	err    error
}

func (r *errorTrackingReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// classify returns the reader's failure if it had one, and otherwise takes a parser's error for damage.
func (r *errorTrackingReader) classify(parseErr error) error {
	if parseErr == nil || r.err != nil {
		return r.err
	}
	return &store.Error{Class: store.Corrupt, Err: parseErr}
}
