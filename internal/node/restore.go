package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/janitor"
	"github.com/yarder-project/yarder/internal/retry"
	"github.com/yarder-project/yarder/internal/store"
	"github.com/yarder-project/yarder/internal/store/location"
	"github.com/yarder-project/yarder/internal/topic"
	"github.com/yarder-project/yarder/internal/wal"
)

// restorePatience is how long a restore bears with a failing store, for each request.
const restorePatience = time.Minute

// Restore makes a data directory from a bucket's newest snapshot, or from the one named, and takes the bucket over.
func Restore(ctx context.Context, data string, from location.Location, snapshot string, log *slog.Logger) (*Report, error) {
	dir, err := openDataDir(data)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	if err := checkUnused(ctx, dir); err != nil {
		return nil, err
	}
	bucket, err := from.Open(ctx, false)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	defer bucket.Close()
	r := &restore{dir: dir, bucket: bucket, log: log, retrier: retry.New(retry.Policy{Idle: restorePatience})}
	return r.run(ctx, snapshot)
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
	if id, err := c.Identity(ctx); err != nil || id.Marked {
		return errors.Join(fmt.Errorf("%s already holds a catalog, which may be newer than any snapshot; restore into a new directory", dir.path), err)
	}
	return nil
}

type restore struct {
	dir     *dataDir
	bucket  store.Bucket
	retrier *retry.Retrier
	log     *slog.Logger
	listing []store.Info
}

func (r *restore) run(ctx context.Context, snapshot string) (*Report, error) {
	patient, cancel := context.WithTimeout(ctx, restorePatience)
	defer cancel()
	found, err := readMarker(patient, r.bucket, r.log)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, fmt.Errorf("%s has no %s, so no broker has used it; check --store", r.bucket.Name(), markerKey)
	} else if found.Shared {
		return nil, fmt.Errorf("the catalog of %s is in PostgreSQL, and the bucket has no snapshot of it; restore the database", r.bucket.Name())
	}
	if err := r.list(ctx); err != nil {
		return nil, err
	}
	var snapshots []string
	for _, info := range r.listing {
		if strings.HasPrefix(info.Key, janitor.SnapshotPrefix) {
			snapshots = append(snapshots, info.Key)
		}
	}
	if snapshot != "" && !slices.Contains(snapshots, snapshot) {
		return nil, fmt.Errorf("there is no snapshot %s; there are %q", snapshot, snapshots)
	} else if snapshot == "" && len(snapshots) > 0 {
		snapshot = snapshots[len(snapshots)-1]
	}
	path := filepath.Join(r.dir.scratch(), "restored.sqlite")
	identity := catalog.Identity{Cluster: found.Cluster, Incarnation: topic.NewID().String()}
	report, err := r.build(ctx, path, snapshot, identity)
	if err != nil {
		if others := slices.DeleteFunc(snapshots, func(s string) bool { return s == snapshot }); len(others) > 0 {
			err = fmt.Errorf("%w; --snapshot can name one of %q instead", err, others)
		}
		return nil, err
	}
	// The marker first: after a crash in between, the restore can be run again.
	if err := writeMarker(ctx, r.bucket, identity, false, r.log); err != nil {
		return nil, err
	}
	return report, errors.Join(os.Rename(path, r.dir.catalog()), wal.SyncDir(r.dir.path))
}

func (r *restore) list(ctx context.Context) (err error) {
	r.listing, err = r.retrier.List(ctx, r.log, r.bucket, "")
	return err
}

// build leaves a catalog that is ready to serve in one file. With no snapshot it is empty.
func (r *restore) build(ctx context.Context, path, snapshot string, identity catalog.Identity) (_ *Report, err error) {
	report, from := &Report{Cluster: identity.Cluster, Snapshot: snapshot, Missing: []string{}}, catalog.Object{}
	if snapshot != "" {
		if from.ID, report.AsOf, err = janitor.ParseSnapshotKey(snapshot); err != nil {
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
	if had, err := c.Identity(ctx); err != nil {
		return nil, err
	} else if snapshot != "" && had.Cluster != identity.Cluster {
		return nil, fmt.Errorf("%s is of cluster %s, and the bucket belongs to %s", snapshot, had.Cluster, identity.Cluster)
	}
	strays, err := report.survey(ctx, c, r.listing)
	if err != nil {
		return nil, err
	}
	if err := c.Revive(ctx, catalog.Restoration{From: from, Strays: strays, Keep: StrayKeep}); err != nil {
		return nil, err
	}
	return report, c.SetMarked(ctx, identity)
}

func (r *restore) download(ctx context.Context, key, path string) error {
	packed, err := os.CreateTemp(r.dir.scratch(), "snapshot-")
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
