package offline

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
)

// A Log is a partition's Timeline, followed by its Tail if it has one. The embedded offsets are those of the segments alone.
type Log struct {
	*archive.Timeline
	tail *Tail // nil if the segments are all that is known
}

// Tail returns nil unless the snapshot knows the partition.
func (c *Contents) Tail(p *archive.Partition) *Tail { return c.tails[p] }

// Log works out a partition's log.
func (c *Contents) Log(ctx context.Context, p *archive.Partition) (*Log, error) {
	timeline, err := c.archive.Timeline(ctx, p)
	if err != nil {
		return nil, err
	}
	tail := c.tails[p]
	if tail == nil || tail.state.HighWatermark <= timeline.HighWatermark {
		return &Log{Timeline: timeline}, nil
	}

	start := tail.state.LogStartOffset
	if len(timeline.Ranges) == 0 {
		timeline.LogStartOffset = start
		timeline.LastStableOffset = start
		timeline.HighWatermark = start
	}
	// Offsets that retention has removed are no gap.
	if from := max(timeline.HighWatermark, start); from < tail.FirstOffset {
		timeline.AppendGap(from, tail.FirstOffset)
	}
	return &Log{Timeline: timeline, tail: tail}, nil
}

// Limit returns the offset that a reader stops before.
func (l *Log) Limit(committed bool) int64 {
	switch {
	case l.tail == nil:
		return l.Timeline.Limit(committed)
	case committed:
		return max(l.LastStableOffset, l.tail.state.LastStableOffset)
	}
	return l.tail.state.HighWatermark
}

// Read is Timeline.Read, and goes on into the Tail.
func (l *Log) Read(ctx context.Context, offset, maxBytes int64, committed bool) (archive.Run, error) {
	offset = max(offset, l.LogStartOffset)
	if l.tail == nil || offset < l.Timeline.Limit(committed) {
		return l.Timeline.Read(ctx, offset, maxBytes, committed)
	}

	// From here on, the outcomes of transactions are the snapshot's, even for records that are in segments.
	offset = max(offset, l.tail.state.LogStartOffset)
	limit := l.Limit(committed)
	var run archive.Run
	var err error
	switch {
	case offset >= limit:
		return archive.Run{Next: offset}, nil
	case offset < l.HighWatermark:
		run, err = l.Timeline.Read(ctx, offset, maxBytes, false)
		run.Batches = slices.DeleteFunc(run.Batches, func(b batch.Batch) bool { return b.BaseOffset() >= limit })
		run.Next = min(run.Next, limit)
	case offset < l.tail.FirstOffset && l.SkipGaps:
		return archive.Run{Next: l.tail.FirstOffset}, nil
	case offset < l.tail.FirstOffset:
		return archive.Run{Next: offset}, l.Ranges[len(l.Ranges)-1].Err
	default:
		run, err = l.tail.read(ctx, offset, limit, maxBytes)
	}
	if err == nil && committed {
		run.Aborts, err = l.tail.wal.catalog.Aborts(ctx, l.tail.state.ID, offset, run.Next)
	}
	return run, err
}

// FirstSince finds the first record whose timestamp is at least millis.
func (l *Log) FirstSince(ctx context.Context, millis int64) (batch.TimestampOffset, error) {
	found, err := l.Timeline.FirstSince(ctx, millis)
	if found != batch.NoTimestampOffset || err != nil || l.tail == nil {
		return found, err
	}
	for _, e := range l.tail.extents {
		if e.MaxTimestamp < millis {
			continue
		}
		batches, err := l.tail.readExtent(ctx, e)
		if err != nil {
			return batch.NoTimestampOffset, err
		}
		for _, b := range batches {
			found, err := b.FirstSince(l.tail.FirstOffset, millis)
			if found != batch.NoTimestampOffset || err != nil {
				return found, err
			}
		}
	}
	return batch.NoTimestampOffset, nil
}
