package catalog

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A row of aborts is what Kafka keeps in a segment's transaction index. Its last_offset is that of the control batch,
// and its stable_offset is the partition's last stable offset just after the abort.
const selectAborts = "SELECT producer, first_offset, last_offset, stable_offset FROM aborts "

func abortFields(a *batch.AbortedTransaction) []any {
	return []any{&a.Producer, &a.First, &a.Last, &a.LastStableOffset}
}

// Aborts returns the aborted transactions that overlap the offsets from offset up to end.
// A read_committed consumer needs them to skip their records.
func (c *Catalog) Aborts(ctx context.Context, id topic.Partition, offset, end int64) (aborts []batch.AbortedTransaction, err error) {
	err = c.readFrom(ctx, id, offset, func(t *tx) { aborts = t.abortsOverlapping(id, offset, end) })
	return aborts, err
}

// abortsOverlapping returns the aborted transactions that begin before end, and end at or after offset.
func (t *tx) abortsOverlapping(id topic.Partition, offset, end int64) (aborts []batch.AbortedTransaction) {
	const query = selectAborts + "WHERE partition_id = ? AND last_offset >= ? ORDER BY last_offset LIMIT ?"
	const pageRows = 64
	var abort batch.AbortedTransaction
	for {
		rows := 0
		moreMayOverlap := true
		t.scanWhile(query, []any{int64(id), offset, pageRows}, abortFields(&abort), func() bool {
			rows++
			offset = abort.Last + 1
			if abort.First < end {
				aborts = append(aborts, abort)
			}
			// Any transaction that ended later began at or after the last stable offset that this one left.
			moreMayOverlap = abort.LastStableOffset < end
			return moreMayOverlap
		})
		if !moreMayOverlap || rows < pageRows {
			return aborts
		}
	}
}
