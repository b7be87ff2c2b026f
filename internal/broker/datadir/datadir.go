package broker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/yarder-project/yarder/internal/broker/wal"
)

// A dataDir is a broker's directory, which one process at a time may use.
type dataDir struct {
	path string
	lock *flock.Flock
}

// DefaultBucket returns where the bucket is when no store is named.
func DefaultBucket(data string) string { return filepath.Join(data, "bucket") }

func openDataDir(path string) (d *dataDir, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("--data: %w", err)
		}
	}()
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o750); err != nil {
		return nil, err
	}
	_ = wal.SyncDir(filepath.Dir(path)) // it may be unreadable, and then it was not made just now
	d = &dataDir{path, flock.New(filepath.Join(path, "lock"))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("%s is locked: another yarder process is using it", path)
	}
	if err := errors.Join(os.RemoveAll(d.scratch()), os.Mkdir(d.scratch(), 0o700)); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *dataDir) catalog() string { return filepath.Join(d.path, "catalog.sqlite") }
func (d *dataDir) wal() string     { return filepath.Join(d.path, "wal") }
func (d *dataDir) scratch() string { return filepath.Join(d.path, "scratch") }

// journal is a new directory after each restore, since the restored catalog may need objects that an earlier one had begun to delete.
func (d *dataDir) journal(leaderEpoch int32) string {
	if leaderEpoch == 0 {
		return filepath.Join(d.path, "journal")
	}
	return filepath.Join(d.path, fmt.Sprint("journal-", leaderEpoch))
}

func (d *dataDir) attachedCatalog() string { return filepath.Join(d.path, "attached.sqlite") }

func (d *dataDir) close() { _ = d.lock.Unlock() } // it ends with the process anyway
