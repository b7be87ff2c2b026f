package archive

import (
	"context"
	"encoding/json"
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
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// clusterFile is what marks a prefix as a broker's.
	clusterFile = "cluster.json"
	// walCacheBytes holds the blocks of WAL files that neighbouring partitions share.
	walCacheBytes = 64 << 20
	// snapshotTries allows for a running broker, which deletes a snapshot once it has written newer ones.
	snapshotTries = 3
)

// A WAL describes the WAL files in a broker's prefix.
//
// A WAL file does not say which offsets its batches got, whether they were accepted, or whether they have been rolled
// into segments since. Only the catalog does. So what is known comes from the catalog's newest snapshot, and the files
// that it does not cover, which are all of them for a catalog in PostgreSQL, are counted as unaccounted for.
type WAL struct {
	Files int   `json:"files"` // including those that have been rolled, and wait to be deleted
	Bytes int64 `json:"bytes"`

	Snapshot string    `json:"snapshot,omitempty"`
	AsOf     time.Time `json:"asOf,omitzero"`
	// Partitions are those that have records in WAL files and in no segment.
	Partitions []*Tail `json:"partitions"`
	// Records is how many Verify has read of those.
	Records int64 `json:"records,omitempty"`

	UnaccountedFiles  int    `json:"unaccountedFiles"`
	UnaccountedBytes  int64  `json:"unaccountedBytes"`
	UnaccountedReason string `json:"unaccountedReason,omitempty"`

	archive     *Archive
	files       map[string]store.Info     // by the key without the prefix, as in the catalog
	known       map[string]catalog.Object // the snapshot's objects, by key
	unaccounted []store.Info
	damage      *Problem // of the snapshot
	// coversListing says that the snapshot was still there after the segments were listed, and so none that it names had been deleted.
	coversListing bool

	dir     string           // holds the catalog
	catalog *catalog.Catalog // nil without a usable snapshot
	reader  *wal.Reader
}

// openWAL returns nil if the prefix holds neither WAL files nor snapshots.
func (a *Archive) openWAL(ctx context.Context) (*WAL, error) {
	for try := 1; ; try++ {
		w := &WAL{archive: a, Partitions: []*Tail{}, files: map[string]store.Info{}}
		err := w.open(ctx)
		if err == nil && (w.Files > 0 || w.Snapshot != "" || w.damage != nil) {
			return w, nil
		}
		w.Close()
		if store.ClassOf(err) != store.NotFound || try == snapshotTries {
			return nil, err
		}
	}
}

// Close removes the copy of the snapshot. A nil *WAL needs none, and allows it.
func (w *WAL) Close() {
	if w == nil {
		return
	}
	if w.catalog != nil {
		_ = w.catalog.Close() // It is a scratch copy.
	}
	if w.dir != "" {
		_ = os.RemoveAll(w.dir)
	}
}

// open lists the snapshots, lists the WAL files, and then downloads the newest snapshot. A broker writes a snapshot after
// the files that it names and deletes it before them, so in this order a file that the listing lacks is really missing.
func (w *WAL) open(ctx context.Context) error {
	a := w.archive
	a.Progress.Begin("listing WAL files", 0)
	snapshot, taken, err := a.newestSnapshot(ctx)
	if err != nil {
		return err
	}
	listing, err := a.retrier.List(ctx, a.Log, a.Bucket, a.Prefix+wal.Prefix)
	if err != nil {
		return err
	}
	var keys []string
	for _, info := range listing {
		key := strings.TrimPrefix(info.Key, a.Prefix)
		if _, ok := wal.ParseKey(key); ok {
			keys = append(keys, key)
			w.files[key] = info
			w.Files++
			w.Bytes += info.Size
		}
	}
	if snapshot == "" && w.Files == 0 {
		return nil
	}

	known, reason, err := w.inventory(ctx, snapshot)
	if err != nil {
		return err
	}
	w.known = known
	if w.catalog != nil {
		w.Snapshot = snapshot
		w.AsOf = taken
	}
	for _, key := range keys {
		if info := w.files[key]; !accountsFor(known[key], info) {
			w.unaccounted = append(w.unaccounted, info)
			w.UnaccountedFiles++
			w.UnaccountedBytes += info.Size
			w.UnaccountedReason = reason
		}
	}
	return nil
}

// accountsFor reports whether a snapshot's row, which is zero if there is none, covers all of a file.
func accountsFor(row catalog.Object, file store.Info) bool {
	switch row.State {
	case catalog.Stored, catalog.Swept, catalog.Garbage:
		return true
	default: // The file was still being written.
		return row.Size >= file.Size
	}
}

func (a *Archive) newestSnapshot(ctx context.Context) (key string, taken time.Time, err error) {
	listing, err := a.retrier.List(ctx, a.Log, a.Bucket, a.Prefix+janitor.SnapshotPrefix)
	newest := int64(-1)
	for _, info := range listing {
		id, at, parseErr := janitor.ParseSnapshotKey(strings.TrimPrefix(info.Key, a.Prefix))
		if parseErr == nil && id > newest {
			newest, key, taken = id, info.Key, at
		}
	}
	return key, taken, err
}

// inventory opens the snapshot if it can. It returns the objects that it knows, by key, and why any other file is unaccounted for.
func (w *WAL) inventory(ctx context.Context, snapshot string) (known map[string]catalog.Object, reason string, err error) {
	inPostgres, err := w.archive.catalogIsInPostgres(ctx)
	switch {
	case err != nil:
		return nil, "", err
	case inPostgres: // Any snapshot is from before the catalog moved there.
		return nil, "only the catalog in PostgreSQL knows which of their records have been rolled", nil
	case snapshot == "":
		return nil, "the bucket has no snapshot of the catalog to say which of their records have been rolled", nil
	}

	objects, err := w.openSnapshot(ctx, snapshot)
	if failing(ctx, err) || store.ClassOf(err) == store.NotFound {
		return nil, "", err
	}
	if err != nil {
		kind := "unreadable"
		if Damage(err) {
			kind = "damaged"
		}
		w.damage = &Problem{Kind: kind, Object: snapshot, Cause: err.Error()}
		return nil, fmt.Sprintf("the catalog's snapshot %s cannot be read: %v", snapshot, err), nil
	}
	known = map[string]catalog.Object{}
	for _, object := range objects {
		known[object.Key] = object
	}
	return known, "they were written after the catalog's newest snapshot", nil
}

func (a *Archive) catalogIsInPostgres(ctx context.Context) (bool, error) {
	var text strings.Builder
	err := a.download(ctx, a.Prefix+clusterFile, func(object *store.Object) error {
		text.Reset()
		_, err := io.Copy(&text, io.LimitReader(object, 64<<10))
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return false, nil
	}
	var cluster struct {
		Postgres bool `json:"postgres"`
	}
	_ = json.Unmarshal([]byte(text.String()), &cluster) // The records can be read without this file.
	return cluster.Postgres, err
}

// download gives a whole object to read, and again after each failure that is worth a retry.
func (a *Archive) download(ctx context.Context, key string, read func(*store.Object) error) error {
	return a.downloads.Do(ctx, retry.Request{What: "read " + key, Log: a.Log, Send: func(ctx context.Context) error {
		object, err := a.Bucket.Get(ctx, key, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		return read(object)
	}})
}

func (w *WAL) openSnapshot(ctx context.Context, key string) ([]catalog.Object, error) {
	a := w.archive
	a.Progress.Begin("reading the catalog's snapshot", 0)
	dir, err := os.MkdirTemp("", "yarder-snapshot-")
	if err != nil {
		return nil, fmt.Errorf("%w (set TMPDIR)", err)
	}
	w.dir = dir
	path := filepath.Join(dir, "catalog.sqlite")
	if err := a.download(ctx, key, func(object *store.Object) error { return unpack(object, path) }); err != nil {
		return nil, err
	}
	c, err := catalog.OpenSQLite(ctx, path)
	if err != nil {
		return nil, err
	}
	objects, err := c.Inventory(ctx)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	w.catalog = c
	// The reader looks in dir first, where there is no WAL file.
	w.reader = wal.NewReader(dir, store.Under(a.Bucket, a.Prefix), downloadPolicy, walCacheBytes, a.Log)
	return objects, nil
}

// A watchedReader remembers its reader's failure, so that a parser's error can be told from the network's.
type watchedReader struct {
	reader io.Reader
	err    error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

// blame returns the reader's failure if it had one, and otherwise takes a parser's error for damage.
func (r *watchedReader) blame(parseErr error) error {
	if parseErr == nil || r.err != nil {
		return r.err
	}
	return &store.Error{Class: store.Corrupt, Err: parseErr}
}

// unpack decompresses a snapshot into a file.
func unpack(packed io.Reader, path string) error {
	source := &watchedReader{reader: packed}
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
	plain := &watchedReader{reader: decoder}
	size, err := io.Copy(file, plain)
	switch {
	case plain.err != nil:
		return source.blame(plain.err)
	case err == nil && size == 0:
		return store.Errorf(store.Corrupt, "it is empty")
	}
	return err
}
