package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

const epochBase = 1000

// follow adds a source, and a topic of two partitions that follows it.
func (h harness) follow() *catalog.MigratedTopic {
	source := catalog.Source{ID: "kafka", Settings: []byte("{}")}
	require.NoError(h, h.AlterSource(h.Context(), source.ID, func(s *catalog.Source) error {
		*s = source
		return nil
	}))
	wanted := &catalog.MigratedTopic{State: migration.Following}
	wanted.Topic = topic.Topic{ID: topic.NewID(), Name: "moved", Partitions: 2, EpochBase: epochBase}
	require.NoError(h, must(h.AddMigratedTopics(h.Context(), source, []*catalog.MigratedTopic{wanted}, 100))(h)[0])
	return must(h.MigratedTopics(h.Context(), source.ID))(h)[0]
}

// importRange imports offsets that are all in one new pack, and reports whether that was applied.
func (h harness) importRange(id topic.Partition, from int64, after catalog.ImportPosition) bool {
	pack := catalog.WrittenPack{Object: h.reserve(catalog.Pack), BatchBytes: 100}
	extent := catalog.Extent{Partition: id, Base: from, End: after.End, Object: pack.ID, Kind: catalog.Pack, Size: 100}
	each := &catalog.Import{Partition: id, From: from, Extents: []catalog.Extent{extent}, After: after}
	each.Epochs = []batch.Epoch{{Number: after.LeaderEpoch, Start: from}}
	require.NoError(h, h.Import(h.Context(), []catalog.WrittenPack{pack}, []*catalog.Import{each}))
	return each.Applied
}

func (h harness) cutOver(m *catalog.MigratedTopic, ends ...int64) error {
	cut := &catalog.CutOver{Topic: m.Number, Ends: ends}
	require.NoError(h, h.CutOver(h.Context(), []*catalog.CutOver{cut}))
	return cut.Err
}

func TestAnImportIsAppliedOnlyAtTheEndThatItExpectsAndBeforeTheCutOver(t *testing.T) {
	onBoth(t, func(h harness) {
		m := h.follow()
		id := m.Partition(0)
		open := catalog.ImportPosition{End: 10, LeaderEpoch: 3, Open: map[int64]catalog.SourceTransaction{5: {FirstOffset: 4}}}
		require.True(h, h.importRange(id, 0, open))
		assert.False(h, h.importRange(id, 0, catalog.ImportPosition{End: 12}), "another broker was first")
		assert.False(h, h.importRange(h.topic.Partition(0), 0, catalog.ImportPosition{End: 12}), "the topic is this cluster's own")
		assert.Equal(h, open.Open, must(h.ImportedPartitions(h.Context(), m.PartitionIDs()))(h)[id].Position.Open)
		assert.EqualValues(h, 4, h.state(id).LastStableOffset)
		require.ErrorContains(h, h.cutOver(m, 10, 0), "transaction open from offset 4")

		require.True(h, h.importRange(id, 10, catalog.ImportPosition{End: 20, LeaderEpoch: 7}))
		require.ErrorContains(h, h.cutOver(m, 21, 0), "ends at offset 20 here")
		require.NoError(h, h.cutOver(m, 20, 0))
		assert.False(h, h.importRange(id, 20, catalog.ImportPosition{End: 30}))

		own := must(h.LeaderEpochs(h.Context()))(h).Own(id, epochBase)
		history := must(h.SourceEpochs(h.Context(), m.PartitionIDs()))(h)[id].Before(own, epochBase)
		assert.Equal(h, batch.EpochHistory{{Number: 3, Start: 0}, {Number: 7, Start: 10}, {Number: epochBase, Start: 20}}, history)
	})
}

func TestAProducerOfTheSourceThatAPartitionHasForgottenGoesOnAtAnySequence(t *testing.T) {
	onBoth(t, func(h harness) {
		m := h.follow()
		require.NoError(h, h.cutOver(m))
		// The first is an id of Kafka's, and the second one of a cluster whose base is above any that this one may draw.
		for _, producer := range []int64{5, 1<<53 - 1} {
			b := workload.Batch{Producer: producer, Sequence: 40, Values: workload.Numbers(0, 1)}
			a := &catalog.Append{Partition: m.Partition(0), Topic: &m.Topic, Batch: b.Bytes()}
			h.commit(a)
			require.NoError(h, a.Err)
		}
	})
}

func TestARestoreThatFindsAProducersBatchCutsItsTopicOver(t *testing.T) {
	onBoth(t, func(h harness) {
		m := h.follow()
		require.True(h, h.importRange(m.Partition(0), 0, catalog.ImportPosition{End: 10}))
		file := h.reserve(catalog.WAL)
		later := catalog.LaterBatch{Partition: m.Partition(0), Header: oneRecord(m.Partition(0)).Batch, Key: file.Key, FileSize: 100}
		restoration := catalog.Restoration{Identity: must(h.Identity(h.Context()))(h), LeaderEpoch: 1}
		restoration.Recommit.Batches = []catalog.LaterBatch{later}
		require.NoError(h, h.Restore(h.Context(), restoration))

		assert.False(h, must(h.MigratedTopics(h.Context(), "kafka"))(h)[0].Following)
		assert.EqualValues(h, 11, h.state(m.Partition(0)).HighWatermark)
	})
}

func TestTheSourcesOffsetsNeverPutAGroupBackOnceItHasMoved(t *testing.T) {
	onBoth(t, func(h harness) {
		m := h.follow()
		copyOffsets := func(first, second int64) (stored []int64) {
			offsets := []catalog.Offset{{Partition: m.Partition(0), Next: first}, {Partition: m.Partition(1), Next: second}}
			must(h.ImportOffsets(h.Context(), map[string][]catalog.Offset{"billing": offsets}))(h)
			for _, offset := range must(h.Offsets(h.Context(), "billing"))(h) {
				stored = append(stored, offset.Next)
			}
			return stored
		}
		assert.Equal(h, []int64{5, 5}, copyOffsets(5, 5))
		assert.Equal(h, []int64{3, 3}, copyOffsets(3, 3))

		here := catalog.OffsetCommit{Group: "billing", Generation: -1, Offsets: []catalog.Offset{{Partition: m.Partition(0), Next: 8}}}
		require.NoError(h, h.CommitOffsets(h.Context(), here))
		assert.Equal(h, []int64{8, 3}, copyOffsets(1, 1))
		assert.Equal(h, []int64{8, 9}, copyOffsets(9, 9))

		// Deleting the group has it follow again, but only until the cut-over.
		require.NoError(h, h.DeleteGroup(h.Context(), "billing", catalog.Lease{}))
		assert.Equal(h, []int64{2, 2}, copyOffsets(2, 2))
		require.NoError(h, h.cutOver(m, 0, 0))
		require.NoError(h, h.DeleteGroup(h.Context(), "billing", catalog.Lease{}))
		assert.Empty(h, copyOffsets(2, 2))
	})
}

func TestProducerIDsBeginFarAboveKafkasAndOneOfTheSameBaseCollides(t *testing.T) {
	onBoth(t, func(h harness) {
		own := must(h.NewProducer(h.Context()))(h)
		transactional := must(h.InitTransactions(h.Context(), "app", sequence.Nobody, 1000))(h)
		assert.Greater(h, own, int64(1<<40))
		assert.Equal(h, own+1, transactional.Producer)
		assert.Equal(h, []int64{own + 99}, must(h.CollidingProducers(h.Context(), []int64{0, 1, 1000, own + 99, own + 1<<40}))(h))
	})
}
