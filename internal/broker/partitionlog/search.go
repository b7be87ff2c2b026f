package partitionlog

import (
	"bytes"
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// searchStep is how much of an extent a search reads at a time.
const searchStep = 256 << 10

// FirstSince finds the first record whose timestamp is at least millis.
func (s *Logs) FirstSince(ctx context.Context, id topic.Partition, millis int64) (batch.TimestampOffset, error) {
	return s.find(ctx, id, func(offset int64) (*catalog.Extent, error) { return s.Catalog.FirstSince(ctx, id, offset, millis) },
		func(*catalog.Extent) int64 { return millis })
}

// Latest finds the first record with the partition's greatest timestamp.
func (s *Logs) Latest(ctx context.Context, id topic.Partition) (batch.TimestampOffset, error) {
	return s.find(ctx, id, func(offset int64) (*catalog.Extent, error) { return s.Catalog.Latest(ctx, id, offset) },
		func(e *catalog.Extent) int64 { return e.MaxTimestamp })
}

// find searches candidates in turn, since the first one's record may lie before the partition's start.
func (s *Logs) find(ctx context.Context, id topic.Partition, candidate func(from int64) (*catalog.Extent, error), millis func(*catalog.Extent) int64) (batch.TimestampOffset, error) {
	p, err := s.Offsets(ctx, id)
	for offset := p.LogStartOffset; err == nil; {
		var e *catalog.Extent
		if e, err = candidate(offset); e == nil || err != nil {
			break
		}
		if mark, err := s.search(ctx, *e, max(offset, e.Base), millis(e)); mark != batch.NoTimestampOffset || err != nil {
			return mark, err
		}
		offset = e.End
	}
	return batch.NoTimestampOffset, err
}

func (s *Logs) search(ctx context.Context, e catalog.Extent, offset, millis int64) (batch.TimestampOffset, error) {
	if e.Kind == catalog.Segment {
		index, err := s.Segments.Index(ctx, s.Log, segment.Name{Key: e.Key}, segment.TimeIndex)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		offset = max(offset, e.Base+batch.OffsetBefore(index, millis))
	}
	found := batch.NoTimestampOffset
	for offset < e.End && found == batch.NoTimestampOffset {
		r := &Read{Partition: e.Partition, Offset: offset, MaxBytes: searchStep, Oversize: true}
		r.located.extents = []catalog.Extent{e} // which saves asking the catalog for it again
		err := s.Plan(ctx, r)
		if err == nil {
			err = s.Load(ctx, r)
		}
		if err != nil || r.Size == 0 {
			return batch.NoTimestampOffset, err
		}
		for data := bytes.Join(r.Data, nil); len(data) > 0 && found == batch.NoTimestampOffset; {
			var b batch.Batch
			if b, data, err = batch.Cut(data); err == nil {
				found, err = b.FirstSince(offset, millis)
			}
			if err != nil {
				return batch.NoTimestampOffset, err
			}
		}
		offset = r.next
	}
	return found, nil
}
