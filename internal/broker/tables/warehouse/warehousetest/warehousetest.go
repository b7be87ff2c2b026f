// Package warehousetest makes a warehouse for a test.
package warehousetest

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// New returns a warehouse in a temporary directory, with the built-in catalog in SQLite. Its locations begin with file://.
func New(t testing.TB) *warehouse.Warehouse {
	files := NewFiles(t, location.Location{Dir: t.TempDir()})
	return &warehouse.Warehouse{Catalog: warehouse.NewBuiltIn(NewSQLite(t), files), Files: files}
}

// NewSQLite returns an empty SQL catalog.
func NewSQLite(t testing.TB) *catalog.Catalog {
	rows, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog.sqlite"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, rows.Close()) })
	return rows
}

// NewFiles returns the Files of a store.
func NewFiles(t testing.TB, where location.Location) *warehouse.Files {
	bucket, err := where.Open(t.Context(), true)
	require.NoError(t, err)
	t.Cleanup(bucket.Close)
	place, err := warehouse.PlaceOf(where)
	require.NoError(t, err)
	return FilesIn(t, bucket, place)
}

// FilesIn returns Files in any bucket, such as one that injects faults.
func FilesIn(t testing.TB, bucket store.Bucket, place warehouse.Place) *warehouse.Files {
	log := slog.New(slog.DiscardHandler)
	engine := upload.New(bucket, upload.Options{Log: log})
	t.Cleanup(engine.Close)
	return warehouse.NewFiles(warehouse.FilesOptions{
		Place:     place,
		Bucket:    bucket,
		Engine:    engine,
		MayDelete: func(context.Context) error { return nil },
		Log:       log,
	})
}
