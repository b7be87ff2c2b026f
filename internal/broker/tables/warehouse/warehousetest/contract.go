package warehousetest

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
)

// Schema returns a schema with one column.
func Schema() *iceberg.Schema {
	return iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
}

// SetProperty returns the updates that set one property.
func SetProperty(name, value string) []table.Update {
	return []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{name: value})}
}

// Contract tests what every Catalog must do. It uses the namespace "contract".
func Contract(t *testing.T, w *warehouse.Warehouse) {
	create := func(t *testing.T, tableName string) *warehouse.Table {
		name := warehouse.Name{Namespace: "contract", Table: tableName}
		created, err := w.Catalog.Create(t.Context(), name, Schema(), iceberg.Properties{"a": "b"})
		require.NoError(t, err)
		return created
	}

	t.Run("a table is created once, in the bucket", func(t *testing.T) {
		name := warehouse.Name{Namespace: "contract", Table: "eu.orders"}.DeadLetters()
		_, err := w.Catalog.Load(t.Context(), name)
		require.ErrorIs(t, err, warehouse.ErrNoSuchTable)

		created := create(t, name.Table)
		_, err = w.Catalog.Create(t.Context(), name, Schema(), nil)
		require.ErrorIs(t, err, warehouse.ErrConflict)

		loaded, err := w.Catalog.Load(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, created.MetadataLocation, loaded.MetadataLocation)
		assert.Equal(t, 2, loaded.Metadata.Version())
		assert.Equal(t, "b", loaded.Metadata.Properties()["a"])
		assert.True(t, strings.HasPrefix(loaded.Metadata.Location(), w.Files.Place().Root+"/tables/contract/eu.orders~dlq-"))
	})

	t.Run("a commit builds on the current state if that meets its requirements", func(t *testing.T) {
		base := create(t, "stale")
		sameTable := []table.Requirement{table.AssertTableUUID(base.Metadata.TableUUID())}
		_, err := w.Catalog.Commit(t.Context(), base, nil, SetProperty("first", "1"))
		require.NoError(t, err)
		_, err = w.Catalog.Commit(t.Context(), base, []table.Requirement{table.AssertTableUUID(uuid.New())}, SetProperty("refused", "1"))
		require.ErrorIs(t, err, warehouse.ErrConflict)
		last, err := w.Catalog.Commit(t.Context(), base, sameTable, SetProperty("second", "2"))
		require.NoError(t, err)
		assert.Equal(t, "1", last.Metadata.Properties()["first"])
		assert.NotContains(t, last.Metadata.Properties(), "refused")

		gone := &warehouse.Table{Name: warehouse.Name{Namespace: "contract", Table: "gone"}, Metadata: base.Metadata}
		_, err = w.Catalog.Commit(t.Context(), gone, sameTable, SetProperty("third", "3"))
		require.ErrorIs(t, err, warehouse.ErrNoSuchTable)
	})

	t.Run("one of several commits on the same snapshot wins", func(t *testing.T) {
		base := create(t, "contended")
		outcomes := make([]error, 4)
		var commits sync.WaitGroup
		for i := range outcomes {
			commits.Go(func() { _, outcomes[i] = commitFirstSnapshot(t, w, base, int64(i+1)) })
		}
		commits.Wait()

		loaded, err := w.Catalog.Load(t.Context(), base.Name)
		require.NoError(t, err)
		require.Len(t, loaded.Metadata.Snapshots(), 1, outcomes)
		for i, err := range outcomes {
			won := loaded.Metadata.CurrentSnapshot().SnapshotID == int64(i+1)
			assert.Equal(t, won, err == nil, err)
			assert.Equal(t, !won, errors.Is(err, warehouse.ErrConflict), err)
		}
	})

	t.Run("the metadata log stays short", func(t *testing.T) {
		current := create(t, "busy")
		for i := range 12 {
			var err error
			current, err = w.Catalog.Commit(t.Context(), current, nil, SetProperty("n", strconv.Itoa(i)))
			require.NoError(t, err)
		}
		entries := 0
		for range current.Metadata.PreviousFiles() {
			entries++
		}
		assert.Equal(t, 10, entries)
		version, _ := warehouse.MetadataVersion(current.MetadataLocation)
		assert.EqualValues(t, 12, version)
	})
}

func commitFirstSnapshot(t *testing.T, w *warehouse.Warehouse, base *warehouse.Table, id int64) (*warehouse.Table, error) {
	snapshot := &table.Snapshot{
		SnapshotID:     id,
		SequenceNumber: 1,
		TimestampMs:    time.Now().UnixMilli(),
		ManifestList:   base.Metadata.Location() + "/metadata/never-read.avro",
		Summary:        &table.Summary{Operation: table.OpAppend},
	}
	updates := []table.Update{
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0),
	}
	return w.Catalog.Commit(t.Context(), base, []table.Requirement{table.AssertRefSnapshotID(table.MainBranch, nil)}, updates)
}
