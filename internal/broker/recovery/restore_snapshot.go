package broker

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
	"github.com/yarder-project/yarder/internal/broker/janitor"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// intoDataDir makes a lone broker's data directory from a snapshot.
func (r *restore) intoDataDir(ctx context.Context) (*Report, error) {
	dir, err := openDataDir(r.Data)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	if err := checkUnused(ctx, dir); err != nil {
		return nil, err
	}
	if err := r.readClusterFile(ctx); err != nil {
		return nil, err
	}
	if r.file.Postgres {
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
	snapshot := r.Snapshot
	if snapshot != "" && !slices.Contains(snapshots, snapshot) {
		return nil, fmt.Errorf("there is no snapshot %s; there are %q", snapshot, snapshots)
	}
	if snapshot == "" && len(snapshots) > 0 {
		snapshot = snapshots[len(snapshots)-1]
	}
	path := filepath.Join(dir.scratch(), "restored.sqlite")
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
	return report, errors.Join(os.Rename(path, dir.catalog()), wal.SyncDir(dir.path))
}

// checkUnused allows the catalog of a start that was refused, which holds nothing.
func checkUnused(ctx context.Context, dir *dataDir) error {
	if _, err := os.Stat(dir.catalog()); errors.Is(err, os.ErrNotExist) {
		if files, _ := os.ReadDir(dir.wal()); len(files) > 0 {
			return fmt.Errorf("%s has WAL files, which may be the only copy of some records; restore into a new directory", dir.path)
		}
		return nil
	}
	c, err := catalog.OpenSQLite(ctx, dir.catalog())
	if err != nil {
		return fmt.Errorf("%w; restore into a new directory", err)
	}
	defer c.Close()
	if id, err := c.Identity(ctx); err != nil || id.Claimed {
		return errors.Join(fmt.Errorf("%s already holds a catalog, which may be newer than any snapshot; restore into a new directory", dir.path), err)
	}
	return nil
}

// snapshots returns the keys of those in the bucket, the oldest first.
func (r *restore) snapshots() (keys []string) {
	for _, info := range r.listing {
		if strings.HasPrefix(info.Key, janitor.SnapshotPrefix) {
			keys = append(keys, info.Key)
		}
	}
	return keys
}

// build leaves a catalog that is ready to serve in one file. With no snapshot it is empty.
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
	had, err := c.Identity(ctx)
	if err != nil {
		return nil, err
	}
	if snapshot != "" && had.Cluster != r.file.Cluster {
		return nil, fmt.Errorf("%s is of cluster %s, and the bucket belongs to %s", snapshot, had.Cluster, r.file.Cluster)
	}
	restoration, err := r.survey(ctx, c, report)
	if err != nil {
		return nil, err
	}
	restoration.From = from
	r.next.LeaderEpoch = restoration.LeaderEpoch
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
	var size int64
	err = r.retrier.Do(ctx, retry.Request{What: "read " + key, Log: r.log, Send: func(ctx context.Context) error {
		object, err := r.bucket.Get(ctx, key, 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		size, err = io.Copy(io.NewOffsetWriter(packed, 0), object)
		return err
	}})
	if err != nil {
		return err
	}
	decoder, err := zstd.NewReader(io.NewSectionReader(packed, 0, size))
	if err != nil {
		return err
	}
	defer decoder.Close()
	plain, err := os.Create(path)
	if err != nil {
		return err
	}
	if size, err = io.Copy(plain, decoder); err == nil && size == 0 {
		err = errors.New("it is empty")
	}
	if err != nil {
		err = fmt.Errorf("unpack %s: %w", key, err)
	}
	return errors.Join(err, plain.Sync(), plain.Close())
}
