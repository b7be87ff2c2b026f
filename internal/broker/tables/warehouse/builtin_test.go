package warehouse_test

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse/warehousetest"
)

func TestACommitIsLoadedAgain(t *testing.T) {
	w := warehousetest.New(t)
	name := warehouse.Name{Namespace: "default", Table: "orders"}
	created, err := w.Catalog.Create(t.Context(), name, iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}), nil)
	require.NoError(t, err)
	_, err = w.Catalog.Commit(t.Context(), created, nil, []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{"a": "b"})})
	require.NoError(t, err)
	loaded, err := w.Catalog.Load(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, "b", loaded.Metadata.Properties()["a"])
}
