package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

func (s *Logs) loadSegment(ctx context.Context, r *Read) error {
	r.Size = 0
	c, err := s.Segments.Seek(ctx, s.Log, segment.Name{Key: r.extents[0].Key}, r.Offset-r.extents[0].Base, r.MaxBytes)
	for err == nil {
		var header batch.Batch
		if header, err = c.Header(ctx); header == nil {
			break
		}
		if header.EndOffset() <= r.Offset {
			c.Skip(header)
			continue
		}
		// After a restore, a segment may go on past its extent with records that were given up.
		if header.BaseOffset() >= r.extents[0].End || !r.fits(header) {
			break
		}
		c.Ahead = r.MaxBytes - r.Size
		if r.Data, err = c.Take(ctx, header, r.Data); err == nil {
			r.Size, r.next = r.Size+header.Size(), header.EndOffset()
		}
	}
	return err
}
