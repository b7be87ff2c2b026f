package adopt

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// FindCut returns a cut that parts about size bytes from the start of an adopted extent. It reads one batch for that.
// It returns nil if the extent has no batch that begins after those bytes.
func (h *History) FindCut(ctx context.Context, e *catalog.Extent, size int64) (cut *catalog.Cut, err error) {
	err = h.withHolder(ctx, e, e.Base, func(s *openStore, from holder) error {
		index, err := s.Reader.Index(ctx, s.Log, from.Name, segment.OffsetIndex)
		if err != nil {
			return err
		}
		begins := batch.PositionOf(index, e.Base-from.Start)
		relative, ok := batch.OffsetFrom(index, begins+size)
		offset := from.Start + relative
		if !ok || offset < e.Base || offset >= from.end {
			// A twin may end sooner than the extent, and does so between two batches.
			offset = from.end - 1
		}

		// Only a batch's header says for certain where it ends.
		found, err := s.readBatches(ctx, from, segment.BatchQuery{Offset: offset, End: e.End, AtLeastOne: true})
		if err != nil || found.Next >= e.End {
			return err
		}
		cut = &catalog.Cut{Offset: found.Next, HeadSize: e.Size}
		if ends, ok := batch.PositionPast(index, cut.Offset-from.Start); ok {
			cut.HeadSize = min(e.Size, ends-begins)
		}
		// Sizes may be too large, and never too small. The first part has at least the bytes between its two index entries.
		leastHeadSize := int64(0)
		if past, ok := batch.PositionPast(index, e.Base-from.Start); ok {
			leastHeadSize = max(batch.PositionOf(index, cut.Offset-1-from.Start)-past, 0)
		}
		cut.RestSize = e.Size - leastHeadSize
		return nil
	})
	return cut, err
}
