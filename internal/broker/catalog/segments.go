package catalog

// The janitor rewrites WAL files as segments in three steps: it asks Runs what to copy, writes each run to the bucket
// as a segment, and calls ReplaceWithSegment. No lock is held in between, so the last step checks that the run is still
// wanted. If the janitor crashes before it, the extents still refer to the WAL files, and the segment is abandoned.

import (
	"context"
	"errors"
	"math"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxRunOffsets bounds the offsets of a run, because a segment's index holds them in 31 bits, counted from its first.
const maxRunOffsets = math.MaxInt32 / 2

// A Run is consecutive extents of one partition, in WAL files or control batches, that are to become one segment.
type Run struct {
	Topic   *topic.Topic
	Extents []Extent
	Size    int64
	// Aborts are the aborted transactions whose control batches are in the run.
	Aborts []batch.AbortedTransaction
	// Open are the aborted transactions that begin in or before the run, and whose control batches follow it.
	Open []batch.AbortedTransaction
}

// Partition returns the partition that the run belongs to.
func (r *Run) Partition() topic.Partition { return r.Extents[0].Partition }

// Base returns the run's first offset.
func (r *Run) Base() int64 { return r.Extents[0].Base }

// End returns the offset after the run's last.
func (r *Run) End() int64 { return r.Extents[len(r.Extents)-1].End }

// hasRoomFor reports whether the next extent may join the run. A control batch always may.
func (r *Run) hasRoomFor(e Extent, maxBytes int64) bool {
	if e.ControlBatch != nil {
		return true
	}
	return r.Size+e.Size <= maxBytes && e.End-r.Base() <= maxRunOffsets
}

func (r *Run) isLoneControlBatch() bool {
	return len(r.Extents) == 1 && r.Extents[0].ControlBatch != nil
}

// RunLimits bound what Runs returns.
type RunLimits struct {
	// RunBytes bounds each run.
	RunBytes int64
	// Bytes and Extents bound all runs together.
	Bytes   int64
	Extents int
	// Stops has, for some partitions, the base offset of an extent that cannot be rewritten. Runs end before it.
	Stops map[topic.Partition]int64
	// Only, if set, says which partitions are the caller's to rewrite.
	Only func(topic.Partition) bool
}

// Runs returns what can be rewritten as segments from the WAL files with the given ids, and from all swept ones.
// For each partition that is its extents from the first that is in no segment, up to its last stable offset.
// more says that the limits left something out.
func (c *Catalog) Runs(ctx context.Context, files map[int64]bool, limits RunLimits) (runs []*Run, more bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		topics := map[int64]*topic.Topic{}
		for _, each := range t.loadTopics("") {
			topics[each.Number] = each
		}

		planner := runPlanner{files: files, limits: limits}
		for _, p := range queryAll(t, (*Partition).fields, selectPartitions+"WHERE rolled_offset < stable_offset") {
			if limits.Only == nil || limits.Only(p.ID) {
				planner.addPartition(t, p, topics[p.ID.Topic()])
			}
		}
		for _, run := range planner.runs {
			run.Aborts = t.abortsEndingIn(run.Partition(), run.Base(), run.End())
			run.Open = t.abortsOverlapping(run.Partition(), run.End(), run.End())
		}
		runs = planner.runs
		more = planner.reachedLimit
		return nil
	})
	return runs, more, err
}

// A runPlanner gathers the result of Runs.
type runPlanner struct {
	files  map[int64]bool
	limits RunLimits

	runs         []*Run
	totalBytes   int64
	totalExtents int
	reachedLimit bool
}

// addPartition adds the runs of one partition.
func (r *runPlanner) addPartition(t *tx, p Partition, of *topic.Topic) {
	var run *Run
	t.walkExtents(p.ID, p.PackedEnd, func(e Extent) bool {
		if !r.canRewrite(p, e) {
			return false
		}
		if r.totalBytes >= r.limits.Bytes || r.totalExtents >= r.limits.Extents {
			r.reachedLimit = true
			return false
		}

		if run == nil || !run.hasRoomFor(e, r.limits.RunBytes) {
			run = &Run{Topic: of}
			r.runs = append(r.runs, run)
		}
		run.Extents = append(run.Extents, e)
		run.Size += e.Size
		r.totalBytes += e.Size
		r.totalExtents++
		return true
	})

	// A control batch alone is not worth a segment's three objects. It waits for the records that follow it.
	if run != nil && run.isLoneControlBatch() {
		r.runs = r.runs[:len(r.runs)-1]
	}
}

func (r *runPlanner) canRewrite(p Partition, e Extent) bool {
	if stop, ok := r.limits.Stops[p.ID]; ok && stop == e.Base {
		return false
	}
	if e.End > p.LastStableOffset {
		// A segment must say which of its records were aborted, and that is not known yet.
		return false
	}
	return e.ControlBatch != nil || e.State == Swept || r.files[e.Object]
}

// ErrStaleRun means that a run's records were rewritten by another janitor, or deleted, after it was chosen.
var ErrStaleRun = errors.New("the partition has changed since the run was chosen")

// canBeNextSegment reports whether the run's segment would continue the partition's segments.
//
// The log start offset may have risen into the run meanwhile, since a segment may begin before it.
// Otherwise a partition from which retention deletes all the time would never get a segment.
func (r *Run) canBeNextSegment(p *Partition) bool {
	if p.PackedEnd == r.Base() {
		return true
	}
	hasSegments := p.PackedEnd > p.LogStartOffset
	partlyDeleted := r.Base() < p.PackedEnd && p.LogStartOffset < r.End()
	return !hasSegments && partlyDeleted
}

// ReplaceWithSegment puts a segment, which is in the bucket, in the place of a run's extents.
func (c *Catalog) ReplaceWithSegment(ctx context.Context, run *Run, segment Object) error {
	const markStored = "UPDATE objects SET state = 'stored', size = ? WHERE id = ? AND state = 'reserved'"
	return c.write(ctx, func(t *tx) error {
		wasReserved := t.execCounting(markStored, run.Size, segment.ID) == 1
		p := t.lockPartition(run.Partition())
		if !wasReserved || p == nil || !run.canBeNextSegment(p) {
			return ErrStaleRun
		}

		merged := mergeExtents(run.Extents, segment.ID)
		merged.Size = run.Size
		t.replaceExtents(merged)

		for _, e := range run.Extents {
			if e.End <= p.PackedEnd {
				// The extent has been deleted meanwhile, and its bytes come back as part of the segment.
				p.Size += e.Size
			}
		}
		p.PackedEnd = merged.End
		t.savePartitions(p)
		return nil
	})
}

// mergeExtents returns the extent of a segment that holds the records of consecutive extents.
func mergeExtents(extents []Extent, segmentID int64) Extent {
	first := extents[0]
	last := extents[len(extents)-1]
	merged := Extent{
		Partition:    first.Partition,
		Base:         first.Base,
		End:          last.End,
		Object:       segmentID,
		MaxTimestamp: noTimestamp,
		WrittenAt:    last.WrittenAt,
	}
	for _, e := range extents {
		merged.Size += e.Size
		merged.MaxTimestamp = max(merged.MaxTimestamp, e.MaxTimestamp)
	}
	return merged
}

// replaceExtents stores an extent in the place of those that it covers.
func (t *tx) replaceExtents(merged Extent) {
	t.exec("DELETE FROM extents WHERE partition_id = ? AND end_offset > ? AND end_offset <= ?",
		int64(merged.Partition), merged.Base, merged.End)
	t.saveExtents(merged)
}
