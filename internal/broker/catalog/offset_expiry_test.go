package catalog_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func TestAnOffsetsOwnRetentionTimeOverridesTheBrokers(t *testing.T) {
	onBoth(t, func(h harness) {
		commit := func(index int32, next int64, retentionMillis *int64) {
			require.NoError(h, h.CommitOffsets(h.Context(), catalog.OffsetCommit{
				Group: "g", Generation: -1, RetentionMillis: retentionMillis,
				Offsets: []catalog.Offset{{Partition: h.topic.Partition(index), Next: next}},
			}))
		}
		keptAfter := func(retention time.Duration, inUse func(topic.Partition) bool) (indexes []int32) {
			require.NoError(h, h.ExpireOffsets(h.Context(), "g", catalog.Lease{}, retention, inUse))
			for _, offset := range must(h.Offsets(h.Context(), "g"))(h) {
				indexes = append(indexes, offset.Partition.Index())
			}
			return indexes
		}
		commit(0, 1, new(int64(0)))
		commit(1, 1, new(int64(math.MaxInt64)))
		commit(2, 1, new(int64(0)))
		// A commit without a retention time is also all that a broker of an earlier release writes.
		commit(2, 2, nil)

		assert.Equal(h, []int32{0, 1, 2}, keptAfter(-time.Hour, func(topic.Partition) bool { return true }), "members consume them")
		assert.Equal(h, []int32{1, 2}, keptAfter(time.Hour, nil))
		assert.Equal(h, []int32{1}, keptAfter(-time.Hour, nil))
		commit(1, 2, nil)
		assert.Empty(h, keptAfter(-time.Hour, nil))
	})
}
