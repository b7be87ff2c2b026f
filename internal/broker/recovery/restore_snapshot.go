package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// intoDataDir makes a lone broker's data directory from a snapshot.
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
	if r.oldFile.Postgres {
		return nil, fmt.Errorf("the catalog of %s is in PostgreSQL, and the bucket has no snapshot of it; "+
			"load a backup of the database, and name it with --catalog", r.bucket.Name())
	}
	if err := r.excludeOwner(ctx); err != nil {
		return nil, err
	}
	if err := r.list(ctx); err != nil {
		return nil, err
	}

	snapshots := r.snapshots()
	snapshot, err := chooseSnapshot(r.Snapshot, snapshots)
	if err != nil {
		return nil, err
	}

	// The catalog is built in the scratch directory, so that a restore that fails leaves none behind.
	path := filepath.Join(dir.Scratch(), "restored.sqlite")
	defer os.Remove(path)
	report, err := r.build(ctx, path, snapshot)
	if err != nil {
		others := slices.DeleteFunc(snapshots, func(s string) bool { return s == snapshot })
		if len(others) > 0 {
			err = fmt.Errorf("%w; --snapshot can name one of %q instead", err, others)
		}
		return nil, err
	}
	if r.DryRun {
		return report, nil
	}

	// The bucket is taken over first, so that the restore can be run again after a crash in between.
	if err := r.fence(ctx); err != nil {
		return nil, err
	}
	return report, errors.Join(os.Rename(path, dir.Catalog()), wal.SyncDir(dir.Path))
}

// chooseSnapshot returns the snapshot that is wanted, or else the newest. It returns "" if there is none.
func chooseSnapshot(wanted string, snapshots []string) (string, error) {
	switch {
	case slices.Contains(snapshots, wanted):
		return wanted, nil
	case wanted != "":
		return "", fmt.Errorf("there is no snapshot %s; there are %q", wanted, snapshots)
	case len(snapshots) == 0:
		return "", nil
	default:
		return snapshots[len(snapshots)-1], nil
	}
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

// snapshots returns the keys of the snapshots in the bucket, the oldest first.
func (r *restore) snapshots() (keys []string) {
	for _, info := range r.listing {
		if strings.HasPrefix(info.Key, janitor.SnapshotPrefix) {
			keys = append(keys, info.Key)
		}
	}
	return keys
}

// build makes a catalog that is ready to serve, in one file at path. With no snapshot, the catalog is empty.
func (r *restore) build(ctx context.Context, path, snapshot string) (_ *Report, err error) {
	report := r.newReport()
	report.Snapshot = snapshot
	var from catalog.Object
	if snapshot != "" {
		from.ID, report.AsOf, err = janitor.ParseSnapshotKey(snapshot)
		if err != nil {
			return nil, err
		}
		if err := r.download(ctx, snapshot, path); err != nil {
			return nil, err
		}
	}

	c, err := catalog.OpenSQLite(ctx, path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	identity, err := c.Identity(ctx)
	if err != nil {
		return nil, err
	}
	if snapshot != "" && identity.Cluster != r.oldFile.Cluster {
		return nil, fmt.Errorf("%s is of cluster %s, and the bucket belongs to %s",
			snapshot, identity.Cluster, r.oldFile.Cluster)
	}

	restoration, err := r.survey(ctx, c, report)
	if err != nil {
		return nil, err
	}
	restoration.From = from
	r.newFile.LeaderEpoch = restoration.LeaderEpoch
	return report, c.Restore(ctx, restoration)
}

// download unpacks a snapshot into a new file.
func (r *restore) download(ctx context.Context, key, path string) error {
	packed, err := os.CreateTemp(filepath.Dir(path), "snapshot-")
	if err != nil {
		return err
	}
	defer os.Remove(packed.Name())
	defer packed.Close()

	var packedSize int64
	err = r.read(ctx, key, func(object io.Reader) (err error) {
		// Each try writes from the start of the file.
		packedSize, err = io.Copy(io.NewOffsetWriter(packed, 0), object)
		return err
	})
	if err != nil {
		return err
	}
	return unpack(key, io.NewSectionReader(packed, 0, packedSize), path)
}

// unpack decompresses the snapshot that has this key into a new file, and syncs that.
func unpack(key string, packed io.Reader, path string) error {
	decoder, err := zstd.NewReader(packed)
	if err != nil {
		return err
	}
	defer decoder.Close()
	plain, err := os.Create(path)
	if err != nil {
		return err
	}

	size, err := io.Copy(plain, decoder)
	if err == nil && size == 0 {
		// SQLite would open an empty file as a new catalog.
		err = errors.New("it is empty")
	}
	if err != nil {
		err = fmt.Errorf("unpack %s: %w", key, err)
	}
	return errors.Join(err, plain.Sync(), plain.Close())
}
