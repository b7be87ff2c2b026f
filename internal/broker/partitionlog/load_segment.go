package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/storage/segment"
)

// loadSegment fills a read whose only extent is in a segment. It copies no bytes: r.Data points into the segment cache.
func (l *Logs) loadSegment(ctx context.Context, r *Read) error {
	extent := &r.extents[0]
	found, err := l.Segments.ReadBatches(ctx, l.Log, segment.BatchQuery{
		Name:       segment.Name{Key: extent.Key},
		BaseOffset: extent.Base,
		Offset:     r.Offset,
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
