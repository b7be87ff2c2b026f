package catalog_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestAWALFileInTheCatalogTakesFramesOnlyAtItsEndAndUntilItIsSealed(t *testing.T) {
	onBoth(t, func(h harness) {
		file := h.reserve(catalog.WAL)
		var committed []byte
		commitAt := func(position int) error {
			a := oneRecord(h.topic.Partition(0))
			a.Position = int64(position)
			frame := catalog.Frame{File: file, End: a.Position + a.Batch.Size(), Appends: []*catalog.Append{a}, Data: a.Batch}
			_, err := h.Commit(h.Context(), frame)
			if err == nil {
				committed = append(committed, a.Batch...)
			}
			return err
		}
		require.NoError(h, commitAt(0))
		second := len(committed)
		require.NoError(h, commitAt(second))
		require.Error(h, commitAt(len(committed)+1), "a frame behind one that has failed")
		assert.Equal(h, committed[second:], must(h.ReadInline(h.Context(), file.ID, int64(second)))(h))

		assert.Equal(h, committed, must(h.SealInline(h.Context(), file))(h))
		require.Error(h, commitAt(len(committed)), "a frame behind the seal")
		assert.Equal(h, committed, must(h.SealInline(h.Context(), file))(h), "a second mover")
		assert.Len(h, must(h.InlineFiles(h.Context(), -time.Minute))(h), 1)

		require.NoError(h, h.FinishInline(h.Context(), file))
		assert.Empty(h, must(h.ReadInline(h.Context(), file.ID, 0))(h))
		assert.Empty(h, must(h.InlineFiles(h.Context(), -time.Minute))(h))
		assert.EqualValues(h, 2, h.state(h.topic.Partition(0)).HighWatermark)
	})
}

func TestVacuumKeepsTheWALInTheCatalogFromGrowingTheDatabase(t *testing.T) {
	// On a shared server, other tests' transactions could keep deleted rows.
	database, err := rig.OwnPostgres(t).NewDatabase(t.Context())
	require.NoError(t, err)
	c, err := onPostgres(t, database)
	h := newHarness(t, c, err)

	const frameBytes = 1 << 20
	for range 20 {
		a := oneRecord(h.topic.Partition(0))
		frame := catalog.Frame{File: h.reserve(catalog.WAL), End: frameBytes, Appends: []*catalog.Append{a}, Data: make([]byte, frameBytes)}
		must(h.Commit(t.Context(), frame))(t)
		must(h.SealInline(t.Context(), frame.File))(t)
		require.NoError(t, h.FinishInline(t.Context(), frame.File))
		require.NoError(t, h.Vacuum(t.Context()))
	}
	var size int64
	require.NoError(t, servers.SQL(t.Context(), database, "SELECT pg_total_relation_size('wal_frames')", &size))
	assert.Less(t, size, int64(5*frameBytes))
}
