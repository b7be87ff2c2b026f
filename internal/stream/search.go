package stream

import (
	"bytes"
	"context"

	"github.com/yarder-project/yarder/internal/batch"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/segment"
	"github.com/yarder-project/yarder/internal/topic"
)

// A Mark is a record's offset and timestamp.
type Mark struct{ Offset, Timestamp int64 }

// NoMark is the answer when no record fits.
var NoMark = Mark{-1, -1}

// searchStep is how much of an extent a search reads at a time.
const searchStep = 256 << 10

// FirstSince finds the first record whose timestamp is at least millis.
func (s *Stream) FirstSince(ctx context.Context, id topic.Partition, millis int64) (Mark, error) {
	return s.find(ctx, id, func(offset int64) (*catalog.Extent, error) { return s.Catalog.FirstSince(ctx, id, offset, millis) },
		func(*catalog.Extent) int64 { return millis })
}

// Latest finds the first record with the partition's greatest timestamp.
func (s *Stream) Latest(ctx context.Context, id topic.Partition) (Mark, error) {
	return s.find(ctx, id, func(offset int64) (*catalog.Extent, error) { return s.Catalog.Latest(ctx, id, offset) },
		func(e *catalog.Extent) int64 { return e.MaxTimestamp })
}

// find searches candidates in turn, since the first one's record may lie before the partition's start.
func (s *Stream) find(ctx context.Context, id topic.Partition, candidate func(from int64) (*catalog.Extent, error), millis func(*catalog.Extent) int64) (Mark, error) {
	p, err := s.Offsets(ctx, id)
	for offset := p.Start; err == nil; {
		var e *catalog.Extent
		if e, err = candidate(offset); e == nil || err != nil {
			break
		}
		if mark, err := s.search(ctx, *e, max(offset, e.Base), millis(e)); mark != NoMark || err != nil {
			return mark, err
		}
		offset = e.End
	}
	return NoMark, err
}

func (s *Stream) search(ctx context.Context, e catalog.Extent, offset, millis int64) (Mark, error) {
	if e.Kind == catalog.Segment {
		index, err := s.Segments.Index(ctx, s.Log, segment.Name{Key: e.Key}, segment.TimeIndex)
		if err != nil {
			return NoMark, err
		}
		offset = max(offset, e.Base+batch.OffsetBefore(index, millis))
	}
	found := NoMark
	for offset < e.End && found == NoMark {
		r := &Read{Partition: e.Partition, Offset: offset, MaxBytes: searchStep, Oversize: true}
		err := s.Plan(ctx, r)
		if err == nil {
			err = s.Load(ctx, r)
		}
		if err != nil || r.Size == 0 {
			return NoMark, err
		}
		for data := bytes.Join(r.Data, nil); len(data) > 0 && found == NoMark; {
			var b batch.Batch
			if b, data, err = batch.Cut(data); err == nil && b.MaxTimestamp() >= millis {
				err = b.Records(func(record batch.Record) error {
					if found == NoMark && record.Offset >= offset && record.Timestamp >= millis {
						found = Mark{record.Offset, record.Timestamp}
					}
					return nil
				})
			}
			if err != nil {
				return NoMark, err
			}
		}
		offset = r.next
	}
	return found, nil
}
