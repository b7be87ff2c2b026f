package protocol

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/test/workload"
)

func TestCountingATopicsTrafficAllocatesNothing(t *testing.T) {
	orders := &topic.Topic{Name: "orders", Number: 100_000}
	traffic := newTopicTraffic(1)
	traffic.track(orders)
	threeRecords := workload.Batch{Producer: -1, Values: [][]byte{{1}, {2}, {3}}}.Bytes()
	data := slices.Concat(threeRecords, batch.ControlBatch(1, 0, true, 0), threeRecords)
	read := &partitionlog.Read{Partition: orders.Partition(0), Size: int64(len(data)), Data: [][]byte{data}}

	// AllocsPerRun calls the function once more, to warm up.
	allocations := testing.AllocsPerRun(99, func() {
		traffic.countProduced(orders.Partition(0), threeRecords)
		traffic.countFetched(read)
	})

	assert.Zero(t, allocations)
	want := topicCounts{bytesIn: 100 * int64(len(threeRecords)), recordsIn: 300, bytesOut: 100 * read.Size, recordsOut: 600}
	assert.Equal(t, want, traffic.series()["orders"])
}
