package offline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const maxClusterFileSize = 64 << 10

// A WAL describes the WAL files in a broker's prefix.
//
// A WAL file does not say which offsets its batches got, whether they were accepted, or whether they have been rolled
// into packs since. Only the catalog does. So what is known comes from the catalog's journal, and the files
// that it does not cover are counted as unaccounted for.
type WAL struct {
	Files int   `json:"files"` // including those that have been rolled, and wait to be deleted
	Bytes int64 `json:"bytes"`

	Snapshot string    `json:"snapshot,omitempty"`
	AsOf     time.Time `json:"asOf,omitzero"`
	// Partitions are those that have records in WAL files and in no pack or segment.
	Partitions []*Tail `json:"partitions"`
	// Adopted are the offsets that are not in this bucket, and so are left out.
	Adopted []Adopted `json:"adopted,omitempty"`
	// Records is how many of the partitions' records VerifyWAL has read.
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
	state           journal.State
	inPostgres      bool
	journalListedAt time.Time
	journalProblems []archive.Problem
	// stateOutlivedListing says that none of the objects that the catalog uses had been deleted when the packs were listed.
	stateOutlivedListing bool
}

// openWAL returns nil if the prefix holds neither WAL files nor a journal.
func openWAL(ctx context.Context, a *archive.Archive) (*WAL, error) {
	w := &WAL{archive: a, Partitions: []*Tail{}, files: map[string]store.Info{}}
	err := w.open(ctx)
	isBrokers := w.Files > 0 || w.Snapshot != "" || len(w.journalProblems) > 0
	if err == nil && isBrokers {
		return w, nil
	}
	w.close()
	return nil, err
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

// open lists the journal, lists the WAL files, and then reads the journal. A broker writes a file of the journal
// after the WAL files that it names, so in this order none of those is missed for being too new.
func (w *WAL) open(ctx context.Context) error {
	w.archive.Progress.Begin("listing WAL files", 0)
	source, err := w.findJournal(ctx)
	if err != nil {
		return err
	}
	keys, err := w.listFiles(ctx)
	if err != nil {
		return err
	}
	reason, err := w.tryLoadCatalog(ctx, source)
	if err != nil {
		return err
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
	case catalog.Swept, catalog.Garbage:
		return true
	default: // The file may still have been written to.
		return row.Size >= file.Size
	}
}

// tryLoadCatalog loads the catalog if the journal allows. It returns the reason to give for files that are unaccounted for.
func (w *WAL) tryLoadCatalog(ctx context.Context, source *journal.Source) (reason string, err error) {
	switch {
	case source.IsEmpty() && w.inPostgres:
		return "only the catalog in PostgreSQL knows which of their records have been rolled", nil
	case source.IsEmpty():
		return "the bucket has no snapshot of the catalog to say which of their records have been rolled", nil
	}

	err = w.loadCatalog(ctx, source)
	if err == nil {
		return "they were written after the catalog's newest snapshot and journal", nil
	}
	if unreadable, ok := errors.AsType[*journal.UnreadableError](err); ok {
		w.addProblems(unreadable.Problems)
		return err.Error(), nil
	}
	if archive.IsStoreFailure(ctx, err) {
		return "", err
	}
	problem := archive.Problem{Kind: archive.Unreadable, Object: w.archive.Prefix + journal.SnapshotPrefix, Cause: err.Error()}
	w.journalProblems = append(w.journalProblems, problem)
	return fmt.Sprintf("the catalog's snapshot cannot be read: %v", err), nil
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
