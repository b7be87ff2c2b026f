package adopt_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
)

func TestABrokerCopiesALargeSegmentInPiecesAndThenNeedsNoOtherBucket(t *testing.T) {
	const batches, valueSize, unusedOffsets = 600, 100 << 10, 7
	config := brokertest.Config(t, t.TempDir())
	brokertest.Start(t, config).Stop()
	h := newHarnessAt(t, datadir.CatalogFile(config.Data))

	var want []string
	var large []batch.Batch
	for offset := range batches {
		want = append(want, strconv.Itoa(offset)+strings.Repeat(".", valueSize))
		large = append(large, batchAt(int64(offset), want[offset]))
	}
	const next = batches + unusedOffsets
	want = append(want, "last")
	h.tierBatches(0, next, large)
	h.tierBatches(next, next+1, []batch.Batch{batchAt(next, "last")})
	require.NoError(t, h.adopt())
	require.NoError(t, h.catalog.CutOver(t.Context(), []*catalog.CutOver{{Topic: h.topic.Number}}))
	require.NoError(t, h.catalog.DeleteSource(t.Context(), sourceID))
	require.NoError(t, h.history.Change(t.Context(), migration.History{Copy: true}))
	h.closeCatalog()

	b := brokertest.Start(t, config)
	assert.Equal(t, "3", b.AwaitLog(`copied adopted segments into packs" extents=(\d+)`)[1])
	b.Stop()
	require.NoError(t, os.RemoveAll(h.path(prefix)))

	got := brokertest.Start(t, config).Consume("orders", len(want))
	assert.True(t, assert.ObjectsAreEqual(want, got), "the records differ")
}
