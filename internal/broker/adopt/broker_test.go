package adopt_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker"
	"github.com/yarder-project/yarder/internal/broker/adopt"
	"github.com/yarder-project/yarder/internal/broker/brokertest"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/tiered"
	"github.com/yarder-project/yarder/test/workload"
)

// newBrokersHarness returns a harness on the catalog of a broker that is not running, and that broker's settings.
func newBrokersHarness(t *testing.T) (*harness, broker.Config) {
	config := brokertest.Config(t, t.TempDir())
	brokertest.Start(t, config).Stop()
	return newHarnessAt(t, datadir.CatalogFile(config.Data)), config
}

func (h *harness) adoptAndCutOver() {
	require.NoError(h, h.adopt())
	require.NoError(h, h.catalog.CutOver(h.Context(), []*catalog.CutOver{{Topic: h.topic.Number}}))
	require.NoError(h, h.catalog.DeleteSource(h.Context(), sourceID))
}

func TestABrokerCopiesALargeSegmentInPiecesAndThenNeedsNoOtherBucket(t *testing.T) {
	const batches, valueSize, unusedOffsets = 600, 100 << 10, 7
	h, config := newBrokersHarness(t)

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
	h.adoptAndCutOver()
	require.NoError(t, h.history.Change(t.Context(), migration.History{Copy: true}))
	h.closeCatalog()

	b := brokertest.Start(t, config)
	assert.Equal(t, "3", b.AwaitLog(`copied adopted segments into packs" extents=(\d+)`)[1])
	b.Stop()
	require.NoError(t, os.RemoveAll(h.path(prefix)))

	got := brokertest.Start(t, config).Consume("orders", len(want))
	assert.True(t, assert.ObjectsAreEqual(want, got), "the records differ")
}

func TestCompactionRewritesAdoptedRecordsAndLeavesTheirSegments(t *testing.T) {
	h, config := newBrokersHarness(t)
	for offset, value := range []string{"old", "new"} {
		keyed := workload.Batch{Keys: [][]byte{[]byte("key")}, Values: [][]byte{[]byte(value)}, Producer: tiered.None, Timestamp: tiered.Epoch}
		b := batch.Batch(keyed.Bytes())
		b.SetBaseOffset(int64(offset))
		h.tierBatches(b.BaseOffset(), b.EndOffset(), []batch.Batch{b})
	}
	h.adoptAndCutOver()
	_, err := h.catalog.AlterTopic(t.Context(), h.topic.Number, func(altered *topic.Topic) error {
		altered.Settings = topic.Settings{"cleanup.policy": "compact"}
		return nil
	})
	require.NoError(t, err)
	h.closeCatalog()
	before := brokertest.Files(t, h.path(prefix))

	b := brokertest.Start(t, config)
	b.AwaitLog("msg=.compacted")
	assert.Equal(t, []string{"new"}, b.Consume("orders", 1))
	assert.Equal(t, before, brokertest.Files(t, h.path(prefix)))
}

func TestSegmentsThatTheSourceNoLongerHasInItsLogAreLeftOut(t *testing.T) {
	source := brokertest.Start(t, brokertest.Config(t, t.TempDir()))
	source.Produce("orders", "a", "b", "c")
	client := source.Client()
	defer client.Close()

	h := newHarness(t)
	h.appendRecords(6, tiered.None)
	for from := int64(0); from < 6; from += 2 {
		h.tier(from, from+2)
	}
	storeID, err := h.history.Register(t.Context(), h.tiered, false)
	require.NoError(t, err)
	errs := h.history.Adopt(t.Context(), storeID, []adopt.Topic{{Topic: h.topic, SourceStarts: []int64{0}, Source: client}})
	require.NoError(t, errs[0])
	h.requireValues(0, 2)
}
