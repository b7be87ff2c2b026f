package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/panics"
)

// Options are what every operation on a table needs.
type Options struct {
	Warehouse *warehouse.Warehouse
	// Scratch is a directory for files that have not been uploaded yet. They are unlinked, so nothing there outlives the process.
	Scratch string
	Log     *slog.Logger
	// Cache may be shared by all tables. Without one, every operation reads the manifests that it needs from the bucket.
	Cache *Cache
}

func (o Options) log() *slog.Logger { return cmp.Or(o.Log, slog.Default()) }

const formatVersion = 2

func checkFormatVersion(t *warehouse.Table) error {
	if version := t.Metadata.Version(); version != formatVersion {
		return fmt.Errorf("it has Iceberg's format version %d, and only version %d can be written", version, formatVersion)
	}
	return nil
}

// parallelFiles is how many files one operation reads or writes at a time.
const parallelFiles = 8

// forEach calls do for several items at a time, and stops at the first error.
func forEach[T any](ctx context.Context, parallel int, items []T, do func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, item := range items {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() error {
			return panics.Catch(func() error { return do(groupCtx, item) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
