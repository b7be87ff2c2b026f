package protocol_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// producedRecords returns the series of one scrape, by topic.
func (h *harness) producedRecords() map[string]float64 {
	families, err := h.metrics.Gather()
	require.NoError(h, err)
	byTopic := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "yarder_topic_produced_records_total" {
			continue
		}
		for _, series := range family.GetMetric() {
			byTopic[series.GetLabel()[0].GetValue()] = series.GetCounter().GetValue()
		}
	}
	return byTopic
}

func startWithTopics(t *testing.T, maxNamed int, names ...string) *harness {
	h := newHarness(t)
	h.settings.MetricsMaxTopics = maxNamed
	h.start()
	for _, name := range names {
		require.Zero(t, h.createTopic(name, 2).ErrorCode)
	}
	return h
}

func TestEachTopicsBytesAndRecordsAreCounted(t *testing.T) {
	h := startWithTopics(t, 10, "orders", "audit", "idle")
	orders := produceRequest("orders", 1, 1000, 0, 1)
	h.produce(orders)
	h.produce(produceRequest("audit", 2, 10, 0))
	consumeUpTo(t, h.dial(), fetchRequest("orders", 0), 1)

	batchSize := float64(len(orders.Topics[0].Partitions[0].Records))
	assert.Equal(t, map[string]float64{"orders": 2, "audit": 1, "(other)": 0}, h.producedRecords())
	assert.InDelta(t, 2*batchSize, h.metric("yarder_topic_produced_bytes_total", "orders"), 0)
	assert.InDelta(t, batchSize, h.metric("yarder_topic_fetched_bytes_total", "orders"), 0)
	assert.InDelta(t, 1, h.metric("yarder_topic_fetched_records_total", "orders"), 0)
	assert.Zero(t, h.metric("yarder_topic_fetched_records_total", "audit"))
}

func TestTopicsPastTheBoundAreSummedAndDeletedOnesGo(t *testing.T) {
	h := startWithTopics(t, 1, "large", "medium", "small")
	h.produce(produceRequest("small", 1, 10, 0))
	h.produce(produceRequest("large", 2, 1000, 0))
	h.produce(produceRequest("medium", 3, 100, 0))
	assert.Equal(t, map[string]float64{"large": 1, "(other)": 2}, h.producedRecords())
	assert.InDelta(t, h.metric("yarder_produced_bytes_total", ""), h.metric("yarder_topic_produced_bytes_total", ""), 0)

	deletion := &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"large"}}
	require.Zero(t, rig.Ask[*kmsg.DeleteTopicsResponse](t, h.dial(), deletion).Topics[0].ErrorCode)
	h.produce(produceRequest("medium", 4, 100, 0))
	assert.Equal(t, map[string]float64{"medium": 1, "(other)": 2}, h.producedRecords())
}

func TestATopicThatBecomesBusyTakesThePlaceOfAQuietOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := startWithTopics(t, 1, "quiet", "busy")
		h.produce(produceRequest("quiet", 1, 10, 0))
		assert.Equal(t, map[string]float64{"quiet": 1, "(other)": 0}, h.producedRecords())

		h.produce(produceRequest("busy", 2, 1000, 0))
		assert.Equal(t, map[string]float64{"quiet": 1, "(other)": 1}, h.producedRecords())

		time.Sleep(10 * time.Minute)
		h.produce(produceRequest("busy", 3, 1000, 0))
		assert.Equal(t, map[string]float64{"busy": 1, "(other)": 1}, h.producedRecords())
	})
}
