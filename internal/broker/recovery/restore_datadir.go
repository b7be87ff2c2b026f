package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// intoDataDir makes a lone broker's data directory from the bucket.
func (r *restore) intoDataDir(ctx context.Context) (*Report, error) {
	dir, err := datadir.Open(r.Data)
	if err != nil {
		return nil, err
	}
	defer dir.Close()

	if err := checkUnused(ctx, dir); err != nil {
		return nil, err
	}
	if err := r.readClusterFile(ctx); err != nil {
		return nil, err
	}
	if err := r.excludeOwner(ctx); err != nil {
		return nil, err
	}
	if err := r.list(ctx); err != nil {
		return nil, err
	}

	// The catalog is built in the scratch directory, so that a restore that fails leaves none behind.
	b, err := r.rebuild(ctx, filepath.Join(dir.Scratch(), "restored.sqlite"))
	if err != nil {
		return nil, err
	}
	defer b.discard()
	if r.DryRun {
		return b.report, nil
	}

	if err := b.catalog.Restore(ctx, b.restoration); err != nil {
		return nil, err
	}
	// Closing it leaves all of it in one file.
	err = b.catalog.Close()
	b.catalog = nil
	if err != nil {
		return nil, err
	}

	if err := r.takeOver(ctx, b.report); err != nil {
		return nil, err
	}
	return b.report, errors.Join(os.Rename(b.path, dir.Catalog()), wal.SyncDir(dir.Path))
}

// checkUnused refuses a data directory that may hold something which the bucket lacks.
// It allows a catalog that never had a bucket, such as the empty one that a refused start leaves behind.
func checkUnused(ctx context.Context, dir *datadir.Dir) error {
	if _, err := os.Stat(dir.Catalog()); errors.Is(err, os.ErrNotExist) {
		if files, _ := os.ReadDir(dir.WAL()); len(files) > 0 {
			return fmt.Errorf("%s has WAL files, which may be the only copy of some records; restore into a new directory", dir.Path)
		}
		return nil
	}

	c, err := catalog.OpenSQLite(ctx, dir.Catalog())
	if err != nil {
		return fmt.Errorf("%w; restore into a new directory", err)
	}
	defer c.Close()
	identity, err := c.Identity(ctx)
	if err != nil || identity.Claimed {
		refusal := fmt.Errorf("%s already holds a catalog, which may be newer than any snapshot; "+
			"restore into a new directory", dir.Path)
		return errors.Join(refusal, err)
	}
	return nil
}
