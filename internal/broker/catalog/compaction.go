package catalog

// Compaction and its readers
//
// A read_committed consumer is sent batches, and the rows of aborts that overlap them. It drops a producer's batches from
// a row's first offset until it meets the marker. So the two must agree. If an aborted record is there without its row,
// the consumer shows it. If a row is there without its marker, the consumer drops the producer's later, committed records.
// A marker with no row does no harm, and a consumer carries nothing over from one fetch to the next.
//
// The invariant is that below a partition's CompactedEnd there is no aborted record, and no row of aborts ends there.
//
//   - Compaction replaces a partition's ranges in order, and takes every aborted record out of each.
//     Once one range has been refused, no later one of that pass is applied.
//   - The transaction that raises CompactedEnd deletes the rows below it. A marker is removed by a replacement that covers
//     it, so its row has gone by then. A transaction that reaches past CompactedEnd keeps both.
//
// So the extents and the aborts of one snapshot always agree. A reader that takes them at different times, or from a
// cache, must check that CompactedEnd has not risen past its offset in between. No clock is involved.
//
// The table compactions holds a pass's result, and is written only after all of its replacements. After a crash it
// understates what has been done, which costs a repeated pass. CleanEnd never falls, so janitors may overlap.

import (
	"cmp"
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// CompactionProgress is how far compaction has come in a partition.
type CompactionProgress struct {
	Partition topic.Partition
	// CleanEnd is the offset below which no key has two records. The records from it on are dirty.
	CleanEnd int64
	// CleanBytes is the size of the batches below CleanEnd.
	CleanBytes int64
	// DirtySince is when the first dirty record was written, or 0 if that has not been noted.
	// It is kept here because merging gives an extent the time of its newest records.
	DirtySince int64
	// NextHorizon is when the next tombstone or marker may be removed, or math.MaxInt64.
	NextHorizon int64
}

// A BacklogQuery asks what there is to compact in a partition.
type BacklogQuery struct {
	Partition topic.Partition
	// YoungAfter is the time after which written records may not be compacted yet, or 0 if all may.
	YoungAfter int64
	// Expires says that retention may have deleted some of the CleanBytes.
	Expires bool
	// Limit is the offset from which records must be left alone, because the topic's table lacks them.
	Limit int64
}

// A CompactionBacklog is a partition that has dirty records, or has reached its NextHorizon.
type CompactionBacklog struct {
	CompactionProgress
	LogStartOffset int64
	// StableEnd is the end of the last extent that lies wholly below the last stable offset and the query's Limit.
	StableEnd int64
	// Size is the bytes of all extents, and YoungBytes is those of the dirty ones that were written after YoungAfter.
	Size, YoungBytes int64
}

// HasDirtyRecords reports whether a pass would find stable records that none has covered.
func (b CompactionBacklog) HasDirtyRecords() bool {
	return b.StableEnd > max(b.CleanEnd, b.LogStartOffset)
}

// The subqueries in a CASE run only where they are needed, so most partitions cost a few look-ups by key.
const selectBacklogs = `SELECT id, clean_end, dirty_since, next_horizon, start_offset, size,
		COALESCE((SELECT MAX(end_offset) FROM extents
			WHERE partition_id = p.id AND end_offset <= p.stable_offset AND end_offset <= p.up_to), 0),
		CASE WHEN dirty_since > 0 THEN dirty_since ELSE COALESCE((SELECT written_at FROM extents
			WHERE partition_id = p.id AND end_offset > clean_end ORDER BY end_offset LIMIT 1), 0) END,
		CASE WHEN young_after = 0 THEN 0 ELSE (SELECT CAST(COALESCE(SUM(e.size), 0) AS BIGINT) FROM extents e
			WHERE partition_id = p.id AND end_offset > clean_end AND written_at > young_after) END,
		clean_bytes,
		CASE WHEN expires = 0 THEN clean_bytes ELSE p.size - (SELECT CAST(COALESCE(SUM(e.size), 0) AS BIGINT) FROM extents e
			WHERE partition_id = p.id AND end_offset > clean_end AND base_offset >= clean_end) END
	FROM (SELECT wanted.id, young_after, expires, up_to, start_offset, stable_offset, size,
			COALESCE(clean_end, 0) AS clean_end, COALESCE(clean_bytes, 0) AS clean_bytes,
			COALESCE(dirty_since, 0) AS dirty_since, COALESCE(next_horizon, 9223372036854775807) AS next_horizon
		FROM wanted CROSS JOIN partitions LEFT JOIN compactions ON partition_id = partitions.id
		WHERE partitions.id = wanted.id) p
	WHERE (stable_offset > clean_end AND stable_offset > start_offset) OR next_horizon <= ?`

// CompactionBacklogs returns those of the partitions in which there is something to compact, now or later.
// Where it finds the first dirty records since a pass, it notes their DirtySince.
func (c *Catalog) CompactionBacklogs(ctx context.Context, queries []BacklogQuery) (backlogs []CompactionBacklog, err error) {
	var wanted []any
	for _, q := range queries {
		expires := 0
		if q.Expires {
			expires = 1
		}
		wanted = append(wanted, int64(q.Partition), q.YoungAfter, expires, q.Limit)
	}

	var newlyDirty []CompactionProgress
	err = c.read(ctx, func(t *tx) error {
		backlogs = nil
		newlyDirty = nil
		var b CompactionBacklog
		var notedSince, cleanBytesAtMost int64
		fields := []any{
			(*int64)(&b.Partition), &b.CleanEnd, &notedSince, &b.NextHorizon, &b.LogStartOffset, &b.Size,
			&b.StableEnd, &b.DirtySince, &b.YoungBytes, &b.CleanBytes, &cleanBytesAtMost,
		}
		t.withRows(4, wanted, func(rows string, args []any) {
			query := "WITH wanted (id, young_after, expires, up_to) AS (" + rows + ") " + selectBacklogs
			t.scanEach(query, slices.Concat(args, []any{t.now}), fields, func() {
				b.CleanBytes = min(b.CleanBytes, cleanBytesAtMost, b.Size)
				b.DirtySince = min(b.DirtySince, t.now)
				backlogs = append(backlogs, b)
				if notedSince == 0 && b.HasDirtyRecords() {
					newlyDirty = append(newlyDirty, b.CompactionProgress)
				}
			})
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	onConflict := onConflictUpdate("partition_id", "dirty_since") + " WHERE compactions.clean_end = excluded.clean_end"
	return backlogs, c.saveCompactions(ctx, newlyDirty, onConflict)
}

// FinishCompactions records the results of passes whose replacements have all been applied.
func (c *Catalog) FinishCompactions(ctx context.Context, results []CompactionProgress) error {
	onConflict := onConflictUpdate("partition_id", "clean_end", "clean_bytes", "dirty_since", "next_horizon") +
		" WHERE compactions.clean_end <= excluded.clean_end"
	return c.saveCompactions(ctx, results, onConflict)
}

// saveCompactions writes rows in the order in which all writers lock them, and leaves out partitions that have been deleted.
func (c *Catalog) saveCompactions(ctx context.Context, progress []CompactionProgress, onConflict string) error {
	if len(progress) == 0 {
		return nil
	}
	byPartition := func(a, b CompactionProgress) int { return cmp.Compare(a.Partition, b.Partition) }
	var values []any
	for _, p := range slices.SortedFunc(slices.Values(progress), byPartition) {
		values = append(values, int64(p.Partition), p.CleanEnd, p.CleanBytes, p.DirtySince, p.NextHorizon)
	}
	// A snapshot that lacks this change only has a pass repeated.
	return c.writeUncounted(ctx, func(t *tx) error {
		t.withRows(5, values, func(rows string, args []any) {
			t.exec("WITH progress (id, clean_end, clean_bytes, dirty_since, next_horizon) AS ("+rows+`)
				INSERT INTO compactions SELECT * FROM progress
				WHERE EXISTS (SELECT 1 FROM partitions WHERE partitions.id = progress.id) ORDER BY id`+onConflict, args...)
		})
		return nil
	})
}

// CompactedTopics returns the topics whose cleanup.policy includes compact, and a version that rises when any topic changes.
// If that is still knownVersion, it reads and returns no topics.
func (c *Catalog) CompactedTopics(ctx context.Context, knownVersion int64) (topics []*topic.Topic, version int64, err error) {
	err = c.read(ctx, func(t *tx) error {
		topics = nil
		t.scanRow("SELECT value FROM counters WHERE name = 'settings'", nil, &version)
		if version != knownVersion {
			topics = t.loadEffectiveTopics(`WHERE settings LIKE '%compact%'
				OR EXISTS (SELECT 1 FROM settings WHERE kind = 'defaults' AND value LIKE '%compact%')`)
		}
		return nil
	})
	return slices.DeleteFunc(topics, func(each *topic.Topic) bool { return !each.Settings.Compacted() }), version, err
}

// A PieceQuery asks for the extents from the one that holds Offset, that begin before End.
type PieceQuery struct {
	Partition   topic.Partition
	Offset, End int64
	// The first extent is returned even if it has more than MaxBytes.
	MaxExtents, MaxBytes int64
}

// A Piece is consecutive extents below the last stable offset, and the aborted transactions that overlap them.
type Piece struct {
	// State is zero if the partition has been deleted.
	State   Partition
	Extents []Extent
	Aborts  []batch.AbortedTransaction
	// SourceEpochs are for a migrated topic.
	SourceEpochs SourceEpochs
}

// Pieces answers each query, all from one snapshot and in two round trips.
func (c *Catalog) Pieces(ctx context.Context, queries []PieceQuery) (pieces []Piece, err error) {
	ids := make([]topic.Partition, len(queries))
	for i, q := range queries {
		ids[i] = q.Partition
	}
	err = c.read(ctx, func(t *tx) error {
		pieces = make([]Piece, len(queries))
		partitions := t.loadPartitionsLater(noLock, ids)
		sourceEpochs := t.loadSourceEpochsLater(ids)
		for i, q := range queries {
			t.loadPieceLater(q, &pieces[i])
		}
		t.await()

		for i, q := range queries {
			if p := partitions[q.Partition]; p != nil {
				pieces[i].State = *p
				pieces[i].SourceEpochs = sourceEpochs[p.ID]
			} else {
				pieces[i] = Piece{}
			}
		}
		t.loadPieceAbortsLater(pieces)
		return nil
	})
	return pieces, err
}

func (t *tx) loadPieceLater(q PieceQuery, piece *Piece) {
	const query = selectExtents + `WHERE e.partition_id = ? AND e.end_offset > ?
		AND e.end_offset <= (SELECT stable_offset FROM partitions WHERE id = ?) ORDER BY e.end_offset LIMIT ?`
	var e Extent
	var bytes int64
	t.scanLater(query, []any{int64(q.Partition), q.Offset, int64(q.Partition), q.MaxExtents}, e.fields(), func() {
		bytes += e.Size
		fits := bytes <= q.MaxBytes || len(piece.Extents) == 0
		if fits && e.Base < q.End {
			piece.Extents = append(piece.Extents, e)
		}
	})
}

func (t *tx) loadPieceAbortsLater(pieces []Piece) {
	var queries []AbortQuery
	var owners []*Piece
	for i := range pieces {
		piece := &pieces[i]
		if len(piece.Extents) > 0 && piece.State.LastAbort >= piece.Extents[0].Base {
			r := Range{Extents: piece.Extents}
			queries = append(queries, AbortQuery{Partition: r.Partition(), Offset: r.Base(), End: r.End()})
			owners = append(owners, piece)
		}
	}
	t.scanAbortsLater(queries, func(i int, abort batch.AbortedTransaction) { owners[i].Aborts = append(owners[i].Aborts, abort) })
}
