// Package datadir owns the layout of a broker's data directory (--data).
//
// One process at a time may use a directory, whether it serves, restores or moves the catalog. A file lock ensures
// that. The operating system releases the lock when the process ends, so a crash leaves nothing to clear by hand.
package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/yarder-project/yarder/internal/broker/wal"
)

// A Dir is a data directory that this process has locked.
type Dir struct {
	// Path is absolute.
	Path string
	lock *flock.Flock
}

// DefaultBucket returns the directory that serves as the bucket when no store is named.
func DefaultBucket(path string) string { return filepath.Join(path, "bucket") }

// CatalogFile returns where the data directory at path has its catalog. It neither creates nor locks the directory.
func CatalogFile(path string) string { return filepath.Join(path, "catalog.sqlite") }

// Open creates the directory if it is missing, locks it, and empties its scratch directory.
func Open(path string) (*Dir, error) {
	d, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("--data: %w", err)
	}
	return d, nil
}

func open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return nil, err
	}
	// The sync makes a new directory outlast a power cut. It fails if the parent is unreadable, but a data directory
	// in such a parent was made by someone else, earlier.
	_ = wal.SyncDir(filepath.Dir(path))

	d := &Dir{Path: path, lock: flock.New(filepath.Join(path, "lock"))}
	locked, err := d.lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("%s is locked: another yarder process is using it", path)
	}

	if err := errors.Join(os.RemoveAll(d.Scratch()), os.Mkdir(d.Scratch(), 0o700)); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Catalog returns the file of a lone broker's catalog.
func (d *Dir) Catalog() string { return CatalogFile(d.Path) }

// AttachedCatalog returns the file of the catalog of a broker that serves an attached bucket.
func (d *Dir) AttachedCatalog() string { return filepath.Join(d.Path, "attached.sqlite") }

// WAL returns the directory of the disk WAL.
func (d *Dir) WAL() string { return filepath.Join(d.Path, "wal") }

// Scratch returns a directory for files that no restart needs.
func (d *Dir) Scratch() string { return filepath.Join(d.Path, "scratch") }

// Journal returns the directory of the upload engine's journal. Each leader epoch has its own, and so a restore begins
// with an empty one: the restored catalog may need objects that an earlier catalog had begun to delete.
func (d *Dir) Journal(leaderEpoch int32) string {
	if leaderEpoch == 0 {
		return filepath.Join(d.Path, "journal")
	}
	return filepath.Join(d.Path, fmt.Sprint("journal-", leaderEpoch))
}

// Close releases the lock. A failure is ignored, since the lock ends with the process anyway.
func (d *Dir) Close() { _ = d.lock.Unlock() }
