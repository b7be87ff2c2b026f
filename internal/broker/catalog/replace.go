package catalog

// Replacing ranges
//
// Rolling, merging and compaction all work the same way. The janitor reads some of a partition's extents, writes their
// records to a pack, and calls Replace to put the pack's extents in their place. No lock is held in between, so
// Replace checks that the old extents are still there. It compares them by object and position, and not only by
// offsets: otherwise a slow merge would bring back the records that a compaction of the same range has removed.
//
// Extents below the log start offset are left out of that comparison. Otherwise a partition from which retention
// deletes all the time would never be rewritten.
//
// So any number of janitors may overlap. One of them wins each range, and the others' bytes are never referred to.
// If a janitor crashes before Replace, its pack stays Reserved until it is abandoned (see objects.go).

import (
	"context"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxReplacedPerStep bounds the extents that one transaction replaces, since appends to their partitions wait behind it.
const maxReplacedPerStep = 2000

// A Replacement puts extents in packs in the place of consecutive extents of one partition. Both cover the same offsets.
type Replacement struct {
	Old, New []Extent
	// LogStartOffset is the partition's as of when Old was read. New holds no batch that lies wholly below it.
	LogStartOffset int64
	// Compacted says that records may have been removed, and that no aborted record is left below End. See compaction.go.
	Compacted bool

	// Applied is set by Replace. It stays false if the old extents have been replaced or deleted meanwhile.
	Applied bool
}

// Partition returns the partition that r belongs to.
func (r *Replacement) Partition() topic.Partition { return r.Old[0].Partition }

// Base returns the first offset of the range.
func (r *Replacement) Base() int64 { return r.Old[0].Base }

// End returns the offset after the range.
func (r *Replacement) End() int64 { return r.Old[len(r.Old)-1].End }

// Replace applies each of the replacements that still can be, in order. packs are those that their new extents refer to.
// Replacements of one partition must not overlap, and once a Compacted one has been refused, so are those that follow it.
// After an error, some may have been applied that do not say so.
func (c *Catalog) Replace(ctx context.Context, packs []WrittenPack, replacements []*Replacement) error {
	refused := map[topic.Partition]bool{}
	for len(replacements) > 0 {
		step := nextStep(replacements)
		replacements = replacements[len(step):]

		var applied []bool
		err := c.write(ctx, func(t *tx) error {
			applied = t.replace(packs, step, maps.Clone(refused))
			t.unchanged = !slices.Contains(applied, true)
			return nil
		})
		if err != nil {
			return err
		}
		for i, r := range step {
			r.Applied = applied[i]
			if r.Compacted && !r.Applied {
				refused[r.Partition()] = true
			}
		}
	}
	return nil
}

// nextStep returns the first replacement, and those after it that fit in one transaction with it.
func nextStep(replacements []*Replacement) []*Replacement {
	extents := 0
	for i, r := range replacements {
		extents += len(r.Old)
		if i > 0 && extents > maxReplacedPerStep {
			return replacements[:i]
		}
	}
	return replacements
}

func (t *tx) replace(packs []WrittenPack, replacements []*Replacement, refused map[topic.Partition]bool) (applied []bool) {
	ids := make([]topic.Partition, len(replacements))
	for i, r := range replacements {
		ids[i] = r.Partition()
	}
	usable := t.lockPacksLater(packs)
	partitions := t.loadPartitionsLater(forUpdate, ids)
	current := t.loadRangesLater(replacements)
	t.await()

	applied = make([]bool, len(replacements))
	var ranges []any
	var added []Extent
	var cut []topic.Partition
	changed := map[topic.Partition]*Partition{}
	retained := map[int64]int64{}
	freed := map[int64]int64{}
	for i, r := range replacements {
		p := partitions[r.Partition()]
		applied[i] = p != nil && !refused[p.ID] && r.canApply(p, current[i], usable)
		if !applied[i] {
			if r.Compacted {
				refused[r.Partition()] = true
			}
			continue
		}

		ranges = append(ranges, int64(p.ID), r.Base(), r.End())
		for _, e := range current[i] {
			freed[e.Object] += e.Size
			p.Size -= e.Size
		}
		for _, e := range endingAfter(r.New, p.LogStartOffset) {
			added = append(added, e)
			retained[e.Object] += e.Size
			p.Size += e.Size
		}
		p.PackedEnd = max(p.PackedEnd, r.End())
		if r.Compacted {
			p.CompactedEnd = max(p.CompactedEnd, r.End())
			t.exec("DELETE FROM aborts WHERE partition_id = ? AND last_offset < ?", int64(p.ID), r.End())
		}
		if p.LogStartOffset > max(r.LogStartOffset, r.Base()) {
			cut = append(cut, p.ID)
		}
		changed[p.ID] = p
	}

	t.deleteRanges(ranges)
	t.saveExtents(added...)
	for _, p := range packs {
		if bytes := retained[p.ID]; bytes > 0 {
			t.retainBytes(p, bytes)
		}
	}
	t.releaseBytes(freed)
	t.savePartitions(slices.Collect(maps.Values(changed))...)
	t.markCutPacks(cut)
	return applied
}

// canApply decides whether r is still wanted. current is the partition's extents in r's range.
func (r *Replacement) canApply(p *Partition, current []Extent, usablePacks map[int64]bool) bool {
	old := endingAfter(r.Old, p.LogStartOffset)
	switch {
	case len(old) == 0:
		return false
	case old[0].Base > max(p.PackedEnd, p.LogStartOffset):
		// Records leave the WAL in order, so that one offset says how far they have.
		return false
	case slices.ContainsFunc(r.New, func(e Extent) bool { return !usablePacks[e.Object] }):
		return false
	default:
		return slices.EqualFunc(old, endingAfter(current, p.LogStartOffset), isSameExtent)
	}
}

func isSameExtent(a, b Extent) bool {
	return a.End == b.End && a.Object == b.Object && a.Position == b.Position
}

// endingAfter returns those of consecutive extents that end after offset.
func endingAfter(extents []Extent, offset int64) []Extent {
	for len(extents) > 0 && extents[0].End <= offset {
		extents = extents[1:]
	}
	return extents
}

// lockPacksLater returns the ids of those of the packs that have not become garbage. They are there after await.
func (t *tx) lockPacksLater(packs []WrittenPack) (usable map[int64]bool) {
	keys := make(map[int64]string, len(packs))
	for _, p := range packs {
		keys[p.ID] = p.Key
	}
	isWanted, arg := inList(t, slices.Collect(maps.Keys(keys)))
	query := "SELECT id, key FROM objects WHERE id" + isWanted + " AND state <> 'garbage' ORDER BY id" + forUpdate

	usable = map[int64]bool{}
	var id int64
	var key string
	// The key tells the pack from one that an older catalog gave the same id.
	t.scanLater(query, []any{arg}, []any{&id, &key}, func() { usable[id] = key == keys[id] })
	return usable
}

// loadRangesLater returns the extents that each replacement's range has now, with only their ends and places. They are there after await.
func (t *tx) loadRangesLater(replacements []*Replacement) [][]Extent {
	var ranges []any
	for i, r := range replacements {
		ranges = append(ranges, i, int64(r.Partition()), r.Base(), r.End())
	}

	found := make([][]Extent, len(replacements))
	var place int
	var e Extent
	t.withRows(4, ranges, func(rows string, args []any) {
		query := "WITH wanted (place, id, after, up_to) AS (" + rows + `)
			SELECT place, end_offset, object, position, size
			FROM wanted CROSS JOIN extents
			WHERE partition_id = wanted.id AND end_offset > after AND end_offset <= up_to
			ORDER BY place, end_offset`
		t.scanLater(query, args, []any{&place, &e.End, &e.Object, &e.Position, &e.Size}, func() {
			found[place] = append(found[place], e)
		})
	})
	return found
}

// deleteRanges deletes extents. Each range is three values: a partition, the first offset, and the offset after the last.
func (t *tx) deleteRanges(ranges []any) {
	if !t.postgres {
		// SQLite's DELETE cannot join.
		for each := range slices.Chunk(ranges, 3) {
			t.exec("DELETE FROM extents WHERE partition_id = ? AND end_offset > ? AND end_offset <= ?", each...)
		}
		return
	}
	t.withRows(3, ranges, func(rows string, args []any) {
		t.exec("WITH gone (id, after, up_to) AS ("+rows+`)
			DELETE FROM extents USING gone WHERE partition_id = gone.id AND end_offset > after AND end_offset <= up_to`, args...)
	})
}

// InUse reports for each extent whether it is still there, neither replaced nor deleted.
func (c *Catalog) InUse(ctx context.Context, extents []Extent) (inUse []bool, err error) {
	ranges := make([]*Replacement, len(extents))
	for i := range extents {
		ranges[i] = &Replacement{Old: extents[i : i+1]}
	}
	var current [][]Extent
	err = c.read(ctx, func(t *tx) error {
		current = t.loadRangesLater(ranges)
		return nil
	})
	if err != nil {
		return nil, err
	}
	inUse = make([]bool, len(extents))
	for i, r := range ranges {
		inUse[i] = slices.EqualFunc(r.Old, current[i], isSameExtent)
	}
	return inUse, nil
}
