package janitor_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// reportTable does what a table's writer does after a commit.
func (h *harness) reportTable(id topic.Partition, namespace string, next int64, behindSince int64) {
	progress := catalog.TableProgress{Topic: id.Topic(), Namespace: namespace, Offsets: []int64{next}, BehindSince: behindSince}
	require.NoError(h, h.catalog.SaveTableProgress(h.Context(), progress))
}

func TestRetentionWaitsForATableButNotForEver(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.policy.TableWait = 2 * time.Minute
		id := h.createWith("orders", topic.Settings{topic.RetentionMs: "1000", topic.TableEnable: "true"})
		for range 3 {
			h.sendKeyed(id, record{key: "a", value: "1"})
		}
		h.start()

		time.Sleep(10 * time.Second)
		assert.Zero(h, h.state(id).LogStartOffset, "the table has not been begun")
		h.reportTable(id, "earlier", 3, 0)
		time.Sleep(10 * time.Second)
		assert.Zero(h, h.state(id).LogStartOffset, "that was the table of another namespace")

		h.reportTable(id, "default", 1, time.Now().UnixMilli())
		time.Sleep(115 * time.Second)
		assert.EqualValues(h, 1, h.state(id).LogStartOffset)
		h.waitUntil(15*time.Second, "the wait has ended", h.isExpired(id))
	})
}

func TestCompactionRemovesNoRecordThatATableLacks(t *testing.T) {
	onLoneBroker(t, func(h *harness) {
		h.policy.TableWait = time.Hour
		id := h.compacted(topic.Settings{topic.MaxCompactionLagMs: "1000", topic.TableEnable: "true"})
		for _, value := range []string{"1", "2", "3"} {
			h.sendKeyed(id, record{key: "a", value: value})
		}
		h.start()

		time.Sleep(time.Minute)
		assert.Len(h, h.readAll(id), 3)
		h.reportTable(id, "default", 1, 0)
		time.Sleep(time.Minute)
		assert.Subset(h, h.readAll(id), []record{{1, "a", "2"}, {2, "a", "3"}})
		h.reportTable(id, "default", 3, 0)
		h.waitUntil(time.Minute, "it is compacted", h.hasRecords(id, 1))
	})
}
