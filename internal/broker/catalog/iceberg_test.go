package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestIcebergTablesAreListedInTheOrderOfTheirBytes(t *testing.T) {
	onBoth(t, func(h harness) {
		names := []catalog.IcebergName{
			{Namespace: "B", Table: "z"},
			{Namespace: "a", Table: "Z"},
			{Namespace: "a", Table: "a"},
			{Namespace: "a", Table: "a~dlq"},
			{Namespace: "a-b", Table: "a"},
		}
		for _, name := range names {
			require.True(h, must(h.CreateIcebergTable(h.Context(), name, "first"))(h))
		}
		assert.False(h, must(h.CreateIcebergTable(h.Context(), names[0], "second"))(h))
		assert.Equal(h, names, must(h.IcebergTables(h.Context(), catalog.IcebergName{}, 10))(h))
		assert.Equal(h, names[2:4], must(h.IcebergTables(h.Context(), names[1], 2))(h))
		assert.Equal(h, names[4:], must(h.IcebergTables(h.Context(), catalog.IcebergName{Namespace: "a", Table: "\xff"}, 10))(h))
		assert.Empty(h, must(h.IcebergMetadata(h.Context(), catalog.IcebergName{Namespace: "\x00", Table: "\xff"}))(h))
	})
}

func TestAPurgedTableIsDeletableOnlyOnceTheJournalHasItsDrop(t *testing.T) {
	onBoth(t, func(h harness) {
		settings := topic.Settings{topic.TableEnable: "true", topic.TableNamespace: "new"}
		must(h.CreateTopic(h.Context(), topic.Topic{Name: "events", Partitions: 1, Settings: settings}))(h)
		drop := func(namespace, location string) error {
			name := catalog.IcebergName{Namespace: namespace, Table: "events"}
			must(h.CreateIcebergTable(h.Context(), name, "current"))(h)
			request := catalog.IcebergDrop{Name: name, MetadataLocation: location, Topic: "events", Purge: namespace}
			return h.DropIcebergTable(h.Context(), request)
		}
		require.ErrorIs(h, drop("new", "current"), catalog.ErrTableInUse)
		require.ErrorIs(h, drop("old", "earlier"), catalog.ErrTableChanged)
		require.NoError(h, drop("old", "current"))

		assert.Len(h, must(h.IcebergTables(h.Context(), catalog.IcebergName{}, 10))(h), 1)
		assert.Empty(h, must(h.DeletableAfter(h.Context(), catalog.Object{}, 0, 10))(h))
		assert.Equal(h, []string{"old"}, h.deletable())
	})
}
