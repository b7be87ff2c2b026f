package adopt_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/test/tiered"
	"github.com/yarder-project/yarder/test/workload"
)

func batchAt(offset int64, values ...string) batch.Batch {
	made := workload.Batch{Producer: tiered.None, Timestamp: tiered.Epoch + offset}
	for _, value := range values {
		made.Values = append(made.Values, []byte(value))
	}
	b := batch.Batch(made.Bytes())
	b.SetBaseOffset(offset)
	return b
}

func TestOverlappingSegmentsAreAdoptedAsTheNewestLeaderHadThem(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(1000, tiered.None)
	h.tier(0, 400)
	h.tier(400, 1000)
	h.log.Elect(700)
	h.appendRecords(800, tiered.None)
	h.tier(550, 1200)
	h.tier(1200, 1500)

	require.NoError(t, h.adopt())
	h.requireValues(0, 1500)
	epochs, err := h.catalog.SourceEpochs(t.Context(), []topic.Partition{h.partition})
	require.NoError(t, err)
	assert.Equal(t, catalog.SourceEpochs{{Number: 0, Start: 0}, {Number: 1, Start: 700}}, epochs[h.partition])
	assert.EqualValues(t, 1, h.state().Position.LeaderEpoch)
	h.requireSizesFit(4 * batch.IndexInterval)
}

// requireSizesFit checks that no extent's size is below its bytes, or more than slack above them.
func (h *harness) requireSizesFit(slack int64) {
	var total int64
	for _, e := range h.extents() {
		batches, err := h.readExtent(e, e.Base)
		require.NoError(h, err)
		var size int64
		for _, b := range batches {
			size += b.Size()
		}
		require.GreaterOrEqual(h, e.Size, size)
		require.LessOrEqual(h, e.Size, size+slack)
		total += e.Size
	}
	require.Equal(h, total, h.state().Size)
}

func TestTransactionsComeFromTheIndexes(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(5, 7)
	h.tier(0, 5)
	h.endTransaction(7, false)
	h.appendRecords(2, 8)
	h.endTransaction(8, true)
	h.appendRecords(3, 9)
	h.tier(5, 8)
	h.tier(4, 12)

	require.NoError(t, h.adopt(0))
	aborts, err := h.catalog.Aborts(t.Context(), h.partition, 0, 12)
	require.NoError(t, err)
	assert.Equal(t, []batch.AbortedTransaction{{Producer: 7, First: 0, Last: 5}}, aborts)
	assert.EqualValues(t, 9, h.state().LastStableOffset)
	assert.Equal(t, map[int64]catalog.SourceTransaction{9: {FirstOffset: 9}}, h.state().Position.Open)
}

func TestAProducersLastBatchComesFromTheSnapshot(t *testing.T) {
	h := newHarness(t)
	wrapped := batch.SnapshotProducer{ID: 3, Epoch: 2, LastSequence: 0, LastOffset: 1, OffsetDelta: 1, Timestamp: 5, TransactionStart: -1}
	h.tierBatches(0, 2, []batch.Batch{batchAt(0, "a", "b")}, wrapped)

	require.NoError(t, h.adopt())
	producers, err := h.catalog.ProducersOfMany(t.Context(), []topic.Partition{h.partition})
	require.NoError(t, err)
	require.Len(t, producers[h.partition], 1)
	repeated, err := producers[h.partition][0].Admit(sequence.Write{Epoch: 2, Sequence: math.MaxInt32, Records: 2})
	require.NoError(t, err)
	assert.Equal(t, &sequence.Receipt{FirstSequence: math.MaxInt32, LastSequence: 0, Offset: 0, Timestamp: 5}, repeated)
}

func TestWithASourceAdoptionGoesFromItsLogStartToTheFirstGap(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(60, tiered.None)
	for _, from := range []int64{0, 10, 20, 40} {
		h.tier(from, from+10)
	}
	require.NoError(t, h.adopt(15))
	h.requireValues(15, 30)

	require.NoError(t, h.adopt(15), "a second call changes nothing")
	h.requireValues(15, 30)

	h.tier(25, 40)
	require.NoError(t, h.adopt(15), "a later call goes on")
	h.requireValues(15, 50)
}

func TestNothingIsAdoptedIfTheBucketLacksTheSourcesFirstOffsets(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(20, tiered.None)
	h.tier(10, 20)
	require.NoError(t, h.adopt(5))
	assert.Zero(t, h.state().HighWatermark)
}

func TestWithNoKafkaAGapOrAMissingLogIsAnError(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(30, tiered.None)
	h.tier(0, 10)
	h.tier(20, 30)
	err := h.adopt()
	require.ErrorIs(t, err, archive.ErrGap)
	assert.ErrorContains(t, err, "offsets 10 to 19 of orders-0")

	require.NoError(t, os.Remove(h.path(h.tier(10, 20).Log())))
	assert.ErrorContains(t, h.adopt(), "lacks its log")
	assert.Zero(t, h.state().HighWatermark)
}

func TestMoreSegmentsThanFitInOneStepAreAllAdopted(t *testing.T) {
	const count = 1003
	h := newHarness(t)
	h.appendRecords(count, tiered.None)
	for from := range int64(count) {
		h.tier(from, from+1)
	}
	require.NoError(t, h.adopt(0))
	h.requireValues(0, count)
}

func TestASegmentThatKafkaDeletesIsReadFromItsTwins(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(30, tiered.None)
	failed := h.tier(0, 20)
	h.tier(20, 30)
	require.NoError(t, h.adopt(0))

	h.tier(0, 12)
	h.tier(8, 25)
	h.remove(failed)
	h.requireValues(0, 30)
}

func TestASegmentThatIsGoneFailsEvenIfAnotherLeaderHasItsOffsets(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(20, tiered.None)
	adopted := h.tier(0, 20)
	require.NoError(t, h.adopt(0))

	h.log.Elect(5)
	h.appendRecords(15, tiered.None)
	h.tier(0, 20)
	h.remove(adopted)
	values, err := h.values()
	assert.Equal(t, []string{"0 of 0", "1 of 0", "2 of 0", "3 of 0", "4 of 0"}, values)
	assert.Equal(t, store.NotFound, store.ClassOf(err))
	assert.ErrorContains(t, err, "offset 5 is in an adopted segment that is gone")
}

func TestOffsetsThatASegmentLeavesUnusedAreCrossedByAnEmptyBatch(t *testing.T) {
	h := newHarness(t)
	h.tierBatches(0, 10, []batch.Batch{batchAt(2, "a", "b")})
	h.tierBatches(10, 13, []batch.Batch{batchAt(12, "c")})
	require.NoError(t, h.adopt())

	values, err := h.values()
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b", "c"}, values)
	batches, err := h.readExtent(h.extents()[0], 4)
	require.NoError(t, err)
	require.Len(t, batches, 1)
	assert.NoError(t, batches[0].Verify())
}

func TestABatchThatBeginsBeforeItsExtentIsServedWhole(t *testing.T) {
	h := newHarness(t)
	h.tierBatches(0, 2, []batch.Batch{batchAt(0, "a", "b")})
	straddling := batchAt(1, "b", "c")
	h.tierBatches(1, 3, []batch.Batch{straddling})
	require.NoError(t, h.adopt())

	batches, err := h.readExtent(h.extents()[1], 2)
	require.NoError(t, err)
	assert.Equal(t, []batch.Batch{straddling}, batches)
}

func TestABatchWhoseOffsetIsDamagedIsNotPassedOver(t *testing.T) {
	h := newHarness(t)
	h.tierBatches(0, 2, []batch.Batch{batchAt(0, "a"), batchAt(1<<20, "b")})
	require.NoError(t, h.adopt())

	values, err := h.values()
	assert.Equal(t, []string{"a"}, values)
	assert.Equal(t, store.Corrupt, store.ClassOf(err))
}

func newKey(t *testing.T) (key *rsa.PrivateKey, text string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	return key, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

func TestEveryKeyPairMustOpenItsSegmentsBeforeAnyIsAdopted(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(20, tiered.None)
	oldKey, oldText := newKey(t)
	currentKey, currentText := newKey(t)
	pairs := map[string]*rsa.PrivateKey{"old": oldKey, "current": currentKey}
	h.format = segment.Format{Compress: true, Keys: segment.KeyRing{Active: "old", Pairs: pairs}}
	h.tier(0, 10)
	h.format.Keys.Active = "current"
	h.tier(10, 20)

	h.tiered.Secrets.PrivateKeys = map[string]string{"current": currentText}
	assert.ErrorContains(t, h.adopt(0), `encrypted under the key pair "old"`)
	h.tiered.Secrets.PrivateKeys["old"] = currentText
	assert.ErrorContains(t, h.adopt(0), `the key pair "old" does not open`)
	assert.Zero(t, h.state().HighWatermark)

	h.tiered.Secrets.PrivateKeys["old"] = oldText
	require.NoError(t, h.adopt(0))
	h.requireValues(0, 20)
}

func TestCutsKeepEveryRecordAndAStaleOneIsRefused(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(3000, tiered.None)
	h.tier(0, 3000)
	require.NoError(t, h.adopt())

	for rest := h.extents()[0]; ; {
		cut, err := h.history.FindCut(t.Context(), &rest, 50_000)
		require.NoError(t, err)
		if cut == nil {
			break
		}
		parts, err := h.catalog.CutAdopted(t.Context(), rest, *cut)
		require.NoError(t, err)
		again, err := h.catalog.CutAdopted(t.Context(), rest, *cut)
		require.NoError(t, err)
		assert.Empty(t, again)
		rest = parts[1]
	}
	assert.Len(t, h.extents(), 5)
	h.requireValues(0, 3000)
	h.requireSizesFit(10 * batch.IndexInterval)
}

func TestDeletingATopicLeavesNoGarbageAndTheStoreIsThenForgotten(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(10, tiered.None)
	h.tier(0, 10)
	require.NoError(t, h.adopt())
	require.NoError(t, h.catalog.CutOver(t.Context(), []*catalog.CutOver{{Topic: h.topic.Number}}))
	require.NoError(t, h.catalog.DeleteSource(t.Context(), sourceID))
	require.NoError(t, h.catalog.ForgetUnusedAdoptedStores(t.Context(), 0))
	h.requireValues(0, 10)

	require.NoError(t, h.catalog.DeleteTopic(t.Context(), h.topic))
	require.NoError(t, h.catalog.PurgeDeletedTopics(t.Context()))
	objects, err := h.catalog.Inventory(t.Context())
	require.NoError(t, err)
	assert.Empty(t, objects)
	require.NoError(t, h.catalog.ForgetUnusedAdoptedStores(t.Context(), 0))
	stores, err := h.catalog.AdoptedStores(t.Context())
	require.NoError(t, err)
	assert.Empty(t, stores)
}

func TestStoresThatCannotBeUsedAreRefused(t *testing.T) {
	h := newHarness(t)
	assert.ErrorContains(t, h.history.Change(t.Context(), migration.History{Copy: true}), "has adopted no segments")
	require.NoError(t, h.adopt())

	other := &migration.Tiered{Bucket: migration.TieredBucket{Kind: migration.Directory, Name: t.TempDir()}}
	assert.ErrorContains(t, h.history.Change(t.Context(), migration.History{Tiered: other}), "no segments have been adopted in")

	require.NoError(t, os.WriteFile(other.Bucket.Name+"/cluster.json", []byte("{}"), 0o600))
	_, err := h.history.Check(t.Context(), other)
	assert.ErrorContains(t, err, "is the --store of a Yarder broker")

	h.tiered.Secrets.PrivateKeys = map[string]string{"k": "hunter2"}
	err = h.history.Change(t.Context(), migration.History{Tiered: h.tiered})
	assert.ErrorContains(t, err, "not a PEM file")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestOfTwoTopicsWithOneNameTheNewerKeepsIt(t *testing.T) {
	h := newHarness(t)
	h.appendRecords(5, tiered.None)
	h.tier(0, 5)
	older := h.topic.ID
	h.log = tiered.NewLog("orders")
	h.log.Partition = 2
	h.appendRecords(9, tiered.None)
	h.tier(0, 9)
	newer, _ := topic.ParseID(h.log.TopicID)

	topics, err := h.history.Topics(t.Context(), h.tiered)
	require.NoError(t, err)
	want := []topic.Topic{{ID: newer, Name: "orders", Partitions: 3}, {ID: older, Name: "orders-" + older.String(), Partitions: 1}}
	require.Equal(t, want, topics)

	h.topic.Name = topics[1].Name
	require.NoError(t, h.adopt())
	assert.EqualValues(t, 5, h.state().HighWatermark)
}
