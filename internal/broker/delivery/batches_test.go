package delivery_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/delivery"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/workload"
)

// transactional returns a batch of three records.
func transactional(baseOffset, producer int64) []byte {
	b := batch.Batch(workload.Batch{Producer: producer, Transactional: true, Values: workload.Numbers(0, 3)}.Bytes())
	b.SetBaseOffset(baseOffset)
	return b
}

func TestGapsAndAbortedBatchesAreSkippedAndOnlyTheDeliveredBatchesAreSent(t *testing.T) {
	committed := transactional(20, 2)
	later := transactional(30, 1)
	read := &partitionlog.Read{
		Offset: 11,
		Data:   [][]byte{slices.Concat(transactional(10, 1), committed), slices.Concat(later, transactional(33, 1))},
		Aborts: []batch.AbortedTransaction{{Producer: 1, First: 10, Last: 25}},
	}
	assert.Equal(t, []inflight.Span{
		{First: 11, End: 13, IsSkipped: true},
		{First: 13, End: 20, IsSkipped: true},
		{First: 20, End: 23},
		{First: 23, End: 30, IsSkipped: true},
		{First: 30, End: 33},
		{First: 33, End: 36},
	}, delivery.SpansOf(read))

	delivery.Trim(read, []inflight.Delivery{{First: 21, End: 23}, {First: 30, End: 31}})
	assert.Equal(t, [][]byte{committed, later}, read.Data)
	assert.EqualValues(t, len(committed)+len(later), read.Size)
}
