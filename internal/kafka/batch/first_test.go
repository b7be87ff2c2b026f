package batch_test

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/workload"
)

func sampleLog(t testing.TB) []byte {
	log, err := io.ReadAll(io.LimitReader(workload.NewLog(1), 400))
	require.NoError(t, err)
	return log
}

func TestOnlyAWholeAndSoundFirstBatchIsJudged(t *testing.T) {
	judge := func(log []byte) (bool, error) { return batch.FirstIsCompressed(bytes.NewReader(log), int64(len(log))) }
	log := sampleLog(t)
	compressed, err := judge(log)
	require.NoError(t, err)
	assert.False(t, compressed)
	for at := 16; at < 250; at++ {
		_, err := judge(log[:at])
		assert.Error(t, err, "cut at %d", at)
		flipped := slices.Clone(log)
		flipped[at] ^= 4
		_, err = judge(flipped)
		assert.Error(t, err, "flipped at %d", at)
	}
}

func FuzzFirstBatch(f *testing.F) {
	f.Add(sampleLog(f))
	f.Fuzz(func(t *testing.T, log []byte) {
		compressed, err := batch.FirstIsCompressed(bytes.NewReader(log), int64(len(log)))
		assert.False(t, compressed && err != nil)
	})
}
