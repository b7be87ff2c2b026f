package group_test

import (
	"database/sql"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/group"
)

func TestAGroupThatCannotBeExpiredDoesNotHoldBackTheOthers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "catalog")
	c, err := catalog.OpenSQLite(t.Context(), path)
	require.NoError(t, err)
	defer c.Close()
	for _, id := range []string{"a", "b"} {
		require.NoError(t, c.SaveGroup(t.Context(), catalog.Group{ID: id, EmptySince: 1}, catalog.Lease{}))
	}
	db, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), `CREATE TRIGGER stuck BEFORE DELETE ON consumer_groups
		WHEN old.id = CAST('a' AS BLOB) BEGIN SELECT RAISE(ABORT, 'damaged'); END`)
	require.NoError(t, err)

	alone := cluster.Alone(catalog.Broker{})
	groups := group.New(t.Context(), group.Options{Catalog: c, Coordinates: alone.Coordinates, Log: slog.New(slog.DiscardHandler)})
	assert.ErrorContains(t, groups.Expire(t.Context(), time.Hour), `group "a"`)
	left, err := c.Groups(t.Context())
	require.NoError(t, err)
	require.Len(t, left, 1)
	assert.Equal(t, "a", left[0].ID)
}

func TestAShareGroupWhoseMembersARestoreDroppedIsKeptAndListedAsEmpty(t *testing.T) {
	c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.SaveGroup(t.Context(), catalog.Group{ID: "g", Type: catalog.ShareGroup}, catalog.Lease{}))

	alone := cluster.Alone(catalog.Broker{})
	groups := group.New(t.Context(), group.Options{Catalog: c, Coordinates: alone.Coordinates, Log: slog.New(slog.DiscardHandler)})
	for range 2 {
		require.NoError(t, groups.Expire(t.Context(), 0))
	}
	listed, err := groups.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []group.Description{{ID: "g", ProtocolType: "share", Type: catalog.ShareGroup, State: group.Empty}}, listed)
}
