package partitionlog

import (
	"bytes"
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// searchStep is how much of an extent a search reads at a time.
const searchStep = 256 << 10

// A timeSearch is a way to find a record by its timestamp.
type timeSearch struct {
	// candidate returns the extent, from an offset on, that should hold the record, or nil if there is none.
	candidate func(offset int64) (*catalog.Extent, error)
	// minTimestamp returns the least timestamp that the record may have in that extent.
	minTimestamp func(*catalog.Extent) int64
}

// FirstSince finds the first record whose timestamp is at least millis.
func (l *Logs) FirstSince(ctx context.Context, id topic.Partition, millis int64) (batch.TimestampOffset, error) {
	return l.searchPartition(ctx, id, timeSearch{
		candidate:    func(offset int64) (*catalog.Extent, error) { return l.Catalog.FirstSince(ctx, id, offset, millis) },
		minTimestamp: func(*catalog.Extent) int64 { return millis },
	})
}

// Latest finds the first record with the partition's greatest timestamp.
func (l *Logs) Latest(ctx context.Context, id topic.Partition) (batch.TimestampOffset, error) {
	return l.searchPartition(ctx, id, timeSearch{
		candidate:    func(offset int64) (*catalog.Extent, error) { return l.Catalog.Latest(ctx, id, offset) },
		minTimestamp: func(e *catalog.Extent) int64 { return e.MaxTimestamp },
	})
}

// searchPartition tries candidates in turn, because the record that made
// the first of them a candidate may lie before the log start offset.
func (l *Logs) searchPartition(ctx context.Context, id topic.Partition, search timeSearch) (batch.TimestampOffset, error) {
	offsets, err := l.Offsets(ctx, id)
	if err != nil {
		return batch.NoTimestampOffset, err
	}
	offset := offsets.LogStartOffset
	for {
		extent, err := search.candidate(offset)
		if err != nil || extent == nil {
			return batch.NoTimestampOffset, err
		}
		found, err := l.searchExtent(ctx, *extent, max(offset, extent.Base), search.minTimestamp(extent))
		if err != nil || found != batch.NoTimestampOffset {
			return found, err
		}
		offset = extent.End
	}
}

// searchExtent finds an extent's first record, from offset on, whose timestamp is at least millis.
func (l *Logs) searchExtent(ctx context.Context, e catalog.Extent, offset, millis int64) (batch.TimestampOffset, error) {
	if e.Kind.IsSegment() {
		first, err := l.segmentOffsetBefore(ctx, &e, millis)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		offset = max(offset, first)
	}

	if isLargeRun(&e) {
		first, err := l.firstBlockSince(ctx, &e, millis)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		offset = max(offset, first)
	}
	for offset < e.End {
		r := &Read{
			Partition: e.Partition,
			Offset:    offset,
			MaxBytes:  searchStep,
			Oversize:  true,
			located:   location{searched: true, extents: []catalog.Extent{e}},
		}
		if err := l.Plan(ctx, r); err != nil {
			return batch.NoTimestampOffset, err
		}
		if err := l.Load(ctx, r); err != nil || r.Size == 0 {
			return batch.NoTimestampOffset, err
		}
		found, err := searchBatches(bytes.Join(r.Data, nil), offset, millis)
		if err != nil || found != batch.NoTimestampOffset {
			return found, err
		}
		offset = r.next
	}
	return batch.NoTimestampOffset, nil
}

// searchBatches is searchExtent for batches that are in memory.
func searchBatches(data []byte, offset, millis int64) (batch.TimestampOffset, error) {
	for len(data) > 0 {
		b, rest, err := batch.Cut(data)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		found, err := b.FirstSince(offset, millis)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		if found != batch.NoTimestampOffset {
			return found, nil
		}
		data = rest
	}
	return batch.NoTimestampOffset, nil
}
