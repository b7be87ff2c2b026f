package janitor_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// compacted makes a compacted topic, for a janitor that rolls as seldom as it does by default.
func (h *harness) compacted(settings topic.Settings) topic.Partition {
	h.policy.RollAge = time.Hour
	settings["cleanup.policy"] = "compact"
	return h.createWith("table", settings)
}

func (h *harness) hasRecords(id topic.Partition, count int) func() bool {
	return func() bool { return len(h.readAll(id)) == count }
}

func TestTheMaximumLagIsMetWithinAMinuteForRecordsInTheWAL(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.compacted(topic.Settings{topic.MaxCompactionLagMs: millis(5 * time.Minute)})
		h.start()
		h.sendKeyed(id, record{key: "a", value: "old"}, record{key: "b", value: "only"})
		h.sendKeyed(id, record{key: "a", value: "new"})

		time.Sleep(5*time.Minute - time.Second)
		assert.Len(h, h.readAll(id), 3)
		h.waitUntil(time.Minute, "it is compacted", h.hasRecords(id, 2))
		assert.Equal(h, []record{{1, "b", "only"}, {2, "a", "new"}}, h.readAll(id))
	})
}

func TestRecordsYoungerThanTheMinimumLagSupersedeNothing(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.compacted(topic.Settings{topic.MinCompactionLagMs: millis(2 * time.Minute), topic.MaxCompactionLagMs: millis(2 * time.Minute)})
		h.start()
		h.sendKeyed(id, record{key: "a", value: "1"}, record{key: "a", value: "2"})
		time.Sleep(time.Minute)
		h.sendKeyed(id, record{key: "a", value: "3"})

		time.Sleep(2*time.Minute - time.Second)
		assert.Equal(h, []record{{1, "a", "2"}, {2, "a", "3"}}, h.readAll(id))
		h.waitUntil(time.Minute, "it is compacted", h.hasRecords(id, 1))
	})
}

func TestALogIsCompactedOnlyOnceEnoughOfItIsDirty(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.compacted(topic.Settings{topic.SegmentMs: "1000", topic.MinDirtyRatio: "0.5"})
		writeKeys := func(count int) {
			for i := range count {
				h.sendKeyed(id, record{key: fmt.Sprint("key", i), value: "value"})
			}
			time.Sleep(time.Minute)
		}
		h.start()

		writeKeys(10)
		writeKeys(8)
		assert.Len(h, h.readAll(id), 18)
		writeKeys(3)
		assert.Len(h, h.readAll(id), 10)
	})
}

func TestATombstoneStaysForTheDeleteRetentionAfterItsKeyHasGone(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.compacted(topic.Settings{topic.MaxCompactionLagMs: "1000", topic.DeleteRetentionMs: millis(10 * time.Minute)})
		h.sendKeyed(id, record{key: "a", value: "1"})
		h.sendKeyed(id, record{key: "a"})
		time.Sleep(time.Hour)
		h.start()

		h.waitUntil(time.Minute, "it is compacted", h.hasRecords(id, 1))
		time.Sleep(9 * time.Minute)
		assert.Equal(h, []record{{offset: 1, key: "a"}}, h.readAll(id))
		h.waitUntil(2*time.Minute, "the tombstone is gone", h.hasRecords(id, 0))
		assert.EqualValues(h, 2, h.state(id).HighWatermark)
	})
}

func TestMoreKeysThanFitInMemoryTakeMorePasses(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		id := h.compacted(topic.Settings{topic.MaxCompactionLagMs: "1000"})
		h.compactionKeys = 7
		var records []record
		for i := range 100 {
			records = append(records, record{offset: int64(i), key: fmt.Sprint("key", i%50), value: fmt.Sprint(i)})
		}
		h.sendKeyed(id, records...)
		h.start()

		h.waitUntil(time.Minute, "it is compacted", h.hasRecords(id, 50))
		require.Equal(h, records[50:], h.readAll(id))
	})
}
