package migrate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
)

// awaitCleaned waits until Kafka's cleaner has left gaps in every partition of a topic.
func awaitCleaned(t *testing.T, brokers, topic string) {
	t.Helper()
	client := connect(t, brokers)
	rig.Eventually(t, func(c *assert.CollectT) {
		for p, log := range tryReadLogs(t.Context(), c, client, topic) {
			assert.True(c, log.uncommitted.hasGaps(), "%v has not been cleaned", p)
		}
	})
}

func (v logView) hasGaps() bool { return int64(len(v.records)) < v.end-v.start }

// assertCompactedCopy checks a topic that Kafka goes on cleaning after it was copied, while Yarder does not clean it yet.
// The copy may have more than the source has by now, but nothing less, and nothing but what the writer wrote.
func assertCompactedCopy(t *testing.T, source, yarder, topic string, w *writer) {
	t.Helper()
	awaitCopied(t, source, yarder, topic)
	copied := readLogs(t, yarder, topic)
	written := map[partition]map[int64]string{}
	for p := range copied {
		written[p] = map[int64]string{}
	}
	for _, r := range w.acknowledged {
		written[partition{topic: topic, number: r.Partition}][r.Offset] = fmt.Sprintf("%s=%s", r.Key, r.Value)
	}
	for p, log := range copied {
		assert.True(t, log.uncommitted.hasGaps(), "the copy of %v has no gaps", p)
		for offset, r := range log.uncommitted.records {
			require.Equal(t, written[p][offset], r.Key+"="+r.Value, "%v at %d", p, offset)
		}
	}

	// Each replica is cleaned on its own, so the present leader may not yet have removed all that an earlier one had.
	client := connect(t, source)
	rig.Eventually(t, func(c *assert.CollectT) {
		for p, log := range tryReadLogs(t.Context(), c, client, topic) {
			assertIncludes(c, copied[p].uncommitted.records, log.uncommitted.records, fmt.Sprint("the copy's records of ", p))
			assertIncludes(c, copied[p].committed.records, log.committed.records, fmt.Sprint("the copy's committed records of ", p))
			assertSameUnlessCleaned(c, log.uncommitted, copied[p].uncommitted)
		}
	})
}

// assertSameUnlessCleaned compares the bytes of the batches that follow the source's last gap.
func assertSameUnlessCleaned(t require.TestingT, source, copied logView) {
	uncleaned := map[int64]string{}
	for offset := source.end - 1; offset >= source.start; offset-- {
		if _, found := source.records[offset]; !found {
			break
		}
		if batch, found := source.batches[offset]; found && !hasDeleteHorizon(batch) {
			uncleaned[offset] = batch
		}
	}
	require.NotEmpty(t, uncleaned)
	assertIncludes(t, copied.batches, uncleaned, "the copy's batches")
}

// hasDeleteHorizon reports whether the cleaner has rewritten a batch to say when its tombstones may go (KIP-534).
func hasDeleteHorizon(batch string) bool {
	const (
		lowAttributesByte = 22
		deleteHorizonFlag = 0x40
	)
	return batch[lowAttributesByte]&deleteHorizonFlag != 0
}

// A keyedValue is a key's last value, and where that is.
type keyedValue struct {
	offset int64
	value  string
}

// lastValues returns what no cleaner may change: the last committed value of each key that has not been deleted.
func lastValues(logs map[partition]partitionLog) map[string]keyedValue {
	values := map[string]keyedValue{}
	for p, log := range logs {
		for _, offset := range log.committed.dataOffsets() {
			r := log.committed.records[offset]
			key := fmt.Sprint(p, r.Key)
			values[key] = keyedValue{offset: offset, value: r.Value}
			if r.Value == "" {
				delete(values, key)
			}
		}
	}
	return values
}
