package catalog

import (
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Repair gives a partition of a backup new extents, in the place of those whose objects have been deleted since.
type Repair struct {
	Partition topic.Partition
	// Substitutes are in order of offset, and are never none. They may go on past the high watermark, which then rises.
	Substitutes []Substitute
	// LogStartOffset and CompactedEnd are the least that the substitutes call for.
	LogStartOffset, CompactedEnd int64
}

// End returns the offset after the last substitute.
func (r Repair) End() int64 { return r.Substitutes[len(r.Substitutes)-1].End }

// A Substitute is an extent in a pack or a segment that the backup does not know. Its Partition and Object are not set.
// Its run may begin before it, and go on past it with records that the restore gives up.
type Substitute struct {
	Extent
	// ObjectSize is the size for the object's row. BatchBytes is that of all runs of a pack.
	ObjectSize, BatchBytes int64
	// Aborts are the aborted transactions that overlap it.
	Aborts []batch.AbortedTransaction
}

// applyRepairs carries the repairs out. Their objects get ids from nextID on, and it returns the first that is left.
func (t *tx) applyRepairs(repairs []Repair, nextID int64) int64 {
	ids := map[string]int64{}
	for _, r := range repairs {
		p := t.lockPartition(r.Partition)
		for _, s := range r.Substitutes {
			if ids[s.Key] == 0 {
				ids[s.Key] = nextID
				nextID++
				// The backup has a row for an object that was being written at the time. That row must not have it deleted.
				t.exec("DELETE FROM objects WHERE state = 'garbage' AND kind = ? AND key = ?", string(s.Kind), s.Key)
				t.insertObjects(Object{ID: ids[s.Key], Kind: s.Kind, State: Stored, Key: s.Key, Size: s.ObjectSize, Since: t.now})
			}
			s.Partition = p.ID
			s.Object = ids[s.Key]
			t.applySubstitute(s, p.HighWatermark)
		}
		t.finishRepair(r, p)
	}
	return nextID
}

func (t *tx) applySubstitute(s Substitute, highWatermark int64) {
	id := int64(s.Partition)
	t.deleteExtents("partition_id = ? AND end_offset > ? AND end_offset <= ?", id, s.Base, s.End)
	t.exec("UPDATE extents SET base_offset = ? WHERE partition_id = ? AND end_offset > ? AND base_offset < ?", s.End, id, s.End, s.End)
	t.saveExtents(s.Extent)

	if s.Kind == Pack {
		// Its level is not known, so it is merged no more. It is reclaimed like any other pack that has dead runs.
		const finalLevel = 2
		written := WrittenPack{Level: finalLevel, BatchBytes: s.BatchBytes, Round: t.now, FirstPartition: s.Partition, LastPartition: s.Partition}
		written.ID = s.Object
		t.retainBytes(written, s.Size)
		t.exec("UPDATE packs SET first_partition = ? WHERE id = ? AND first_partition > ?", id, s.Object, id)
		t.exec("UPDATE packs SET last_partition = ? WHERE id = ? AND last_partition < ?", id, s.Object, id)
	}
	for _, abort := range s.Aborts {
		if s.End > highWatermark && abort.Last >= highWatermark {
			t.insert("aborts", 5, []any{id, abort.Last, abort.First, abort.LastStableOffset, abort.Producer}, " ON CONFLICT DO NOTHING")
		}
	}
}

// finishRepair makes a locked partition's row agree with its new extents.
func (t *tx) finishRepair(r Repair, p *Partition) {
	id := int64(p.ID)
	if r.End() > p.HighWatermark || r.CompactedEnd == p.HighWatermark {
		// The transactions that were open in the backup have ended within the substitutes, or right after them.
		t.exec("DELETE FROM open_partitions WHERE partition_id = ?", id)
		p.HighWatermark = r.End()
		p.LastStableOffset = r.End()
	}
	p.PackedEnd = max(p.PackedEnd, r.End())
	p.LogStartOffset = max(p.LogStartOffset, r.LogStartOffset)
	p.CompactedEnd = max(p.CompactedEnd, r.CompactedEnd)
	t.deleteExtents("partition_id = ? AND end_offset <= ?", id, p.LogStartOffset)
	t.exec("DELETE FROM aborts WHERE partition_id = ? AND last_offset < ?", id, p.CompactedEnd)
	t.scanRow("SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM extents WHERE partition_id = ?", []any{id}, &p.Size)
	t.scanRow("SELECT COALESCE(MAX(last_offset), -1) FROM aborts WHERE partition_id = ?", []any{id}, &p.LastAbort)
	t.savePartitions(p)
}
