package catalog

// A pack is shared by the extents of many partitions, which retention, merging and compaction take away one at a time.
// Its row in packs counts the bytes that are still referred to, and the transaction that takes the last of them makes
// the pack garbage. Two transactions that each take some of them meet at that row's lock, so the count is exact.

import (
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A WrittenPack is a pack that has been uploaded under a reserved key. Its Size is that of the object.
type WrittenPack struct {
	Object
	// Level is how often its records have been merged.
	Level int64
	// BatchBytes is the bytes of all its batches.
	BatchBytes int64
	// Round is when the roll or merge that wrote it began. All packs of that work have the same.
	Round int64
	// FirstPartition and LastPartition are those of its first and its last run.
	FirstPartition, LastPartition topic.Partition
}

// retainBytes records that new extents refer to so many bytes of a locked pack, which puts it to use.
// The pack counts as partly dead until all of its runs have been put to use, which some never are.
func (t *tx) retainBytes(p WrittenPack, bytes int64) {
	const upsert = `INSERT INTO packs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
		live = packs.live + excluded.live,
		dead_since = CASE WHEN packs.live + excluded.live = packs.size THEN 0 ELSE packs.dead_since END`
	var deadSince int64
	if bytes < p.BatchBytes {
		deadSince = t.now
	}
	t.exec("UPDATE objects SET state = 'stored', size = ?, since = ? WHERE id = ? AND state = 'reserved'", p.Size, t.now, p.ID)
	t.exec(upsert, p.ID, p.Level, p.BatchBytes, bytes, deadSince, p.Round, int64(p.FirstPartition), int64(p.LastPartition))
}

// markCutPacks must follow the saving of partitions whose log start offset may have risen into an extent. If that
// extent is in a pack, the pack now holds deleted records, though it has lost no extent. It costs no round trip.
func (t *tx) markCutPacks(ids []topic.Partition) {
	if len(ids) == 0 {
		return
	}
	isGiven, arg := inList(t, asInt64s(ids))
	t.exec(`UPDATE packs SET dead_since = ? WHERE dead_since = 0 AND id IN (
		SELECT (SELECT CASE WHEN e.base_offset < p.start_offset THEN e.object END FROM extents e
			WHERE e.partition_id = p.id AND e.end_offset > p.start_offset ORDER BY e.end_offset LIMIT 1)
		FROM partitions p WHERE p.id`+isGiven+")", t.now, arg)
}

// releaseBytes must be called by whoever deletes extents, with their bytes by the id of their object. It makes garbage of
// their segments, and of the packs that have no extent left. Adopted segments are only forgotten.
// WAL files are left to ReleaseWAL. It costs no round trip.
func (t *tx) releaseBytes(freed map[int64]int64) {
	if len(freed) == 0 {
		return
	}
	ids := slices.Sorted(maps.Keys(freed))
	rows := make([]any, 0, 2*len(ids))
	for _, id := range ids {
		rows = append(rows, id, freed[id])
	}
	t.withRows(2, rows, func(rows string, args []any) {
		t.exec("WITH freed (id, bytes) AS ("+rows+`)
			UPDATE packs SET live = live - freed.bytes, dead_since = COALESCE(NULLIF(dead_since, 0), ?)
			FROM freed WHERE packs.id = freed.id`, slices.Concat(args, []any{t.now})...)
	})

	isFreed, arg := inList(t, ids)
	t.releaseObjects("id"+isFreed+" AND state = 'stored' AND kind = 'segment'", arg)
	t.exec("DELETE FROM objects WHERE id"+isFreed+" AND kind = 'adopted'", arg)
	t.releaseObjects("id IN (SELECT id FROM packs WHERE id"+isFreed+" AND live = 0)", arg)
	t.exec("DELETE FROM packs WHERE id"+isFreed+" AND live = 0", arg)
}
