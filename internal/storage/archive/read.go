package archive

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// ReadSize suits a reader that goes on to the end.
	ReadSize = 1 << 20
	// searchReadSize suits a search by time, which the time index has brought close to its record.
	searchReadSize = ReadSize / 4
)

// A Run is batches that follow each other, and have passed their CRCs.
type Run struct {
	Batches []batch.Batch
	Size    int64
	Next    int64                      // the offset at which to go on
	Aborts  []batch.AbortedTransaction // set only by a read of committed records
}

// Aborted reports whether one of the run's batches belongs to a transaction that was aborted.
func (r Run) Aborted(b batch.Batch) bool {
	if !b.Transactional() {
		return false
	}
	return slices.ContainsFunc(r.Aborts, func(a batch.AbortedTransaction) bool {
		return a.Producer == b.Producer() && a.First <= b.BaseOffset() && b.BaseOffset() < a.Last
	})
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
func (t *Timeline) Read(ctx context.Context, offset, maxBytes int64, committed bool) (Run, error) {
	run := Run{Next: max(offset, t.LogStartOffset)}
	// A range may yield no batch, if it is a gap that is skipped or compaction has emptied it.
	for run.Size == 0 && run.Next < t.Limit(committed) {
		if err := t.readRange(ctx, &run, maxBytes, committed); err != nil {
			return run, err
		}
	}
	return run, nil
}

// readRange fills an empty run from the range that holds run.Next.
func (t *Timeline) readRange(ctx context.Context, run *Run, maxBytes int64, committed bool) error {
	from := run.Next
	index := t.rangeAt(from)
	current := t.Ranges[index]
	if current.Segment == nil {
		if !t.SkipGaps {
			return current.Err
		}
		run.Next = current.To
		return nil
	}

	end := current.To
	var aborted []batch.AbortedTransaction
	if committed {
		txns, err := t.transactionsIn(ctx, index)
		if err != nil {
			return err
		}
		if txns.decidedUpTo <= from {
			return store.Errorf(store.Corrupt,
				"a transaction at offset %d of %s ends in offsets that cannot be read, so only read_uncommitted can go on", from, t.name)
		}
		end = txns.decidedUpTo
		aborted = txns.aborted
	}

	end = min(end, t.Limit(committed))
	var err error
	if current.Segment.Pack != nil {
		err = t.readPack(ctx, index, run, end, maxBytes)
	} else {
		err = t.readSegment(ctx, current.Segment, run, end, maxBytes)
	}
	if err != nil && run.Size == 0 {
		return err
	}
	outsideRun := func(a batch.AbortedTransaction) bool { return a.Last < from || a.First >= run.Next }
	run.Aborts = slices.DeleteFunc(slices.Clone(aborted), outsideRun)
	return nil
}

// readSegment fills an empty run from one segment, beginning at run.Next and stopping before the offset end.
func (t *Timeline) readSegment(ctx context.Context, s *Segment, run *Run, end, maxBytes int64) error {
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
			return s.MisplacedBatchError(header, position)
		}
		previousEnd = header.EndOffset()
		return nil
	}
}

// MisplacedBatchError is the error for a batch whose offsets go backward, or past the segment's end.
func (s *Segment) MisplacedBatchError(header batch.Batch, position int64) error {
	return store.Errorf(store.Corrupt, "%s: damaged: the batch at byte %d has the offsets %d to %d, which do not belong there",
		s.Log(), position, header.BaseOffset(), header.EndOffset()-1)
}

// FirstSince finds the first record whose timestamp is at least millis.
func (t *Timeline) FirstSince(ctx context.Context, millis int64) (batch.TimestampOffset, error) {
	for _, r := range t.Ranges {
		if r.Segment == nil || r.Segment.About.MaxTimestamp < millis {
			continue
		}
		found, err := t.firstSinceIn(ctx, r, millis)
		if found != batch.NoTimestampOffset || err != nil {
			return found, err
		}
	}
	return batch.NoTimestampOffset, nil
}

// firstSinceIn searches one range, from the place that its segment's time index gives.
func (t *Timeline) firstSinceIn(ctx context.Context, r OffsetRange, millis int64) (batch.TimestampOffset, error) {
	next, err := t.archive.offsetBefore(ctx, r.Segment, millis)
	if err != nil {
		return batch.NoTimestampOffset, err
	}
	next = max(next, r.From)
	for next < r.To {
		run, err := t.Read(ctx, next, searchReadSize, false)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		for _, b := range run.Batches {
			found, err := b.FirstSince(0, millis)
			if found != batch.NoTimestampOffset || err != nil {
				return found, err
			}
		}
		next = run.Next
	}
	return batch.NoTimestampOffset, nil
}

// offsetBefore returns an offset below which a segment has no record whose timestamp is at least millis.
func (a *Archive) offsetBefore(ctx context.Context, s *Segment, millis int64) (int64, error) {
	if s.Pack != nil {
		table, err := a.readTable(ctx, s)
		return table.OffsetBefore(millis), err
	}
	timeIndex, err := a.Reader.Index(ctx, a.Log, s.Name, segment.TimeIndex)
	return s.Start + batch.OffsetBefore(timeIndex, millis), err
}

// Latest finds the first record with the greatest timestamp.
func (t *Timeline) Latest(ctx context.Context) (batch.TimestampOffset, error) {
	var latest int64
	for _, r := range t.Ranges {
		// The greatest timestamp of a segment whose end was truncated may be that of a record that is gone.
		if r.Segment != nil && r.To == r.Segment.About.End {
			latest = max(latest, r.Segment.About.MaxTimestamp)
		}
	}
	return t.FirstSince(ctx, latest)
}
