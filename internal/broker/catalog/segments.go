package catalog

import (
	"context"
	"errors"
	"math"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Run is extents of one partition, in WAL files or markers, that are to become one segment.
type Run struct {
	Topic   *topic.Topic
	Extents []Extent
	Size    int64
	Aborts  []batch.AbortedTransaction // whose markers it holds
	Open    []batch.AbortedTransaction // that begin in or before it, and whose markers follow it
}

// Partition returns whose the run is.
func (r *Run) Partition() topic.Partition { return r.Extents[0].Partition }

// Base returns its first offset.
func (r *Run) Base() int64 { return r.Extents[0].Base }

// End returns the offset after its last.
func (r *Run) End() int64 { return r.Extents[len(r.Extents)-1].End }

// RunLimits bound what Runs returns.
type RunLimits struct {
	RunBytes, Bytes int64 // of each run, and of all
	Extents         int
	// Stops has, for some partitions, the base offset of an extent that cannot be rolled.
	Stops map[topic.Partition]int64
	// Only, if set, says which partitions are the caller's to roll.
	Only func(topic.Partition) bool
}

// Runs returns what can be rolled into segments from the given WAL files and all swept ones: for
// each partition, its extents from the first that is in no segment, up to its
// last stable offset. more says that the limits left something out.
func (c *Catalog) Runs(ctx context.Context, files map[int64]bool, limits RunLimits) (runs []*Run, more bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		runs, more = nil, false
		left, topics := limits, map[int64]*topic.Topic{}
		for _, each := range t.topics("") {
			topics[each.Number] = each
		}
		for _, p := range all(t, (*Partition).fields, selectPartitions+"WHERE rolled_offset < stable_offset") {
			if limits.Only != nil && !limits.Only(p.ID) {
				continue
			}
			var run *Run
			t.walk(p.ID, p.SegmentsEnd, func(e Extent) bool {
				stop, stopped := limits.Stops[p.ID]
				available := e.ControlBatch != nil || e.State == Swept || files[e.Object]
				if stopped && stop == e.Base || e.End > p.LastStableOffset || !available {
					return false
				}
				if left.Bytes <= 0 || left.Extents <= 0 {
					more = true
					return false
				}
				// An index holds offsets in 31 bits, counted from the segment's first.
				if run == nil || e.ControlBatch == nil && (run.Size+e.Size > limits.RunBytes || e.End-run.Base() > math.MaxInt32/2) {
					run = &Run{Topic: topics[p.ID.Topic()]}
					runs = append(runs, run)
				}
				run.Extents, run.Size = append(run.Extents, e), run.Size+e.Size
				left.Bytes, left.Extents = left.Bytes-e.Size, left.Extents-1
				return true
			})
			if run != nil && len(run.Extents) == 1 && run.Extents[0].ControlBatch != nil { // not worth three objects
				runs = runs[:len(runs)-1]
			}
		}
		for _, run := range runs {
			run.Aborts = all(t, func(a *batch.AbortedTransaction) []any {
				return []any{&a.Producer, &a.First, &a.Last, &a.LastStableOffset}
			},
				"SELECT producer, first_offset, last_offset, stable_offset FROM aborts WHERE partition_id = ? AND last_offset >= ? AND last_offset < ? ORDER BY last_offset",
				int64(run.Partition()), run.Base(), run.End())
			run.Open = t.aborts(run.Partition(), run.End(), run.End())
		}
		return nil
	})
	return runs, more, err
}

// ErrStaleRun means that a run's records were rolled or deleted meanwhile.
var ErrStaleRun = errors.New("the partition has changed since the run was chosen")

// follows reports whether the run's segment can take over from where the partition has been rolled to.
// The start may have risen into the run meanwhile, since a segment may begin before its partition's
// start. Otherwise a partition that retention trims all the time could never be rolled.
func (r *Run) follows(p *Partition) bool {
	if p.SegmentsEnd == r.Base() {
		return true
	}
	hasSegments := p.SegmentsEnd > p.LogStartOffset
	return !hasSegments && r.Base() < p.SegmentsEnd && p.LogStartOffset < r.End()
}

// ReplaceWithSegment puts a segment, which is in the bucket, in the place of a run's extents.
func (c *Catalog) ReplaceWithSegment(ctx context.Context, run *Run, segment Object) error {
	return c.write(ctx, func(t *tx) error {
		reserved := t.exec("UPDATE objects SET state = 'stored', size = ? WHERE id = ? AND state = 'reserved'", run.Size, segment.ID) == 1
		p := t.partitions(forUpdate, run.Partition())[run.Partition()]
		if !reserved || p == nil || !run.follows(p) {
			return ErrStaleRun
		}
		whole := Extent{Partition: p.ID, Base: run.Base(), End: run.End(), Object: segment.ID, Size: run.Size, MaxTimestamp: -1}
		for _, e := range run.Extents {
			whole.MaxTimestamp, whole.WrittenAt = max(whole.MaxTimestamp, e.MaxTimestamp), e.WrittenAt
			if e.End <= p.SegmentsEnd {
				p.Size += e.Size // it has been trimmed, and comes back as part of the segment
			}
		}
		t.exec("DELETE FROM extents WHERE partition_id = ? AND end_offset > ? AND end_offset <= ?", int64(p.ID), whole.Base, whole.End)
		t.saveExtents(whole)
		p.SegmentsEnd = whole.End
		t.savePartitions(p)
		return nil
	})
}
