package recovery

import (
	"context"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// A backup that is hours old names WAL files and packs that the janitor has since rewritten, and deleted. Their records
// are still in the bucket, in later packs that the backup does not know. This file puts those in their place.
//
// A partition normally ends where the backup has it end. A compacted one cannot: compaction may since have removed a key's
// only record below that end, because a later one superseded it. So it is brought forward to the end of its later packs.

// partitionsAtOnce is how many partitions are searched in parallel.
const partitionsAtOnce = 16

// A search looks for the records of objects that the bucket lacks.
type search struct {
	*restore
	catalog  catalogReader
	contents inventory
	later    *laterObjects
	// missing has the keys of the objects that are absent or cut short, by their id in the catalog.
	missing map[int64]string
}

// A finding is the result of a search in one partition.
type finding struct {
	catalog.Repair
	lost []catalog.Extent
}

// findRepairs returns what can take the place of missing objects, and reports what is missing after all.
func (r *restore) findRepairs(
	ctx context.Context, c catalogReader, contents inventory, later *laterObjects, report *Report,
) (repairs []catalog.Repair, err error) {
	s := &search{restore: r, catalog: c, contents: contents, later: later, missing: findMissing(contents.objects, later.sizes)}
	if len(s.missing) == 0 {
		return nil, nil
	}

	findings := make([]finding, len(contents.partitions))
	searches, ctx := errgroup.WithContext(ctx)
	searches.SetLimit(partitionsAtOnce)
	for i, p := range contents.partitions {
		searches.Go(func() (err error) {
			findings[i], err = s.searchPartition(ctx, p)
			return err
		})
	}
	if err := searches.Wait(); err != nil {
		return nil, err
	}

	for i, found := range findings {
		p := contents.partitions[i]
		offsets := func(base, end int64) OffsetRange {
			return OffsetRange{Topic: contents.topics[p.ID.Topic()].Name, Partition: p.ID.Index(), First: base, Last: end - 1}
		}
		for _, e := range found.lost {
			report.Missing = append(report.Missing, s.missing[e.Object])
			report.addUnreadable(offsets(e.Base, e.End))
		}
		if len(found.Substitutes) == 0 {
			continue
		}
		repairs = append(repairs, found.Repair)
		if end := found.End(); end > p.HighWatermark {
			report.BroughtForward = append(report.BroughtForward, offsets(p.HighWatermark, end))
		}
	}
	slices.Sort(report.Missing)
	report.Missing = slices.Compact(report.Missing)
	return repairs, nil
}

func findMissing(objects []catalog.Object, sizes map[string]int64) map[int64]string {
	missing := map[int64]string{}
	for _, o := range objects {
		key := o.Key
		if o.Kind == catalog.Segment {
			key = segment.Name{Key: o.Key}.Log()
		}
		// An adopted segment is in another bucket.
		holdsRecords := o.Kind != catalog.Snapshot && o.Kind != catalog.Adopted && o.State != catalog.Garbage && !isInCatalog(o)
		if holdsRecords && sizes[key] < o.Size {
			missing[o.ID] = key
		}
	}
	return missing
}

func (s *search) isMissing(e catalog.Extent) bool { return s.missing[e.Object] != "" }

func (s *search) searchPartition(ctx context.Context, p catalog.Partition) (finding, error) {
	extents, err := s.catalog.ExtentsFrom(ctx, p.ID, p.LogStartOffset)
	if err != nil || !slices.ContainsFunc(extents, s.isMissing) {
		return finding{}, err
	}
	t := s.contents.topics[p.ID.Topic()]
	candidates, err := s.candidates(ctx, s.later, t, p.ID.Index())
	if err != nil {
		return finding{}, err
	}
	sourceEpochs, err := s.catalog.SourceEpochs(ctx, []topic.Partition{p.ID})
	if err != nil {
		return finding{}, err
	}
	epochs := sourceEpochs[p.ID].Before(s.contents.epochs.Own(p.ID, t.EpochBase), t.EpochBase)
	plan := repairPlan{Partition: p, isMissing: s.isMissing, epochs: epochs, isFollowing: t.Following, candidates: candidates}
	return plan.repair(extents), nil
}

// A repairPlan chooses the substitutes of one partition.
type repairPlan struct {
	catalog.Partition
	isMissing func(catalog.Extent) bool
	epochs    batch.EpochHistory
	// isFollowing says that the topic was being migrated. It is never brought forward: its later runs may end inside
	// transactions (see pack.Run.LastStableOffset), and the migration goes on from the backup's position.
	isFollowing bool
	// candidates are in order of age, the newest last.
	candidates []candidate
}

// repair goes through the partition's extents, and replaces those that it must for as far as each candidate reaches.
func (p *repairPlan) repair(extents []catalog.Extent) finding {
	found := finding{Repair: catalog.Repair{Partition: p.ID}}
	isCompacted := slices.ContainsFunc(p.candidates, func(c candidate) bool { return c.compactedEnd > 0 })
	limit := p.HighWatermark
	if isCompacted && !p.isFollowing {
		limit = math.MaxInt64
	}
	var missingEnd int64
	for _, e := range extents {
		if p.isMissing(e) {
			missingEnd = e.End
		}
	}

	// offset is where the extents that have been kept or replaced end.
	var offset int64
	for _, e := range extents {
		// Records leave the WAL in order, so the WAL extents before a missing one go too.
		isInWAL := e.Base >= p.PackedEnd
		mustGo := isCompacted || p.isMissing(e) || (isInWAL && e.Base < missingEnd)
		offset = max(offset, e.Base)
		for mustGo && offset < e.End {
			c := p.candidateAt(offset, limit)
			if c == nil || c.Base >= e.End {
				break
			}
			offset = found.add(c, offset, min(c.End, limit))
		}
		if offset < e.End && p.isMissing(e) {
			e.Base = offset
			found.lost = append(found.lost, e)
		}
		offset = max(offset, e.End)
	}
	for isCompacted {
		c := p.candidateAt(offset, limit)
		if c == nil || c.Base > offset {
			break
		}
		offset = found.add(c, offset, c.End)
	}
	return found
}

// candidateAt returns the newest candidate that can stand for the offsets from offset on, or nil.
func (p *repairPlan) candidateAt(offset, limit int64) *candidate {
	for i := range slices.Backward(p.candidates) {
		c := &p.candidates[i]
		// A run leaves out the batches that had been deleted when it was written.
		beginsInTime := c.Base <= offset || (c.Base <= c.logStartOffset && p.isDeletedUpTo(c.Base))
		end := min(c.End, limit)
		if !beginsInTime || end <= max(offset, c.Base) {
			continue
		}
		// Under another epoch, the offsets were given out again after an earlier restore, to other records.
		from := max(offset, c.Base)
		if slices.Equal(c.epochs.Between(from, end), p.epochs.Between(from, end)) {
			return c
		}
	}
	return nil
}

// isDeletedUpTo reports whether no candidate has records below an offset, so that nothing is gained by stopping short of it.
func (p *repairPlan) isDeletedUpTo(offset int64) bool {
	return !slices.ContainsFunc(p.candidates, func(c candidate) bool { return c.Base < offset })
}

// add makes a candidate the substitute for the offsets from base up to end, and returns end.
func (f *finding) add(c *candidate, base, end int64) int64 {
	substitute := c.Substitute
	substitute.Base = base
	substitute.End = end
	f.Substitutes = append(f.Substitutes, substitute)
	f.CompactedEnd = max(f.CompactedEnd, min(c.compactedEnd, end))
	if c.Base > base {
		f.LogStartOffset = c.Base
	}
	return end
}
