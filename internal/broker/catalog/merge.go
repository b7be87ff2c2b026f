package catalog

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A StoredPack is a pack that is in use.
type StoredPack struct {
	ID int64
	// Level, Round, FirstPartition, LastPartition and BatchBytes are as in WrittenPack.
	Level, Round                  int64
	FirstPartition, LastPartition topic.Partition
	BatchBytes                    int64
	// LiveBytes is those of BatchBytes that extents still refer to.
	LiveBytes int64
}

const selectPacks = "SELECT id, level, round, first_partition, last_partition, size, live FROM packs "

func (p *StoredPack) fields() []any {
	return []any{&p.ID, &p.Level, &p.Round, (*int64)(&p.FirstPartition), (*int64)(&p.LastPartition), &p.BatchBytes, &p.LiveBytes}
}

// PacksToMerge returns up to limit packs that have not reached the final level, those of the oldest rounds first.
func (c *Catalog) PacksToMerge(ctx context.Context, limit int) ([]StoredPack, error) {
	// The condition is that of the index packs_to_merge.
	return c.readPacks(ctx, "WHERE level < 2 ORDER BY round LIMIT ?", limit)
}

// PacksToReclaim returns up to limit packs that hold deleted records: those that have done so for longer than maxAge,
// and those that have done so for longer than minAge and are at least half dead.
func (c *Catalog) PacksToReclaim(ctx context.Context, minAge, maxAge time.Duration, limit int) ([]StoredPack, error) {
	const clauses = "WHERE dead_since > 0 AND dead_since <= ? AND (dead_since <= ? OR live <= size / 2) ORDER BY dead_since LIMIT ?"
	now := c.Now()
	return c.readPacks(ctx, clauses, now.Add(-minAge).UnixMilli(), now.Add(-maxAge).UnixMilli(), limit)
}

func (c *Catalog) readPacks(ctx context.Context, clauses string, args ...any) (packs []StoredPack, err error) {
	err = c.read(ctx, func(t *tx) error {
		packs = queryAll(t, (*StoredPack).fields, selectPacks+clauses, args...)
		return nil
	})
	return packs, err
}

// SegmentsToMerge returns up to limit segments with ids above afterID, in order of id: those that have
// fewer than smallBytes, and those that begin with deleted records.
func (c *Catalog) SegmentsToMerge(ctx context.Context, afterID, smallBytes int64, limit int) ([]Object, error) {
	const clauses = `WHERE state = 'stored' AND kind = 'segment' AND id > ? AND (size < ? OR EXISTS (
			SELECT 1 FROM extents e JOIN partitions p ON p.id = e.partition_id
			WHERE e.object = objects.id AND e.base_offset < p.start_offset))
		ORDER BY id LIMIT ?`
	return c.readObjects(ctx, clauses, afterID, smallBytes, limit)
}

// RangesIn returns the ranges that the packs or segments hold of the partitions from first through last,
// in order of partition and offset. Extents that follow each other are in one range, whatever their objects.
func (c *Catalog) RangesIn(ctx context.Context, objects []int64, first, last topic.Partition) (ranges []*Range, err error) {
	err = c.read(ctx, func(t *tx) error {
		// Adding 0 keeps the database from going through the partitions' whole histories by the primary key.
		isGiven, arg := inList(t, objects)
		clauses := "WHERE e.object" + isGiven + " AND e.partition_id + 0 BETWEEN ? AND ? ORDER BY e.partition_id + 0, e.end_offset"
		extents := queryAll(t, (*Extent).fields, selectExtents+clauses, arg, int64(first), int64(last))
		ranges = t.describeRanges(joinExtents(extents))
		return nil
	})
	return ranges, err
}
