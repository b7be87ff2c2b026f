package offline

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	maxClusterFileSize = 64 << 10
	// snapshotTries allows for a running broker, which deletes a snapshot once it has written newer ones.
	snapshotTries = 3
)

// A WAL describes the WAL files in a broker's prefix.
//
// A WAL file does not say which offsets its batches got, whether they were accepted, or whether they have been rolled
// into packs since. Only the catalog does. So what is known comes from the catalog's newest snapshot, and the files
// that it does not cover, which are all of them for a catalog in PostgreSQL, are counted as unaccounted for.
type WAL struct {
	Files int   `json:"files"` // including those that have been rolled, and wait to be deleted
	Bytes int64 `json:"bytes"`

	Snapshot string    `json:"snapshot,omitempty"`
	AsOf     time.Time `json:"asOf,omitzero"`
	// Partitions are those that have records in WAL files and in no pack or segment.
	Partitions []*Tail `json:"partitions"`
	// Records is how many of those records VerifyWAL has read.
	Records int64 `json:"records,omitempty"`

	UnaccountedFiles  int    `json:"unaccountedFiles"`
	UnaccountedBytes  int64  `json:"unaccountedBytes"`
	UnaccountedReason string `json:"unaccountedReason,omitempty"`

	archive     *archive.Archive
	files       map[string]store.Info // by the key without the prefix, as in the catalog
	unaccounted []store.Info

	dir             string                    // holds the local copy of the snapshot
	catalog         snapshotCatalog           // nil without a usable snapshot
	objects         map[string]catalog.Object // the snapshot's, by key
	reader          *wal.Reader
	snapshotProblem *archive.Problem
	// snapshotOutlivedListing says that the snapshot was still there after the segments were listed,
	// and so none that it names had been deleted.
	snapshotOutlivedListing bool
}

// openWAL returns nil if the prefix holds neither WAL files nor snapshots.
func openWAL(ctx context.Context, a *archive.Archive) (*WAL, error) {
	for try := 1; ; try++ {
		w := &WAL{archive: a, Partitions: []*Tail{}, files: map[string]store.Info{}}
		err := w.open(ctx)
		isBrokers := w.Files > 0 || w.Snapshot != "" || w.snapshotProblem != nil
		if err == nil && isBrokers {
			return w, nil
		}
		w.close()
		if store.ClassOf(err) != store.NotFound || try == snapshotTries {
			return nil, err
		}
	}
}

// close ignores errors, since the copy of the snapshot is scratch.
func (w *WAL) close() {
	if w.catalog != nil {
		_ = w.catalog.Close()
	}
	if w.dir != "" {
		_ = os.RemoveAll(w.dir)
	}
}

// open lists the snapshots, lists the WAL files, and then downloads the newest snapshot. A broker writes a snapshot after
// the files that it names and deletes it before them, so in this order a file that the listing lacks is really missing.
func (w *WAL) open(ctx context.Context) error {
	w.archive.Progress.Begin("listing WAL files", 0)
	snapshot, taken, err := w.findNewestSnapshot(ctx)
	if err != nil {
		return err
	}
	keys, err := w.listFiles(ctx)
	if err != nil {
		return err
	}
	if snapshot == "" && w.Files == 0 {
		return nil
	}

	reason, err := w.tryOpenSnapshot(ctx, snapshot)
	if err != nil {
		return err
	}
	if w.catalog != nil {
		w.Snapshot = snapshot
		w.AsOf = taken
	}

	for _, key := range keys {
		file := w.files[key]
		if accountsFor(w.objects[key], file) {
			continue
		}
		w.unaccounted = append(w.unaccounted, file)
		w.UnaccountedFiles++
		w.UnaccountedBytes += file.Size
		w.UnaccountedReason = reason
	}
	return nil
}

// listFiles notes the WAL files, and returns their keys in the listing's order.
func (w *WAL) listFiles(ctx context.Context) ([]string, error) {
	listing, err := w.archive.ListObjects(ctx, wal.Prefix)
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, info := range listing {
		key := strings.TrimPrefix(info.Key, w.archive.Prefix)
		if _, ok := wal.ParseKey(key); ok {
			keys = append(keys, key)
			w.files[key] = info
			w.Files++
			w.Bytes += info.Size
		}
	}
	return keys, nil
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

// tryOpenSnapshot opens the snapshot if there is a usable one. It returns the reason to give for files that are unaccounted for.
func (w *WAL) tryOpenSnapshot(ctx context.Context, snapshot string) (reason string, err error) {
	inPostgres, err := w.catalogIsInPostgres(ctx)
	switch {
	case err != nil:
		return "", err
	case inPostgres: // Any snapshot is from before the catalog moved there.
		return "only the catalog in PostgreSQL knows which of their records have been rolled", nil
	case snapshot == "":
		return "the bucket has no snapshot of the catalog to say which of their records have been rolled", nil
	}

	err = w.openSnapshot(ctx, snapshot)
	if err == nil {
		return "they were written after the catalog's newest snapshot", nil
	}
	if archive.IsStoreFailure(ctx, err) || store.ClassOf(err) == store.NotFound {
		return "", err
	}
	kind := archive.Unreadable
	if archive.IsDamage(err) {
		kind = archive.Damaged
	}
	w.snapshotProblem = &archive.Problem{Kind: kind, Object: snapshot, Cause: err.Error()}
	return fmt.Sprintf("the catalog's snapshot %s cannot be read: %v", snapshot, err), nil
}

func (w *WAL) catalogIsInPostgres(ctx context.Context) (bool, error) {
	var text []byte
	err := w.archive.Download(ctx, w.archive.Prefix+ownership.ClusterFileKey, func(object *store.Object) (err error) {
		text, err = io.ReadAll(io.LimitReader(object, maxClusterFileSize))
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return false, nil
	}
	var cluster ownership.ClusterFile
	_ = json.Unmarshal(text, &cluster) // The records can be read without this file.
	return cluster.Postgres, err
}

// Unaccounted says, for people, how many files may hold records that the tools cannot show, and why.
func (w *WAL) Unaccounted() string {
	files := "1 WAL file"
	if w.UnaccountedFiles != 1 {
		files = fmt.Sprint(w.UnaccountedFiles, " WAL files")
	}
	return fmt.Sprintf("%s of %d bytes may hold records that are in no pack yet: %s", files, w.UnaccountedBytes, w.UnaccountedReason)
}
