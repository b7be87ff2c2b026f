package catalog

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxPartitionsPerRollSearch bounds the partitions whose extents are read in one round trip.
const maxPartitionsPerRollSearch = 2000

// A RollQuery says which extents are to be moved from WAL files to packs.
type RollQuery struct {
	// Files has the ids of the WAL files that are due. All swept files count too.
	Files map[int64]bool
	// MaxBytes and MaxExtents bound all ranges together.
	MaxBytes   int64
	MaxExtents int
	// Stops has, for some partitions, the base offset of an extent that cannot be read. The range ends before it.
	Stops map[topic.Partition]int64
	// Only, if set, says which partitions are the caller's to roll.
	Only func(topic.Partition) bool
}

// RangesToRoll returns a range for each partition that has something to roll, in order of partition. A range begins with
// the first extent that is in no pack, and ends at the last stable offset at most. more says that the limits left something out.
func (c *Catalog) RangesToRoll(ctx context.Context, q RollQuery) (ranges []*Range, more bool, err error) {
	err = c.read(ctx, func(t *tx) error {
		var searches []*rollSearch
		for _, p := range queryAll(t, (*Partition).fields, selectPartitions+"WHERE rolled_offset < stable_offset ORDER BY id") {
			if q.Only == nil || q.Only(p.ID) {
				searches = append(searches, &rollSearch{Partition: p})
			}
		}

		planner := rollPlanner{RollQuery: q}
		for some := range slices.Chunk(searches, maxPartitionsPerRollSearch) {
			planner.search(t, some)
		}

		ranges = nil
		for _, s := range searches {
			if len(s.extents) > 0 {
				ranges = append(ranges, &Range{Extents: s.extents})
			}
		}
		ranges = t.describeRanges(ranges)
		more = planner.reachedLimit
		return nil
	})
	return ranges, more, err
}

// A rollSearch goes through a partition's extents for as long as they can be rolled.
type rollSearch struct {
	Partition
	extents []Extent
	done    bool
}

// offset returns the offset from which the search goes on.
func (s *rollSearch) offset() int64 {
	if len(s.extents) == 0 {
		return s.PackedEnd
	}
	return s.extents[len(s.extents)-1].End
}

// A rollPlanner holds all searches of one query to its limits.
type rollPlanner struct {
	RollQuery
	bytes        int64
	extents      int
	reachedLimit bool
}

// search runs the searches side by side. Each round trip reads more of each partition than the one before.
func (r *rollPlanner) search(t *tx, searches []*rollSearch) {
	pageRows := firstPageRows
	for len(searches) > 0 && !r.reachedLimit {
		// An extent above the last stable offset must wait, because a pack says which of its records were aborted.
		pages := make([]extentPage, len(searches))
		for i, s := range searches {
			wanted := offsetRange{partition: s.ID, after: s.offset(), upTo: s.LastStableOffset}
			pages[i] = extentPage{offsetRange: wanted, rows: pageRows}
		}
		offered := make([]int, len(searches))
		t.scanPagesLater(pages, func(i int, e Extent) {
			offered[i]++
			r.offer(searches[i], e)
		})
		t.await()

		var unfinished []*rollSearch
		for i, s := range searches {
			if !s.done && offered[i] == pageRows {
				unfinished = append(unfinished, s)
			}
		}
		searches = unfinished
		pageRows = min(2*pageRows, largestPageRows)
	}
}

// offer gives a search its partition's next extent.
func (r *rollPlanner) offer(s *rollSearch, e Extent) {
	switch {
	case s.done:
	case !r.isDue(e):
		s.done = true
	case r.bytes >= r.MaxBytes, r.extents >= r.MaxExtents:
		s.done = true
		r.reachedLimit = true
	default:
		s.extents = append(s.extents, e)
		r.bytes += e.Size
		r.extents++
	}
}

func (q RollQuery) isDue(e Extent) bool {
	if stop, ok := q.Stops[e.Partition]; ok && stop == e.Base {
		return false
	}
	return e.ControlBatch != nil || e.State == Swept || q.Files[e.Object]
}
