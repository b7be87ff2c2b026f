package batch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

func TestAHistorySaysWhereEachEpochEnds(t *testing.T) {
	h, err := batch.ParseHistory([]byte("0\n3\n2 10\n4 20\n5 30\n"))
	assert.NoError(t, err)
	for epoch, want := range map[int32][2]int64{-1: {-1, -1}, 1: {1, 10}, 2: {2, 20}, 3: {2, 20}, 4: {4, 30}, 5: {5, 99}, 6: {-1, -1}} {
		known, end := h.EndOf(epoch, 99)
		assert.Equal(t, want, [2]int64{int64(known), end}, epoch)
	}
	for _, text := range []string{"", "1\n1\n0 0\n", "0\n2\n0 0\n", "0\n2\n1 0\n1 5\n", "0\n1\n0 -1\n"} {
		_, err := batch.ParseHistory([]byte(text))
		assert.Error(t, err, text)
	}
}

func FuzzIndexFiles(f *testing.F) {
	aborts := []batch.AbortedTransaction{{Producer: 1, First: 2, Last: 3, LastStableOffset: 4}}
	f.Add(batch.TransactionIndex(aborts))
	f.Add(batch.ProducerSnapshot(aborts))
	f.Add(batch.EpochHistory{{Number: 0, Start: 7}}.Checkpoint())
	f.Fuzz(func(t *testing.T, data []byte) {
		if aborts, err := batch.ParseAborts(data); err == nil {
			assert.Equal(t, string(data), string(batch.TransactionIndex(aborts)))
		}
		if h, err := batch.ParseHistory(data); err == nil {
			assert.Equal(t, h.Current(), h.At(h[len(h)-1].Start))
		}
		stable, _ := batch.LastStableOffset(data, 100)
		assert.True(t, 0 <= stable && stable <= 100)

		// These only have to return without a panic.
		_ = batch.CheckTimeIndex(data, 100, 100)
		_ = batch.CheckOffsetIndex(data, 100, func(int64) (int64, bool) { return 0, true })
	})
}
