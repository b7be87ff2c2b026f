package batch_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/workload"
)

func numbered(from, count int) batch.Batch {
	return workload.Batch{Producer: -1, Values: workload.Numbers(from, count)}.Bytes()
}

func TestAResponseThatIsCutAnywhereSplitsIntoItsWholeBatches(t *testing.T) {
	first := numbered(0, 2)
	data := slices.Concat(first, numbered(2, 3))
	for size := range len(data) {
		batches, err := batch.Split(data[:size])
		require.NoError(t, err)
		assert.Len(t, batches, min(size/len(first), 1))
	}

	data[len(data)-1]++
	batches, err := batch.Split(data)
	require.ErrorContains(t, err, "CRC")
	assert.Equal(t, []batch.Batch{first}, batches)

	const magicAt = 16
	data[magicAt] = 1
	_, err = batch.Split(data)
	require.ErrorIs(t, err, batch.ErrOldFormat)
}

func TestOnlyBatchesWithOtherRecordsAtTheSameOffsetsContradictEachOther(t *testing.T) {
	b := numbered(0, 2)
	later := numbered(5, 2)
	later.SetBaseOffset(2)
	assert.False(t, b.Contradicts(b))
	assert.False(t, b.Contradicts(later))
	assert.False(t, b.Contradicts(batch.Empty(0, 2)), "compaction has emptied it")
	assert.True(t, b.Contradicts(numbered(5, 2)))
	assert.True(t, b.Contradicts(numbered(0, 3)))
}

func FuzzSplit(f *testing.F) {
	f.Add([]byte(slices.Concat(numbered(0, 2), batch.ControlBatch(1, 0, false, 1))))
	f.Fuzz(func(t *testing.T, data []byte) {
		batches, _ := batch.Split(data)
		require.True(t, bytes.HasPrefix(data, slices.Concat(batches...)))
	})
}
