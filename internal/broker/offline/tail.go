package archive

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Tail is the end of a broker's partition: the offsets after its last segment, as of the catalog's snapshot.
type Tail struct {
	Topic       string `json:"topic"`
	TopicID     string `json:"topicId"`
	Partition   int32  `json:"partition"`
	FirstOffset int64  `json:"firstOffset"`
	LastOffset  int64  `json:"lastOffset"`
	Bytes       int64  `json:"bytes"` // in WAL files; transactions' markers are in the catalog

	wal     *WAL
	state   catalog.Partition
	extents []catalog.Extent
}

// load finds the extents that follow a partition's segments, which may have been rolled after the snapshot. It allows a nil *Tail.
func (t *Tail) load(ctx context.Context, p *Partition) error {
	if t == nil {
		return nil
	}
	t.Topic = p.Topic.Name
	t.FirstOffset = max(t.state.LogStartOffset, t.state.SegmentsEnd)
	t.LastOffset = t.state.HighWatermark - 1
	for _, s := range p.Segments {
		// A restore gives up the segments that were rolled after its snapshot, and their offsets go to other records.
		if s.About != nil && t.wal.known[s.Key].State != catalog.Garbage {
			t.FirstOffset = max(t.FirstOffset, s.About.End)
		}
	}
	for next := t.FirstOffset; next < t.state.HighWatermark; {
		page, err := t.wal.catalog.Extents(ctx, t.state.ID, next, t.state.HighWatermark, math.MaxInt64)
		if err != nil {
			return fmt.Errorf("read %s: %w", t.wal.Snapshot, err)
		}
		if len(page) == 0 {
			return fmt.Errorf("%s is damaged: it does not say where offset %d of %s is", t.wal.Snapshot, next, p)
		}
		t.extents = append(t.extents, page...)
		next = page[len(page)-1].End
	}
	for _, e := range t.extents {
		if e.Kind == catalog.WAL {
			t.Bytes += e.Size
		}
	}
	if t.Bytes > 0 {
		t.wal.Partitions = append(t.wal.Partitions, t)
	}
	return nil
}

// read returns about maxBytes from the batch that holds offset on, and stops before end. What lies before a fault is returned without it.
func (t *Tail) read(ctx context.Context, offset, end, maxBytes int64) (Run, error) {
	first := sort.Search(len(t.extents), func(i int) bool { return t.extents[i].End > offset })
	last := first
	for size := int64(0); last < len(t.extents) && t.extents[last].Base < end && size < maxBytes; last++ {
		size += t.extents[last].Size
	}
	extents := t.extents[first:last]

	// Each extent may be in a file of its own, so they are read side by side.
	batches := make([][]batch.Batch, len(extents))
	faults := make([]error, len(extents))
	var reads errgroup.Group
	reads.SetLimit(RequestsAtOnce)
	for i, e := range extents {
		reads.Go(func() error {
			return panics.Catch(func() error {
				batches[i], faults[i] = t.readExtent(ctx, e)
				return nil
			})
		})
	}
	run := Run{Next: offset}
	if err := reads.Wait(); err != nil {
		return run, err
	}
	for i, e := range extents {
		if faults[i] != nil && i == 0 {
			return run, faults[i]
		}
		if faults[i] != nil {
			break
		}
		for _, b := range batches[i] {
			if b.EndOffset() > offset && b.BaseOffset() < end {
				run.Batches = append(run.Batches, b)
				run.Size += b.Size()
			}
		}
		run.Next = min(e.End, end)
	}
	return run, nil //nolint:nilerr // A fault after the first extent is left for the next read.
}

func (t *Tail) readExtent(ctx context.Context, e catalog.Extent) ([]batch.Batch, error) {
	if e.ControlBatch != nil {
		return cutBatches(e.ControlBatch)
	}
	data := make([]byte, e.Size)
	_, err := t.wal.reader.Read(ctx, []catalog.Extent{e}, data)
	_, listed := t.wal.files[e.Key]
	if listed && store.ClassOf(err) == store.NotFound {
		err = fmt.Errorf("%w; the broker has probably rolled it meanwhile, so run the command again", err)
	}
	if err != nil {
		return nil, fmt.Errorf("offsets %d to %d of %s-%d: %w", e.Base, e.End-1, t.Topic, t.Partition, err)
	}
	return cutBatches(data)
}

func cutBatches(data []byte) (batches []batch.Batch, err error) {
	for len(data) > 0 {
		var b batch.Batch
		b, data, err = batch.Cut(data)
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}

// A Log is a partition's Timeline, followed by its Tail if it has one.
type Log struct {
	*Timeline
	tail *Tail // nil if the segments are all that is known
}

// LogOf works out a partition's log.
func (a *Archive) LogOf(ctx context.Context, p *Partition) (*Log, error) {
	t, err := a.Timeline(ctx, p)
	if err != nil {
		return nil, err
	}
	if p.Tail == nil || p.Tail.state.HighWatermark <= t.HighWatermark {
		return &Log{Timeline: t}, nil
	}
	if len(t.Pieces) == 0 {
		t.LogStartOffset, t.LastStableOffset, t.HighWatermark = p.Tail.state.LogStartOffset, p.Tail.state.LogStartOffset, p.Tail.state.LogStartOffset
	}
	// Offsets that retention has removed are no gap.
	if from := max(t.HighWatermark, p.Tail.state.LogStartOffset); from < p.Tail.FirstOffset {
		t.Pieces = append(t.Pieces, t.hole(from, p.Tail.FirstOffset, nil))
	}
	return &Log{Timeline: t, tail: p.Tail}, nil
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
func (l *Log) Read(ctx context.Context, offset, maxBytes int64, committed bool) (Run, error) {
	offset = max(offset, l.LogStartOffset)
	if l.tail == nil || offset < l.Timeline.Limit(committed) {
		return l.Timeline.Read(ctx, offset, maxBytes, committed)
	}

	// From here on, the outcomes of transactions are the snapshot's, even for records that are in segments.
	offset = max(offset, l.tail.state.LogStartOffset)
	limit := l.Limit(committed)
	var run Run
	var err error
	switch {
	case offset >= limit:
		return Run{Next: offset}, nil
	case offset < l.HighWatermark:
		run, err = l.Timeline.Read(ctx, offset, maxBytes, false)
		run.Batches = slices.DeleteFunc(run.Batches, func(b batch.Batch) bool { return b.BaseOffset() >= limit })
		run.Next = min(run.Next, limit)
	case offset < l.tail.FirstOffset && l.SkipGaps:
		return Run{Next: l.tail.FirstOffset}, nil
	case offset < l.tail.FirstOffset:
		return Run{Next: offset}, l.Pieces[len(l.Pieces)-1].Err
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
	mark, err := l.Timeline.FirstSince(ctx, millis)
	if mark != batch.NoTimestampOffset || err != nil || l.tail == nil {
		return mark, err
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
			mark, err := b.FirstSince(l.tail.FirstOffset, millis)
			if mark != batch.NoTimestampOffset || err != nil {
				return mark, err
			}
		}
	}
	return batch.NoTimestampOffset, nil
}
