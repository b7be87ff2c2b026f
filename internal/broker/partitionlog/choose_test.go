package partitionlog

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// interleaved returns candidates whose extents of 1,000 bytes take turns in one WAL file.
func interleaved(partitions, extentsEach int64) (candidates []*candidate) {
	for partition := range partitions {
		c := &candidate{read: &Read{MaxBytes: 1 << 20, State: catalog.Partition{HighWatermark: extentsEach}}}
		for offset := range extentsEach {
			position := 1000 * (offset*partitions + partition)
			c.extents = append(c.extents, catalog.Extent{Kind: catalog.WAL, Object: 1, Base: offset, End: offset + 1, Position: position, Size: 1000})
		}
		candidates = append(candidates, c)
	}
	return candidates
}

func chosenCounts(candidates []*candidate) (counts []int) {
	for _, c := range candidates {
		counts = append(counts, len(c.read.located.extents))
	}
	return counts
}

func TestAFetchTakesBytesThatLieTogetherWhicheverPartitionIsFirst(t *testing.T) {
	candidates := interleaved(4, 10)
	slices.Reverse(candidates)
	choose(candidates, 8000, 1<<20, false)
	assert.Equal(t, []int{2, 2, 2, 2}, chosenCounts(candidates))
}

func TestTheFirstPartitionIsServedThoughOthersHaveOlderRecords(t *testing.T) {
	candidates := interleaved(4, 10)
	candidates[0].extents = candidates[0].extents[9:]
	choose(candidates, 8000, 1<<20, false)
	assert.Equal(t, 1, chosenCounts(candidates)[0])
}

func TestPartitionsThatAreBehindGainOnThoseAhead(t *testing.T) {
	candidates := interleaved(4, 40)
	candidates[0].extents = candidates[0].extents[20:]
	candidates[1].extents = candidates[1].extents[20:]
	choose(candidates, 16_000, 1<<20, false)
	assert.Equal(t, []int{2, 2, 6, 6}, chosenCounts(candidates))
}
