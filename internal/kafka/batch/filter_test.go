package batch_test

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/workload"
)

// A seenRecord is a record as franz-go's consumer decodes it.
type seenRecord struct {
	offset, timestamp int64
	key, value        string
	isTombstone       bool
}

func consumeWithFranz(t require.TestingT, b batch.Batch) (records []seenRecord, next int64) {
	response := &kmsg.FetchResponseTopicPartition{RecordBatches: b}
	partition, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, response, kgo.DefaultDecompressor(), nil)
	require.NoError(t, partition.Err)
	for _, r := range partition.Records {
		records = append(records, seenRecord{r.Offset, r.Timestamp.UnixMilli(), string(r.Key), string(r.Value), r.Value == nil})
	}
	return records, next
}

func TestAFilteredBatchHasTheChosenRecordsAtTheirOwnOffsetsAndTimes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		codec := rapid.SampledFrom(slices.Sorted(maps.Keys(workload.Codecs))).Draw(t, "codec")
		source := workload.Batch{Producer: 7, Sequence: 3, Timestamp: 1_700_000_000_000, Codec: workload.Codecs[codec]}
		for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{-1, 0, 5, 70_000}), 1, 12).Draw(t, "sizes") {
			var value []byte
			if size >= 0 {
				value = append([]byte{}, bytes.Repeat([]byte("v"), size)...)
			}
			source.Keys = append(source.Keys, []byte{byte(len(source.Keys))})
			source.Values = append(source.Values, value)
		}
		b := batch.Batch(source.Bytes())
		b.SetBaseOffset(100)
		want, end := consumeWithFranz(t, b)

		// The second pass filters a batch that already has gaps, and perhaps a delete horizon.
		for range 2 {
			want = slices.DeleteFunc(want, func(seenRecord) bool { return rapid.Bool().Draw(t, "remove") })
			selection, err := b.Select(func(r batch.KeyedRecord) bool {
				return slices.ContainsFunc(want, func(kept seenRecord) bool { return kept.offset == r.Offset })
			})
			require.NoError(t, err)
			horizon := rapid.SampledFrom([]int64{b.DeleteHorizon(), 1_800_000_000_000}).Draw(t, "horizon")
			b, err = selection.Encode(horizon)
			require.NoError(t, err)

			got, next := consumeWithFranz(t, b)
			require.True(t, slices.Equal(want, got))
			require.Equal(t, end, next, "a consumer must get past the removed records")
			require.EqualValues(t, []int64{7, 3}, []int64{b.Producer(), int64(b.Sequence())})
			require.Equal(t, slices.ContainsFunc(want, func(r seenRecord) bool { return r.isTombstone }), selection.HasTombstone)
			if len(want) > 0 {
				require.Equal(t, horizon, b.DeleteHorizon())
				require.Equal(t, want[len(want)-1].timestamp, b.MaxTimestamp())
			}
		}
	})
}

func FuzzFilter(f *testing.F) {
	for _, codec := range workload.Codecs {
		f.Add(workload.Batch{Producer: -1, Keys: workload.Numbers(0, 3), Values: workload.Numbers(0, 40), Codec: codec}.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, _, err := batch.Cut(data)
		if err != nil {
			return
		}
		selection, err := b.Select(func(r batch.KeyedRecord) bool { return r.Offset%2 == 0 })
		if err != nil || !selection.Changes(batch.NoHorizon) {
			return
		}
		filtered, err := selection.Encode(batch.NoHorizon)
		if err != nil {
			return
		}
		require.NoError(t, filtered.Verify())
		again, err := filtered.Select(func(batch.KeyedRecord) bool { return true })
		require.NoError(t, err)
		require.Equal(t, selection.Count, again.Count)
	})
}
