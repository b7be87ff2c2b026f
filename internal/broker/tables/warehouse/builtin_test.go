package warehouse_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/seeded"
)

func TestMain(m *testing.M) { rig.Main(m) }

const root = "s3://bucket/kafka"

var orders = warehouse.Name{Namespace: "default", Table: "orders"}

func inMemory(t *testing.T) (*storetest.Memory, *warehouse.Files) {
	bucket := storetest.NewMemory()
	return bucket, warehousetest.FilesIn(t, bucket, warehouse.Place{Root: root})
}

func TestTheBuiltInCatalogKeepsTheContract(t *testing.T) {
	t.Run("SQLite", func(t *testing.T) { warehousetest.Contract(t, warehousetest.New(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		database, err := catalog.ParseDatabase(rig.NewDatabase(t))
		require.NoError(t, err)
		rows, err := catalog.OpenPostgres(t.Context(), database)
		require.NoError(t, err)
		defer rows.Close()
		_, files := inMemory(t)
		warehousetest.Contract(t, &warehouse.Warehouse{Catalog: warehouse.NewBuiltIn(rows, files), Files: files})
	})
}

func TestASuspendedCatalogWritesNothing(t *testing.T) {
	bucket, files := inMemory(t)
	rows := warehousetest.NewSQLite(t)
	builtIn := warehouse.NewBuiltIn(rows, files)
	base, err := builtIn.Create(t.Context(), orders, warehousetest.Schema(), nil)
	require.NoError(t, err)

	stale := errors.New("the catalog is stale")
	rows.Suspend(stale)
	_, err = builtIn.Commit(t.Context(), base, nil, warehousetest.SetProperty("a", "b"))
	require.ErrorIs(t, err, stale)
	_, err = builtIn.Create(t.Context(), orders.DeadLetters(), warehousetest.Schema(), nil)
	require.ErrorIs(t, err, stale)
	assert.Len(t, bucket.Objects(), 1)
}

func TestATableOfAnotherBucketIsNeitherReadNorChanged(t *testing.T) {
	bucket, files := inMemory(t)
	rows := warehousetest.NewSQLite(t)
	base, err := warehouse.NewBuiltIn(rows, files).Create(t.Context(), orders, warehousetest.Schema(), nil)
	require.NoError(t, err)

	_, err = warehouse.NewBuiltIn(rows, files).Commit(t.Context(), base, nil, []table.Update{table.NewSetLocationUpdate("s3://other/t")})
	require.ErrorIs(t, err, warehouse.ErrElsewhere)

	copied := warehouse.NewBuiltIn(rows, warehousetest.FilesIn(t, bucket, warehouse.Place{Root: "s3://copy/kafka"}))
	_, err = copied.Load(t.Context(), orders)
	require.ErrorIs(t, err, warehouse.ErrElsewhere)
	assert.ErrorContains(t, err, root)
	assert.ErrorContains(t, err, "s3://copy/kafka/tables/")
	_, err = copied.Commit(t.Context(), base, nil, warehousetest.SetProperty("a", "b"))
	require.ErrorIs(t, err, warehouse.ErrElsewhere)
	assert.Len(t, bucket.Calls("Put", "Get"), 1)
}

func TestDamagedMetadataIsNamed(t *testing.T) {
	bucket, files := inMemory(t)
	builtIn := warehouse.NewBuiltIn(warehousetest.NewSQLite(t), files)
	base, err := builtIn.Create(t.Context(), orders, warehousetest.Schema(), nil)
	require.NoError(t, err)
	key, err := files.Key(base.MetadataLocation)
	require.NoError(t, err)

	for _, damaged := range []string{"", "{", "null", `{"format-version": 2, "schemas": [null]}`} {
		bucket.Set(key, []byte(damaged))
		_, err = builtIn.Load(t.Context(), orders)
		assert.ErrorContains(t, err, base.MetadataLocation)
		assert.NotErrorIs(t, err, warehouse.ErrNoSuchTable)
	}
}

func TestAnyNameGivesOnePlainDirectory(t *testing.T) {
	seeded.Cases(t, 40)
	w := warehousetest.New(t)
	part := rapid.OneOf(rapid.StringN(1, 40, 200), rapid.SampledFrom([]string{".", "..", "../a", "a b?#%", strings.Repeat("x", 255)}))
	rapid.Check(t, func(r *rapid.T) {
		name := warehouse.Name{Namespace: part.Draw(r, "namespace"), Table: part.Draw(r, "table")}
		if _, err := w.Catalog.Create(t.Context(), name, warehousetest.Schema(), nil); !errors.Is(err, warehouse.ErrConflict) {
			require.NoError(r, err)
		}
		loaded, err := w.Catalog.Load(t.Context(), name)
		require.NoError(r, err)
		key, err := w.Files.TableKey(loaded.Metadata.Location())
		require.NoError(r, err)
		assert.Regexp(r, `^tables(/[\w~-][\w.~-]{0,200}){2}$`, key)
	})

	_, err := w.Catalog.Create(t.Context(), warehouse.Name{Namespace: strings.Repeat("x", 256), Table: "t"}, warehousetest.Schema(), nil)
	assert.ErrorContains(t, err, "1 to 255 bytes")
}
