package attach

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// emptyPartition stands for a partition that has no segment in the bucket.
var emptyPartition = &partition{timeline: &archive.Timeline{History: batch.OneEpoch}}

func (l *Logs) partition(id topic.Partition) *partition {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.served[id]; p != nil {
		return p
	}
	return emptyPartition
}

func (p *partition) offsets(id topic.Partition) (catalog.Partition, error) {
	if p.err != nil {
		return catalog.Partition{}, p.err
	}
	return catalog.Partition{
		ID:               id,
		LogStartOffset:   p.timeline.LogStartOffset,
		LastStableOffset: p.timeline.LastStableOffset,
		HighWatermark:    p.timeline.HighWatermark,
	}, nil
}

// Offsets returns a partition's log start offset, last stable offset and high watermark.
func (l *Logs) Offsets(_ context.Context, id topic.Partition) (catalog.Partition, error) {
	return l.partition(id).offsets(id)
}

// History returns the epochs of Kafka's own leaders, by which a consumer learns of an unclean election.
func (l *Logs) History(id topic.Partition) batch.EpochHistory {
	if p := l.partition(id); p.err == nil {
		return p.timeline.History
	}
	return batch.OneEpoch
}

// Plan finds out whether there is anything to read.
// It lets a reader that is past the end wait, since its offset may only not have been tiered yet.
func (l *Logs) Plan(_ context.Context, r *partitionlog.Read) (err error) {
	p := l.partition(r.Partition)
	r.Skip()
	r.State, err = p.offsets(r.Partition)
	if err != nil {
		return err
	}
	if r.Offset < r.State.LogStartOffset {
		return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is before the bucket's first, %d", r.Offset, r.State.LogStartOffset)
	}

	r.More = r.Offset < p.timeline.Limit(r.Committed)
	hasRoom := r.MaxBytes > 0 || r.Oversize
	if r.More && hasRoom {
		// The size is not known before the read, so the plan takes all the room.
		r.Size = max(r.MaxBytes, 1)
		r.Cold = true
	}
	return nil
}

// Load reads what Plan found.
func (l *Logs) Load(ctx context.Context, r *partitionlog.Read) (err error) {
	p := l.partition(r.Partition)
	r.Skip()
	r.State, err = p.offsets(r.Partition)
	if err != nil || r.Offset < r.State.LogStartOffset {
		return err
	}

	run, err := p.timeline.Read(ctx, r.Offset, r.MaxBytes, r.Committed)
	if err != nil {
		return l.classifyMissingSegment(ctx, p.timeline, run.Next, err)
	}
	if run.Size > r.MaxBytes && !r.Oversize {
		return nil
	}
	for _, b := range run.Batches {
		r.Data = append(r.Data, b)
	}
	r.Size = run.Size
	r.Aborts = run.Aborts
	return nil
}

// classifyMissingSegment tells damage from a segment that Kafka has deleted since the last listing.
// For the latter it asks for a new listing and returns a transient error. Any other err is returned as it is.
func (l *Logs) classifyMissingSegment(ctx context.Context, t *archive.Timeline, offset int64, err error) error {
	s := t.SegmentAt(offset)
	if s == nil || store.ClassOf(err) != store.NotFound {
		return err
	}
	// A run needs no other object than its pack, so a new listing will no longer have it.
	if s.Pack == nil {
		if exists, _ := l.Archive.Exists(ctx, s.Manifest()); exists {
			return err
		}
	}
	signal(l.refreshNow)
	return store.Errorf(store.Transient, "the segment has been deleted: %s", err.Error())
}

// FirstSince finds the first record whose timestamp is at least millis.
func (l *Logs) FirstSince(ctx context.Context, id topic.Partition, millis int64) (batch.TimestampOffset, error) {
	return l.find(ctx, id, func(t *archive.Timeline) (batch.TimestampOffset, error) { return t.FirstSince(ctx, millis) })
}

// Latest finds the first record with the partition's greatest timestamp.
func (l *Logs) Latest(ctx context.Context, id topic.Partition) (batch.TimestampOffset, error) {
	return l.find(ctx, id, func(t *archive.Timeline) (batch.TimestampOffset, error) { return t.Latest(ctx) })
}

type timeSearch func(*archive.Timeline) (batch.TimestampOffset, error)

func (l *Logs) find(ctx context.Context, id topic.Partition, search timeSearch) (batch.TimestampOffset, error) {
	p := l.partition(id)
	if p.err != nil {
		return batch.NoTimestampOffset, p.err
	}
	found, err := search(p.timeline)
	return found, l.classifyMissingSegment(ctx, p.timeline, p.timeline.LogStartOffset, err)
}

// Watch returns a channel that is signalled after each listing, whichever partitions it changed.
func (l *Logs) Watch([]topic.Partition) (woken <-chan struct{}, stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := make(chan struct{}, 1)
	l.watchers[w] = true
	return w, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, w)
	}
}

// RefreshOffsets has nothing to do: a bucket is as it was last listed.
func (l *Logs) RefreshOffsets(context.Context, []topic.Partition) error { return nil }
