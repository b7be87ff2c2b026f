package catalog

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Range is consecutive extents of one partition that are to be put into a pack, with what the pack's index says of them.
type Range struct {
	// Extents is never empty.
	Extents []Extent
	Topic   *topic.Topic
	// LogStartOffset and CompactedEnd are the partition's.
	LogStartOffset, CompactedEnd int64
	// Aborts are the aborted transactions that overlap it, in the order of their control batches.
	Aborts []batch.AbortedTransaction

	// These are for a migrated topic. OpenFrom is the first offset of the oldest open transaction, or nil if none is open.
	SourceEpochs SourceEpochs
	OpenFrom     *int64
}

// Partition returns the partition that the range belongs to.
func (r *Range) Partition() topic.Partition { return r.Extents[0].Partition }

// Base returns the range's first offset.
func (r *Range) Base() int64 { return r.Extents[0].Base }

// End returns the offset after the range's last.
func (r *Range) End() int64 { return r.Extents[len(r.Extents)-1].End }

// Size returns the bytes of its extents.
func (r *Range) Size() (size int64) {
	for i := range r.Extents {
		size += r.Extents[i].Size
	}
	return size
}

// Slice returns the range of r.Extents[from:to].
func (r *Range) Slice(from, to int) *Range {
	part := new(*r)
	part.Extents = r.Extents[from:to]
	part.Aborts = nil
	for _, abort := range r.Aborts {
		if abort.First < part.End() && abort.Last >= part.Base() {
			part.Aborts = append(part.Aborts, abort)
		}
	}
	return part
}

// Ranges joins extents that follow each other into ranges, and looks up the rest of each. The extents must be in order
// of partition and offset, and below the last stable offset. Those that have been deleted meanwhile are left out.
func (c *Catalog) Ranges(ctx context.Context, extents []Extent) (ranges []*Range, err error) {
	err = c.read(ctx, func(t *tx) error {
		ranges = t.describeRanges(joinExtents(extents))
		return nil
	})
	return ranges, err
}

func joinExtents(extents []Extent) (ranges []*Range) {
	first := 0
	for i, e := range extents {
		goesOn := i+1 < len(extents) && extents[i+1].Partition == e.Partition && extents[i+1].Base == e.End
		if !goesOn {
			ranges = append(ranges, &Range{Extents: extents[first : i+1]})
			first = i + 1
		}
	}
	return ranges
}

// describeRanges fills in ranges that have only their extents, and returns those that still have records.
func (t *tx) describeRanges(ranges []*Range) []*Range {
	if len(ranges) == 0 {
		return nil
	}
	ids := make([]topic.Partition, len(ranges))
	numbers := make([]int64, len(ranges))
	for i, r := range ranges {
		ids[i] = r.Partition()
		numbers[i] = r.Partition().Topic()
	}
	partitions := t.loadPartitionsLater(noLock, ids)
	t.loadRangeAbortsLater(ranges)
	sourceEpochs := t.loadSourceEpochsLater(ids)
	isWanted, arg := inList(t, slices.Compact(numbers))
	topics := map[int64]*topic.Topic{}
	for _, each := range t.loadEffectiveTopics("WHERE number"+isWanted, arg) {
		topics[each.Number] = each
	}

	var described []*Range
	for _, r := range ranges {
		p := partitions[r.Partition()]
		r.Topic = topics[r.Partition().Topic()]
		if p == nil || r.Topic == nil || r.End() <= p.LogStartOffset {
			continue
		}
		r.LogStartOffset = p.LogStartOffset
		r.CompactedEnd = p.CompactedEnd
		r.SourceEpochs = sourceEpochs[p.ID]
		if p.LastStableOffset < p.HighWatermark {
			r.OpenFrom = &p.LastStableOffset
		}
		r.Extents = endingAfter(r.Extents, p.LogStartOffset)
		described = append(described, r)
	}
	return described
}

// loadRangeAbortsLater gives each range its Aborts. They are there after await.
func (t *tx) loadRangeAbortsLater(ranges []*Range) {
	queries := make([]AbortQuery, len(ranges))
	for i, r := range ranges {
		queries[i] = AbortQuery{Partition: r.Partition(), Offset: r.Base(), End: r.End()}
	}
	t.scanAbortsLater(queries, func(i int, abort batch.AbortedTransaction) { ranges[i].Aborts = append(ranges[i].Aborts, abort) })
}
