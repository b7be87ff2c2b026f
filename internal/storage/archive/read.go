package archive

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// ReadSize suits a reader that goes on to the end.
const ReadSize = 1 << 20

// A Run is batches that follow each other, and have passed their CRCs.
type Run struct {
	Batches []batch.Batch
	Size    int64
	Next    int64                      // where to go on
	Aborts  []batch.AbortedTransaction // for a read of committed records
}

// Limit returns the offset that a reader stops before.
func (t *Timeline) Limit(committed bool) int64 {
	if committed {
		return t.LastStableOffset
	}
	return t.HighWatermark
}

// Read returns up to maxBytes from the batch that holds offset on, but at least one batch unless
// the log has ended. What lies before a fault is returned, and the fault is left for the next Read.
func (t *Timeline) Read(ctx context.Context, offset, maxBytes int64, committed bool) (run Run, err error) {
	for run.Next = max(offset, t.LogStartOffset); run.Size == 0 && run.Next < t.Limit(committed); {
		i := t.At(run.Next)
		p := t.Pieces[i]
		if p.Segment == nil && t.SkipGaps {
			run.Next = p.To
			continue
		} else if p.Segment == nil {
			return run, p.Err
		}
		from, ended := run.Next, outcomes{known: p.To}
		if committed {
			if ended, err = t.outcomesOf(ctx, i); err != nil {
				return run, err
			} else if ended.known <= from {
				return run, store.Errorf(store.Corrupt, "a transaction at offset %d of %s ends in offsets that cannot be read, so only read_uncommitted can go on", from, t.name)
			}
		}
		if err := t.readPiece(ctx, p.Segment, &run, min(ended.known, t.Limit(committed)), maxBytes); err != nil && run.Size == 0 {
			return run, err
		}
		run.Aborts = slices.DeleteFunc(slices.Clone(ended.aborts), func(a batch.AbortedTransaction) bool { return a.Last < from || a.First >= run.Next })
	}
	return run, nil
}

// readPiece fills an empty run from one segment, beginning at run.Next and stopping before the offset end.
func (t *Timeline) readPiece(ctx context.Context, s *Segment, run *Run, end, maxBytes int64) error {
	found, err := t.archive.Reader.ReadBatches(ctx, t.archive.Log, segment.BatchQuery{
		Name:        s.Name,
		BaseOffset:  s.Start,
		Offset:      run.Next,
		End:         end,
		MaxBytes:    maxBytes,
		AtLeastOne:  true,
		VerifyCRC:   true,
		CheckHeader: offsetChecker(s, run.Next),
	})
	for _, data := range found.Data {
		run.Batches = append(run.Batches, data)
	}
	run.Size = found.Size
	run.Next = found.Next
	if err == nil && !found.Full {
		// No batch is left before end, though compaction may have left offsets unused.
		run.Next = end
	}
	return err
}

// offsetChecker returns a check of the headers that a read from offset meets. Aiven's plugin writes no checksums,
// and a batch's CRC does not cover its base offset, so the offset index and the batches must bear each other out.
func offsetChecker(s *Segment, offset int64) func(header batch.Batch, position int64) error {
	first := true
	previousEnd := s.Start
	return func(header batch.Batch, position int64) error {
		foundByIndex := first && position > 0
		first = false
		switch {
		case foundByIndex && (header == nil || header.BaseOffset() > offset):
			return store.Errorf(store.Corrupt, "%s: damaged: its offset index leads past offset %d", s.Indexes(), offset)
		case header == nil:
			return nil
		case header.BaseOffset() < previousEnd, header.EndOffset() > s.About.End:
			return outOfPlace(s, header, position)
		}
		previousEnd = header.EndOffset()
		return nil
	}
}

func outOfPlace(s *Segment, header batch.Batch, position int64) error {
	return store.Errorf(store.Corrupt, "%s: damaged: the batch at byte %d has the offsets %d to %d, which do not belong there", s.Log(), position, header.BaseOffset(), header.EndOffset()-1)
}

// Aborted reports whether one of the run's batches belongs to a transaction that was aborted.
func (r Run) Aborted(b batch.Batch) bool {
	return b.Transactional() && slices.ContainsFunc(r.Aborts, func(a batch.AbortedTransaction) bool {
		return a.Producer == b.Producer() && a.First <= b.BaseOffset() && b.BaseOffset() < a.Last
	})
}

// FirstSince finds the first record whose timestamp is at least millis.
func (t *Timeline) FirstSince(ctx context.Context, millis int64) (batch.TimestampOffset, error) {
	for _, p := range t.Pieces {
		if p.Segment == nil || p.Segment.About.MaxTimestamp < millis {
			continue
		}
		index, err := t.archive.Reader.Index(ctx, t.archive.Log, p.Segment.Name, segment.TimeIndex)
		for run := (Run{Next: max(p.From, p.Segment.Start+batch.OffsetBefore(index, millis))}); err == nil && run.Next < p.To; {
			run, err = t.Read(ctx, run.Next, ReadSize/4, false)
			for _, b := range run.Batches {
				if mark, err := b.FirstSince(0, millis); mark != batch.NoTimestampOffset || err != nil {
					return mark, err
				}
			}
		}
		if err != nil {
			return batch.NoTimestampOffset, err
		}
	}
	return batch.NoTimestampOffset, nil
}

// Latest finds the first record with the greatest timestamp.
func (t *Timeline) Latest(ctx context.Context) (batch.TimestampOffset, error) {
	latest := int64(0)
	for _, p := range t.Pieces {
		if p.Segment != nil && p.To == p.Segment.About.End {
			latest = max(latest, p.Segment.About.MaxTimestamp)
		}
	}
	return t.FirstSince(ctx, latest)
}
