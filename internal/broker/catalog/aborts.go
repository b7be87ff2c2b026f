package catalog

import (
	"context"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A row of aborts is what Kafka keeps in a segment's transaction index. Its last_offset is that of the control batch,
// and its stable_offset is the partition's last stable offset just after the abort.

func abortFields(a *batch.AbortedTransaction) []any {
	return []any{&a.Producer, &a.First, &a.Last, &a.LastStableOffset}
}

// Aborts returns the aborted transactions that overlap the offsets from offset up to end.
// A read_committed consumer needs them to skip their records.
func (c *Catalog) Aborts(ctx context.Context, id topic.Partition, offset, end int64) ([]batch.AbortedTransaction, error) {
	found, err := c.AbortsOfMany(ctx, []AbortQuery{{Partition: id, Offset: offset, End: end}})
	if err != nil {
		return nil, err
	}
	return found[0].Aborts, found[0].Err
}

// scanAbortsLater visits the answers to each query in the order of their control batches, with the query's index.
// They have been visited once await returns.
func (t *tx) scanAbortsLater(queries []AbortQuery, visit func(i int, abort batch.AbortedTransaction)) {
	const columns = 4
	wanted := make([]any, 0, columns*len(queries))
	for i, q := range queries {
		wanted = append(wanted, i, int64(q.Partition), q.Offset, q.End)
	}

	var place int
	var abort batch.AbortedTransaction
	t.withRows(columns, wanted, func(rows string, args []any) {
		// The search ends at the first abort that left no transaction of the range open.
		query := "WITH wanted (place, id, base, up_to) AS (" + rows + `)
			SELECT place, producer, first_offset, last_offset, stable_offset
			FROM wanted CROSS JOIN aborts
			WHERE partition_id = wanted.id AND first_offset < up_to AND last_offset >= base AND last_offset <= COALESCE((
				SELECT later.last_offset FROM aborts later
				WHERE later.partition_id = wanted.id AND later.last_offset >= up_to AND later.stable_offset >= up_to
				ORDER BY later.last_offset LIMIT 1), ?)
			ORDER BY place, last_offset`
		args = slices.Concat(args, []any{int64(math.MaxInt64)})
		t.scanLater(query, args, append([]any{&place}, abortFields(&abort)...), func() { visit(place, abort) })
	})
}
