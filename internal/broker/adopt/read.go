package adopt

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A holder is a segment from which some of an extent's offsets are read.
type holder struct {
	archive.Identity
	// end is the offset up to which it holds the extent's records.
	end int64
}

// withHolder calls work with the segment that holds one of an extent's offsets.
// That is the one that was adopted, or a twin if that is gone (see twins.go).
func (h *History) withHolder(ctx context.Context, e *catalog.Extent, offset int64, work func(*openStore, holder) error) error {
	storeID, name := catalog.ParseAdoptedKey(e.Key)
	return h.use(ctx, storeID, func(s *openStore) error {
		adopted, _, ok := s.ParseKey(segment.Name{Key: name}.Log())
		if !ok {
			return store.Errorf(store.Corrupt, "the catalog's key %q is not that of a segment in %s", e.Key, s.name)
		}
		if twin, ok := s.knownTwin(e, adopted.Name, offset); ok {
			if err := work(s, twin); store.ClassOf(err) != store.NotFound {
				return err
			}
		}

		err := work(s, holder{Identity: adopted, end: e.End})
		if store.ClassOf(err) == store.NotFound {
			if searchErr := h.findTwins(ctx, s, e, adopted); searchErr != nil {
				return searchErr
			}
			twin, ok := s.knownTwin(e, adopted.Name, offset)
			if !ok {
				return fmt.Errorf("offset %d is in an adopted segment that is gone from %s, and no other segment there holds it "+
					"(Kafka's retention, or deleting the topic in Kafka, deletes segments): %w", offset, s.name, err)
			}
			err = work(s, twin)
		}
		if err != nil {
			return fmt.Errorf("adopted store %s: %w", s.name, err)
		}
		return nil
	})
}

// ReadBatches reads whole batches of an adopted extent, which have passed their CRCs. Each slice of the answer is one batch.
// Of the query it heeds Offset, End, MaxBytes and AtLeastOne. With an error, it also returns the batches before the fault.
func (h *History) ReadBatches(ctx context.Context, e *catalog.Extent, query segment.BatchQuery) (found segment.Batches, err error) {
	err = h.withHolder(ctx, e, query.Offset, func(s *openStore, from holder) (err error) {
		found, err = s.readBatches(ctx, from, query)
		return err
	})
	return found, err
}

func (s *openStore) readBatches(ctx context.Context, from holder, query segment.BatchQuery) (segment.Batches, error) {
	check := headerCheck{holder: from, offset: query.Offset, previousEnd: from.Start}
	query.Name = from.Name
	query.BaseOffset = from.Start
	query.End = min(query.End, from.end)
	// Aiven's plugin writes no checksums.
	query.VerifyCRC = true
	query.CheckHeader = check.next

	found, err := s.Reader.ReadBatches(ctx, s.Log, query)
	switch {
	case err != nil, found.Size > 0, found.Full, query.End < from.end:
		return found, err
	case !check.sawEnd:
		return found, store.Errorf(store.Corrupt, "%s: damaged: it has no batch at offset %d", from.Log(), query.Offset)
	}

	// A segment's offsets reach to the next segment, and compaction may have removed its last batches before it was
	// tiered. A batch with no records takes a consumer across those offsets, where it would otherwise wait for ever.
	empty := batch.Empty(query.Offset, from.end)
	return segment.Batches{Data: [][]byte{empty}, Size: empty.Size(), Next: from.end}, nil
}

// A headerCheck sees the headers that a read from offset meets.
// A batch's CRC does not cover its base offset, so the offset index and the batches must bear each other out.
type headerCheck struct {
	holder
	offset      int64
	previousEnd int64
	// sawEnd says that the read has come to the end of the segment.
	sawHeader, sawEnd bool
}

func (c *headerCheck) next(header batch.Batch, position int64) error {
	foundByIndex := !c.sawHeader && position > 0
	c.sawHeader = true
	switch {
	case foundByIndex && (header == nil || header.BaseOffset() > c.offset):
		return store.Errorf(store.Corrupt, "%s: damaged: its offset index leads past offset %d", c.Indexes(), c.offset)
	case header == nil:
		c.sawEnd = true
		return nil
	case header.BaseOffset() < c.previousEnd, header.BaseOffset() < c.end && header.EndOffset() > c.end:
		// Past the holder's end, a batch may have records that the source truncated.
		return store.Errorf(store.Corrupt, "%s: damaged: the batch at byte %d has the offsets %d to %d, which do not belong there",
			c.Log(), position, header.BaseOffset(), header.EndOffset()-1)
	}
	c.previousEnd = header.EndOffset()
	return nil
}

// OffsetBefore returns an offset below which an adopted extent has no record whose timestamp is at least millis.
func (h *History) OffsetBefore(ctx context.Context, e *catalog.Extent, millis int64) (offset int64, err error) {
	err = h.withHolder(ctx, e, e.Base, func(s *openStore, from holder) error {
		index, err := s.Reader.Index(ctx, s.Log, from.Name, segment.TimeIndex)
		offset = min(from.Start+batch.OffsetBefore(index, millis), from.end)
		return err
	})
	return offset, err
}
