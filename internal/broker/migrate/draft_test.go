package migrate

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/workload"
)

func newDraft(position catalog.ImportPosition) *draft {
	return &draft{topic: &topic.Topic{EpochBase: epochStep}, position: position}
}

func batchAt(offset int64, leaderEpoch int32, of workload.Batch) batch.Batch {
	return placed(of.Bytes(), offset, leaderEpoch)
}

func placed(b batch.Batch, offset int64, leaderEpoch int32) batch.Batch {
	b.SetBaseOffset(offset)
	batch.EpochHistory{{Number: leaderEpoch}}.Stamp(b)
	return b
}

// A modelLog is a source's log, and what is known of it from having made it.
type modelLog struct {
	batches []batch.Batch
	// isAborted is by base offset, and open has the base offsets of each producer's open transaction.
	isAborted map[int64]bool
	open      map[int64][]int64
}

// drawLog interleaves three producers' transactions, with gaps and changes of leader.
func drawLog(t *rapid.T) modelLog {
	log := modelLog{isAborted: map[int64]bool{}, open: map[int64][]int64{}}
	var offset int64
	var epoch int32
	for range rapid.IntRange(1, 40).Draw(t, "batches") {
		offset += rapid.SampledFrom([]int64{0, 0, 0, 7}).Draw(t, "gap")
		epoch += rapid.SampledFrom([]int32{0, 0, 0, 2}).Draw(t, "election")
		producer := rapid.Int64Range(0, 2).Draw(t, "producer")

		b := batchAt(offset, epoch, workload.Batch{Producer: producer, Transactional: true, Values: workload.Numbers(0, 2)})
		if step := rapid.SampledFrom([]string{"write", "write", "commit", "abort"}).Draw(t, "step"); step == "write" {
			log.open[producer] = append(log.open[producer], offset)
		} else {
			b = placed(batch.ControlBatch(producer, 0, step == "commit", 1), offset, epoch)
			for _, base := range log.open[producer] {
				log.isAborted[base] = step == "abort"
			}
			delete(log.open, producer)
		}
		log.batches = append(log.batches, b)
		offset = b.EndOffset()
	}
	return log
}

func TestImportsSayTheSameOfALogWhereverItIsCutAndResumed(t *testing.T) {
	seeded.Cases(t, 300)
	rapid.Check(t, func(t *rapid.T) {
		log := drawLog(t)
		var aborts []batch.AbortedTransaction
		var history batch.EpochHistory
		d := newDraft(catalog.ImportPosition{LeaderEpoch: -1})
		for i, b := range log.batches {
			require.NoError(t, d.add(b))
			if i+1 == len(log.batches) || rapid.Bool().Draw(t, "crash") {
				taken := d.take()
				aborts = append(aborts, taken.Aborts...)
				history = append(history, taken.Epochs...)
				d = newDraft(taken.After)
			}
		}

		stable := log.batches[len(log.batches)-1].EndOffset()
		for _, bases := range log.open {
			stable = min(stable, bases[0])
		}
		assert.Equal(t, stable, d.position.LastStableOffset())
		for _, b := range log.batches {
			assert.Equal(t, b.LeaderEpoch(), history.At(b.BaseOffset()))
			if !b.Control() {
				assert.Equal(t, log.isAborted[b.BaseOffset()], b.AbortedBy(aborts), "offset %d", b.BaseOffset())
			}
		}
		// A search for aborts ends at the first that left nothing open, so none may begin below an earlier one's stable offset.
		for i, abort := range aborts {
			beginsBelow := func(later batch.AbortedTransaction) bool { return later.First < abort.LastStableOffset }
			assert.False(t, slices.ContainsFunc(aborts[i+1:], beginsBelow))
		}
	})
}

func TestABatchThatOverlapsTheCopyIsADivergenceUnlessItIsTheFirst(t *testing.T) {
	straddling := batchAt(8, 0, workload.Batch{Producer: -1, Values: workload.Numbers(0, 4)})
	d := newDraft(catalog.ImportPosition{End: 10})
	require.ErrorAs(t, d.add(straddling), new(divergence))
	assert.Nil(t, d.next)

	d.logStartOffset = 10
	require.NoError(t, d.add(straddling))
	assert.EqualValues(t, 12, d.take().After.End)
}

func TestOffsetsThatCompactionLeftEmptyAtTheEndAreImportedAsABatchWithNoRecord(t *testing.T) {
	d := newDraft(catalog.ImportPosition{End: 10, LeaderEpoch: 3})
	require.NoError(t, d.skipTo(15))
	taken := d.take()

	assert.Equal(t, catalog.ImportPosition{End: 15, LeaderEpoch: 3}, taken.After)
	require.NoError(t, taken.Batches[0].Verify())
	assert.Zero(t, taken.Batches[0].Count())
}

func TestOnlyALateCopyThatMeetsRemovedRecordsMayHaveMissedTombstones(t *testing.T) {
	settings := topic.Settings{"cleanup.policy": "compact", topic.DeleteRetentionMs: "1000"}
	p := &followed{draft: *newDraft(catalog.ImportPosition{CaughtUpAt: 5000}), next: 10}
	p.migrated = &catalog.MigratedTopic{SourceSettings: settings}
	at := func(offset int64) []batch.Batch {
		return []batch.Batch{batchAt(offset, 0, workload.Batch{Producer: -1, Values: workload.Numbers(0, 2)})}
	}

	assert.True(t, p.mayHaveMissedTombstones(at(12), 6001))
	assert.False(t, p.mayHaveMissedTombstones(at(12), 6000))
	assert.False(t, p.mayHaveMissedTombstones(at(10), 6001))
}

func TestTheLastCommandThatSelectedATopicSinceAStartDecides(t *testing.T) {
	s, err := decodeSettings([]byte(`{"version": 1, "rules": [
		{"topics": "a|b|c", "command": "start"}, {"topics": "b|c|d", "command": "finish"}, {"topics": "c", "command": "start"}]}`))
	require.NoError(t, err)
	for name, want := range map[string]command{"a": started, "b": finished, "c": started, "d": "", "ab": ""} {
		assert.Equal(t, want, s.commandFor(name), name)
	}
	require.NoError(t, s.addRule(migration.Selection{Topics: "c"}, started))
	assert.Len(t, s.Rules, 3)
}

func TestEndingRetentionForTheSakeOfAdoptedSegmentsIsNotCopied(t *testing.T) {
	before := topic.Settings{"remote.storage.enable": "true", topic.RetentionMs: "5000", topic.SegmentMs: "7"}
	now := topic.Settings{"remote.storage.enable": "true", topic.RetentionMs: "-1", topic.MaxMessageBytes: "9"}
	cases := []struct {
		adoptsSegments bool
		retention      string
	}{
		{adoptsSegments: true, retention: "5000"},
		{adoptsSegments: false, retention: "-1"},
	}
	for _, c := range cases {
		m := &catalog.MigratedTopic{SourceSettings: before}
		m.Settings = topic.Settings{topic.RetentionMs: "5000", topic.SegmentMs: "7", topic.CompressionType: "zstd"}
		copyChangedSettings(m, now, c.adoptsSegments)
		assert.Equal(t, topic.Settings{topic.RetentionMs: c.retention, topic.MaxMessageBytes: "9", topic.CompressionType: "zstd"}, m.Settings)
	}
}

func TestTimeLeftFollowsTheFallOfTheLagAndAStallIsNoticed(t *testing.T) {
	var p pace
	began := time.Unix(0, 0)
	p.observe(began, 1000, 0)
	assert.Nil(t, p.secondsLeft())
	p.observe(began.Add(10*time.Second), 800, 200)
	assert.EqualValues(t, 40, *p.secondsLeft())

	for _, after := range []time.Duration{40 * time.Second, 69 * time.Second} {
		p.observe(began.Add(after), 800, 200)
	}
	assert.Nil(t, p.secondsLeft())
	assert.False(t, p.isStalled(began.Add(69*time.Second)))
	assert.True(t, p.isStalled(began.Add(70*time.Second)))
}
