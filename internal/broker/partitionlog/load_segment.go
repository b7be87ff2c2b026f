package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// Adopted is what the logs need from *adopt.History, which documents the methods.
type Adopted interface {
	ReadBatches(ctx context.Context, e *catalog.Extent, query segment.BatchQuery) (segment.Batches, error)
	OffsetBefore(ctx context.Context, e *catalog.Extent, millis int64) (int64, error)
}

// loadSegment fills a read whose only extent is in a segment. r.Data points into the segment cache.
func (l *Logs) loadSegment(ctx context.Context, r *Read) error {
	extent := &r.extents[0]
	found, err := l.readSegment(ctx, extent, segment.BatchQuery{
		Offset: r.Offset,
		// After a restore, a segment may go on past its extent with records that were given up.
		End:        min(extent.End, r.End()),
		MaxBytes:   r.MaxBytes,
		AtLeastOne: r.Oversize,
	})

	r.Data = found.Data
	r.Size = found.Size
	if found.Size > 0 {
		r.next = found.Next
	}
	if found.Full {
		r.More = true
	}
	return err
}

func (l *Logs) readSegment(ctx context.Context, e *catalog.Extent, query segment.BatchQuery) (segment.Batches, error) {
	if e.Kind == catalog.Adopted {
		return l.Adopted.ReadBatches(ctx, e, query)
	}
	query.Name = segment.Name{Key: e.Key}
	query.BaseOffset = e.Base
	return l.Segments.ReadBatches(ctx, l.Log, query)
}

// segmentOffsetBefore returns an offset below which an extent in a segment has no record whose timestamp is at least millis.
func (l *Logs) segmentOffsetBefore(ctx context.Context, e *catalog.Extent, millis int64) (int64, error) {
	if e.Kind == catalog.Adopted {
		return l.Adopted.OffsetBefore(ctx, e, millis)
	}
	index, err := l.Segments.Index(ctx, l.Log, segment.Name{Key: e.Key}, segment.TimeIndex)
	return e.Base + batch.OffsetBefore(index, millis), err
}
